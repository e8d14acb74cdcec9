// Softmax of rows of any length, a block to a row. The first pass keeps a running maximum and rescales the sum as that
// grows, so a row is read twice and not three times. `cols` must be a multiple of the values in 16 bytes.
#include <cuda_bf16.h>
#include <cuda_fp16.h>

#include <cfloat>

#include "../tuned/warp.cuh"

// Not minus infinity, so that a row may start with masked values and still give no NaN.
constexpr float LOWEST = -FLT_MAX;

__device__ inline void merge_over_warp(float& top, float& sum) {
  float own = top;
  top = warp_max(own);
  sum = warp_sum(sum * __expf(own - top));
}

template <class T>
__global__ void online_softmax(const T* __restrict__ x, T* __restrict__ y, int cols) {
  constexpr int SIZE = Pack<T>::SIZE;
  auto in = reinterpret_cast<const Pack<T>*>(x + size_t(blockIdx.x) * cols);
  auto out = reinterpret_cast<Pack<T>*>(y + size_t(blockIdx.x) * cols);
  int packs = cols / SIZE, lane = threadIdx.x % WARP;

  float top = LOWEST, sum = 0;
#pragma unroll 4
  for (int at = threadIdx.x; at < packs; at += blockDim.x) {
    Pack<T> pack = in[at];
    float before = top;
#pragma unroll
    for (int i = 0; i < SIZE; i++) top = fmaxf(top, float(pack.values[i]));
    sum *= __expf(before - top);
#pragma unroll
    for (int i = 0; i < SIZE; i++) sum += __expf(float(pack.values[i]) - top);
  }

  __shared__ float tops[WARP], sums[WARP];
  merge_over_warp(top, sum);
  if (lane == 0) tops[threadIdx.x / WARP] = top, sums[threadIdx.x / WARP] = sum;
  __syncthreads();
  bool is_warp = lane < blockDim.x / WARP;
  top = is_warp ? tops[lane] : LOWEST, sum = is_warp ? sums[lane] : 0;
  merge_over_warp(top, sum);

  // Backwards, since the end of the row is the likeliest to be in the cache still.
  float factor = 1 / sum;
#pragma unroll 4
  for (int at = packs - 1 - threadIdx.x; at >= 0; at -= blockDim.x) {
    Pack<T> pack = in[at];
#pragma unroll
    for (int i = 0; i < SIZE; i++) pack.values[i] = T(__expf(float(pack.values[i]) - top) * factor);
    out[at] = pack;
  }
}
