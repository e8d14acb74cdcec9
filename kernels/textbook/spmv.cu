// y = A x for a matrix in compressed sparse row form. One thread for each row.
__global__ void spmv(const int* row_starts, const int* columns, const float* values, const float* x, float* y,
                     int rows) {
  int row = blockIdx.x * blockDim.x + threadIdx.x;
  if (row >= rows) return;
  float sum = 0;
  for (int i = row_starts[row]; i < row_starts[row + 1]; i++) sum += values[i] * x[columns[i]];
  y[row] = sum;
}
