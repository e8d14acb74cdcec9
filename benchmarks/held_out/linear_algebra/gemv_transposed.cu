// y = alpha * A^T x + beta * y, for a row-major A.
__global__ void gemv_transposed(int rows, int cols, double alpha, const double* A, const double* x, double beta,
                                double* y) {
  int col = blockIdx.x * blockDim.x + threadIdx.x;
  if (col >= cols) return;

  double sum = 0.0;
  for (int row = 0; row < rows; row++) {
    sum += A[row * cols + col] * x[row];
  }
  y[col] = alpha * sum + beta * y[col];
}
