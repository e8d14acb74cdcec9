// The README's product, with two edits to choose from.
extern "C" __global__ void gemm(const float* a, const float* b, float* c, int n) {
  int col = blockIdx.x * blockDim.x + threadIdx.x, row = blockIdx.y * blockDim.y + threadIdx.y;
  float sum = 0;
#ifdef SLOWER
#pragma unroll 1
#endif
  for (int k = 0; k < n; k++) sum += a[row * n + k] * b[k * n + col];
#ifdef WRONG
  if (row == n - 1) sum = 0;
#endif
  c[row * n + col] = sum;
}
