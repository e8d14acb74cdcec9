// Softmax with each row in one warp's registers: memory is read once and written once.
// Launch with blocks of (32, rows a block).
#include <cuda_bf16.h>

#include "warp.cuh"

template <class T, int COLS>
__global__ void __launch_bounds__(256) softmax(const T* __restrict__ x, T* __restrict__ y, int rows) {
  size_t index = blockIdx.x * blockDim.y + threadIdx.y;
  if (index >= rows) return;
  WarpRow<T, COLS> row(x + index * COLS);
  float largest = -INFINITY, sum = 0;
#pragma unroll
  for (float value : row.values) largest = fmaxf(largest, value);
  largest = warp_max(largest);
#pragma unroll
  for (float& value : row.values) sum += value = __expf(value - largest);
  float scale = 1 / warp_sum(sum);
#pragma unroll
  for (float& value : row.values) value *= scale;
  row.store(y + index * COLS);
}
