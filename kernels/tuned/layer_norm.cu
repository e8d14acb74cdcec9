// Layer normalisation with each row in one warp's registers. Launch with blocks of (32, rows a block).
#include <cuda_fp16.h>

#include "warp.cuh"

template <class T, int COLS>
__global__ void __launch_bounds__(256)
    layer_norm(const T* __restrict__ x, const T* __restrict__ weight, const T* __restrict__ bias, T* __restrict__ y,
               int rows, float epsilon) {
  size_t index = blockIdx.x * blockDim.y + threadIdx.y;
  if (index >= rows) return;
  WarpRow<T, COLS> row(x + index * COLS);
  float sum = 0, squares = 0;
#pragma unroll
  for (float value : row.values) sum += value;
  float mean = warp_sum(sum) * (1.0f / COLS);
#pragma unroll
  for (float& value : row.values) {
    value -= mean;
    squares += value * value;
  }
  float scale = rsqrtf(warp_sum(squares) * (1.0f / COLS) + epsilon);
  WarpRow<T, COLS> gain(weight), shift(bias);
#pragma unroll
  for (int i = 0; i < row.SIZE; i++) row.values[i] = row.values[i] * scale * gain.values[i] + shift.values[i];
  row.store(y + index * COLS);
}
