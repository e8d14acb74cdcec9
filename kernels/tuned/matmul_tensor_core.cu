// C = A B^T in float16 with float32 sums, as a linear layer needs it: A is m x k, and B is n x k.
// Four warps compute a 128 x 128 tile with mma.sync, fed by a ring of three asynchronous copies.
// Needs sm_80 and 96 KB of dynamic shared memory. m and n must be multiples of 128, and k of 64.
#include <cuda_fp16.h>

constexpr int TILE = 128, SLICE = 64, STAGES = 3, THREADS = 128;
constexpr int OPERAND_BYTES = TILE * SLICE * sizeof(half), STAGE_BYTES = 2 * OPERAND_BYTES;

// A row of a slice is eight chunks of 16 bytes, permuted so that eight rows of one chunk share no bank.
__device__ inline unsigned chunk_offset(int row, int chunk) { return row * 128 + (chunk ^ row % 8) * 16; }

__device__ inline void copy_slice(unsigned target, const half* source, int k) {
  int row = threadIdx.x / 8, chunk = threadIdx.x % 8;
#pragma unroll
  for (int step = 0; step < TILE; step += THREADS / 8) {
    asm volatile("cp.async.cg.shared.global [%0], [%1], 16;" ::"r"(target + chunk_offset(row, chunk) + step * 128),
                 "l"(source + size_t(row + step) * k + chunk * 8));
  }
}

__device__ inline void load_matrices(unsigned (&parts)[4], unsigned address) {
  asm volatile("ldmatrix.sync.aligned.m8n8.x4.shared.b16 {%0, %1, %2, %3}, [%4];"
               : "=r"(parts[0]), "=r"(parts[1]), "=r"(parts[2]), "=r"(parts[3])
               : "r"(address));
}

__device__ inline void multiply_add(float (&sums)[4], const unsigned (&a)[4], unsigned b0, unsigned b1) {
  asm("mma.sync.aligned.m16n8k16.row.col.f32.f16.f16.f32"
      " {%0, %1, %2, %3}, {%4, %5, %6, %7}, {%8, %9}, {%0, %1, %2, %3};"
      : "+f"(sums[0]), "+f"(sums[1]), "+f"(sums[2]), "+f"(sums[3])
      : "r"(a[0]), "r"(a[1]), "r"(a[2]), "r"(a[3]), "r"(b0), "r"(b1));
}

__global__ void __launch_bounds__(THREADS, 2)
    matmul_tensor_core(const half* __restrict__ a, const half* __restrict__ b, half* __restrict__ c, int n, int k) {
  extern __shared__ __align__(128) char ring[];
  unsigned base = __cvta_generic_to_shared(ring);
  a += size_t(blockIdx.y) * TILE * k;
  b += size_t(blockIdx.x) * TILE * k;
  int lane = threadIdx.x % 32, top = threadIdx.x / 64 * 64, left = threadIdx.x / 32 % 2 * 64;
  int slices = k / SLICE;

  auto fetch = [&](int slice) {
    if (slice < slices) {
      unsigned stage = base + slice % STAGES * STAGE_BYTES;
      copy_slice(stage, a + slice * SLICE, k);
      copy_slice(stage + OPERAND_BYTES, b + slice * SLICE, k);
    }
    asm volatile("cp.async.commit_group;");
  };
#pragma unroll
  for (int slice = 0; slice < STAGES - 1; slice++) fetch(slice);

  float sums[4][8][4] = {};
#pragma unroll 1
  for (int slice = 0; slice < slices; slice++) {
    asm volatile("cp.async.wait_group %0;" ::"n"(STAGES - 2) : "memory");
    __syncthreads();
    unsigned stage = base + slice % STAGES * STAGE_BYTES;
#pragma unroll
    for (int chunk = 0; chunk < 8; chunk += 2) {
      unsigned as[4][4], bs[4][4];
      unsigned a_at = stage + chunk_offset(top + lane % 16, chunk + lane / 16);
      unsigned b_at = stage + OPERAND_BYTES + chunk_offset(left + lane / 16 * 8 + lane % 8, chunk + lane / 8 % 2);
#pragma unroll
      for (int i = 0; i < 4; i++) load_matrices(as[i], a_at + i * 16 * 128), load_matrices(bs[i], b_at + i * 16 * 128);
      if (chunk == 0) fetch(slice + STAGES - 1);
#pragma unroll
      for (int i = 0; i < 4; i++) {
#pragma unroll
        for (int j = 0; j < 8; j++) multiply_add(sums[i][j], as[i], bs[j / 2][j % 2 * 2], bs[j / 2][j % 2 * 2 + 1]);
      }
    }
  }

  c += size_t(blockIdx.y * TILE + top + lane / 4) * n + blockIdx.x * TILE + left + lane % 4 * 2;
#pragma unroll
  for (int i = 0; i < 4; i++) {
#pragma unroll
    for (int j = 0; j < 8; j++) {
      half* out = c + size_t(i * 16) * n + j * 8;
      *reinterpret_cast<half2*>(out) = __floats2half2_rn(sums[i][j][0], sums[i][j][1]);
      *reinterpret_cast<half2*>(out + size_t(8) * n) = __floats2half2_rn(sums[i][j][2], sums[i][j][3]);
    }
  }
}
