// C = A B in float32. A block of 256 threads computes a 128 x 128 tile, 8 x 8 in each thread's
// registers, while it loads the next slices of A and B. m and n must be multiples of 128, and k of 8.
constexpr int TILE = 128, SLICE = 8, THREADS = 256;

__device__ inline float4 load4(const float* address) { return *reinterpret_cast<const float4*>(address); }

__global__ void __launch_bounds__(THREADS, 2)
    matmul_tiled(const float* __restrict__ a, const float* __restrict__ b, float* __restrict__ c, int n, int k) {
  // A is held transposed, so that a thread's rows lie side by side; the padding avoids bank conflicts.
  __shared__ __align__(16) float a_slices[2][SLICE][TILE + 4], b_slices[2][SLICE][TILE];
  int a_row = threadIdx.x / 2, a_col = threadIdx.x % 2 * 4, b_row = threadIdx.x / 32, b_col = threadIdx.x % 32 * 4;
  a += size_t(blockIdx.y * TILE + a_row) * k + a_col;
  b += size_t(b_row) * n + blockIdx.x * TILE + b_col;
  // A warp covers 32 x 64. A thread has two runs of 4 rows, 16 apart, and two of 4 columns, 32 apart.
  int warp = threadIdx.x / 32, lane = threadIdx.x % 32;
  int row = warp / 2 * 32 + lane / 8 * 4, col = warp % 2 * 64 + lane % 8 * 4;

  float4 a_next = load4(a), b_next = load4(b);
  float sums[8][8] = {};
  for (int done = SLICE, side = 0; done <= k; done += SLICE, side ^= 1) {
    a_slices[side][a_col][a_row] = a_next.x, a_slices[side][a_col + 1][a_row] = a_next.y;
    a_slices[side][a_col + 2][a_row] = a_next.z, a_slices[side][a_col + 3][a_row] = a_next.w;
    *reinterpret_cast<float4*>(&b_slices[side][b_row][b_col]) = b_next;
    __syncthreads();
    if (done < k) a_next = load4(a += SLICE), b_next = load4(b += size_t(SLICE) * n);
#pragma unroll
    for (int i = 0; i < SLICE; i++) {
      float4 a0 = load4(&a_slices[side][i][row]), a1 = load4(&a_slices[side][i][row + 16]);
      float4 b0 = load4(&b_slices[side][i][col]), b1 = load4(&b_slices[side][i][col + 32]);
      float as[] = {a0.x, a0.y, a0.z, a0.w, a1.x, a1.y, a1.z, a1.w};
      float bs[] = {b0.x, b0.y, b0.z, b0.w, b1.x, b1.y, b1.z, b1.w};
#pragma unroll
      for (int r = 0; r < 8; r++) {
#pragma unroll
        for (int s = 0; s < 8; s++) sums[r][s] += as[r] * bs[s];
      }
    }
  }
#pragma unroll
  for (int r = 0; r < 8; r++) {
    float* out = c + size_t(blockIdx.y * TILE + row + r / 4 * 16 + r % 4) * n + blockIdx.x * TILE + col;
    *reinterpret_cast<float4*>(out) = {sums[r][0], sums[r][1], sums[r][2], sums[r][3]};
    *reinterpret_cast<float4*>(out + 32) = {sums[r][4], sums[r][5], sums[r][6], sums[r][7]};
  }
}
