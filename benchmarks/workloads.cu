// The kernels behind tests/data/timings.npz. `work` scales each one's cost linearly.
#include <cuda_fp16.h>
#include <mma.h>

// Every kernel mentions it and none uses it, so another value gives changed code with the same instructions.
__constant__ int edition = EDITION;
#define MENTION_EDITION asm volatile("" ::"r"(edition))

extern "C" {
__global__ void axpy(float* y, const float* x, const float* z, int work) {
  MENTION_EDITION;
  int i = blockIdx.x * blockDim.x + threadIdx.x;
  if (i < work) y[i] = 2.5f * x[i] + z[i];
}
__global__ void gemm(float* c, const float* a, const float* b, int work) {
  MENTION_EDITION;
  __shared__ float as[16][16], bs[16][16];
  int tx = threadIdx.x & 15, ty = threadIdx.x >> 4;
  int row = (blockIdx.x / 32) * 16 + ty, col = (blockIdx.x % 32) * 16 + tx;
  float sum = 0;
  for (int k = 0; k < work; k += 16) {
    as[ty][tx] = a[row * 4096 + k + tx];
    bs[ty][tx] = b[(k + ty) * 512 + col];
    __syncthreads();
    for (int j = 0; j < 16; j++) sum += as[ty][j] * bs[j][tx];
    __syncthreads();
  }
  c[row * 512 + col] = sum;
}
__global__ void rowsum(float* out, const float* x, const float* z, int work) {
  MENTION_EDITION;
  const float* row = x + (size_t)blockIdx.x * 1024;
  float sum = 0;
  for (int j = threadIdx.x; j < 1024; j += 256) sum += __expf(row[j]);
  for (int d = 16; d; d >>= 1) sum += __shfl_xor_sync(~0u, sum, d);
  if (threadIdx.x % 32 == 0) out[blockIdx.x * 8 + threadIdx.x / 32] = sum;
}
__global__ void histogram(float* bins, const float* x, const float* z, int work) {
  MENTION_EDITION;
  int i = blockIdx.x * blockDim.x + threadIdx.x;
  if (i < work) atomicAdd((unsigned*)bins + (int)(x[i] * 4095.f), 1u);
}
__global__ void gather(float* y, const float* x, const float* z, int work) {
  MENTION_EDITION;
  int i = blockIdx.x * blockDim.x + threadIdx.x;
  if (i < work) y[i] = z[(int)(x[i] * 16000000.f)];
}
__global__ void colsum(float* y, const float* x, const float* z, int work) {
  MENTION_EDITION;
  int j = blockIdx.x * blockDim.x + threadIdx.x;
  y[j] = 0;
  for (int i = 0; i < work; i++) y[j] += x[i * 4096 + j] * z[i];
}
__global__ void tensor(float* c, const float* a, const float* b, int work) {
  MENTION_EDITION;
  using namespace nvcuda::wmma;
  fragment<matrix_a, 16, 16, 16, half, row_major> fa;
  fragment<matrix_b, 16, 16, 16, half, col_major> fb;
  fragment<accumulator, 16, 16, 16, float> acc[4];
  int warp = (blockIdx.x * blockDim.x + threadIdx.x) / 32;
  for (int t = 0; t < fa.num_elements; t++) {
    fa.x[t] = __float2half(a[warp * 512 + threadIdx.x % 32 * 16 + t] - .5f);
    fb.x[t] = __float2half(b[warp * 512 + threadIdx.x % 32 * 16 + t] - .5f);
  }
  for (int j = 0; j < 4; j++) fill_fragment(acc[j], j);
  for (int k = 0; k < work; k++)
    for (int j = 0; j < 4; j++) mma_sync(acc[j], fa, fb, acc[j]);
  for (int j = 0; j < 4; j++) store_matrix_sync(c + (warp * 4 + j) * 256, acc[j], 16, mem_row_major);
}
}
