// Each block sums its share of `x` into sums[blockIdx.x]. A second launch, of one block, sums those,
// so the result does not depend on the order in which blocks finish.
#include "warp.cuh"

constexpr int THREADS = 512;

__global__ void __launch_bounds__(THREADS) block_sums(const float* __restrict__ x, float* __restrict__ sums, int n) {
  __shared__ float warp_sums[THREADS / WARP];
  int thread = blockIdx.x * THREADS + threadIdx.x, threads = gridDim.x * THREADS;
  float sum = thread < n % 4 ? x[n - 1 - thread] : 0;
#pragma unroll 4
  for (int i = thread; i < n / 4; i += threads) {
    float4 four = reinterpret_cast<const float4*>(x)[i];
    sum += (four.x + four.y) + (four.z + four.w);
  }
  sum = warp_sum(sum);
  if (threadIdx.x % WARP == 0) warp_sums[threadIdx.x / WARP] = sum;
  __syncthreads();
  if (threadIdx.x >= WARP) return;
  sum = warp_sum(threadIdx.x < THREADS / WARP ? warp_sums[threadIdx.x] : 0);
  if (threadIdx.x == 0) sums[blockIdx.x] = sum;
}
