// Transposes through 64 x 64 tiles in shared memory, with 16-byte accesses to both matrices.
// Both sides must be multiples of 64. One block of (16, 16) for each tile.
constexpr int TILE = 64, SIDE = 16;

__global__ void __launch_bounds__(SIDE* SIDE)
    transpose(const float* __restrict__ x, float* __restrict__ y, int rows, int cols) {
  __shared__ float tile[TILE][TILE + 1];  // the spare column spreads a column over the banks
  int top = blockIdx.y * TILE, left = blockIdx.x * TILE, at = 4 * threadIdx.x;
#pragma unroll
  for (int step = 0; step < TILE; step += SIDE) {
    int row = step + threadIdx.y;
    float4 four = *reinterpret_cast<const float4*>(x + size_t(top + row) * cols + left + at);
    tile[row][at] = four.x, tile[row][at + 1] = four.y, tile[row][at + 2] = four.z, tile[row][at + 3] = four.w;
  }
  __syncthreads();
#pragma unroll
  for (int step = 0; step < TILE; step += SIDE) {
    int col = step + threadIdx.y;
    float4 four = {tile[at][col], tile[at + 1][col], tile[at + 2][col], tile[at + 3][col]};
    *reinterpret_cast<float4*>(y + size_t(left + col) * rows + top + at) = four;
  }
}
