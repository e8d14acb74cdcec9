// Counts bytes into 256 bins. Each lane has its own column of counters in shared memory, so a warp's
// updates never meet in a bank, however skewed the data. `n` must be a multiple of 16.
#include "warp.cuh"

constexpr int BINS = 256, THREADS = 1024;

__global__ void __launch_bounds__(THREADS)
    histogram(const unsigned char* __restrict__ bytes, unsigned* __restrict__ counts, int n) {
  __shared__ unsigned columns[BINS][WARP];
  int lane = threadIdx.x % WARP, warp = threadIdx.x / WARP;
  for (int bin = warp; bin < BINS; bin += THREADS / WARP) columns[bin][lane] = 0;
  __syncthreads();
#pragma unroll 2
  for (int i = blockIdx.x * THREADS + threadIdx.x; i < n / 16; i += gridDim.x * THREADS) {
    Pack<unsigned> pack = reinterpret_cast<const Pack<unsigned>*>(bytes)[i];
#pragma unroll
    for (int byte = 0; byte < 16; byte++) atomicAdd(&columns[pack.values[byte / 4] >> byte % 4 * 8 & 255][lane], 1);
  }
  __syncthreads();
  if (threadIdx.x >= BINS) return;
  unsigned count = 0;
#pragma unroll
  for (int column = 0; column < WARP; column++) count += columns[threadIdx.x][(column + lane) % WARP];
  atomicAdd(&counts[threadIdx.x], count);
}
