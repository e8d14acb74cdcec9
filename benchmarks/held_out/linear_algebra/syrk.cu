// C += alpha * A A^T on the lower triangle. A is n by k.
__global__ void syrk(float* C, float* A, float alpha, int n, int k) {
  int j = blockIdx.x * blockDim.x + threadIdx.x;
  int i = blockIdx.y * blockDim.y + threadIdx.y;

  if (i < n && j <= i) {
    for (int p = 0; p < k; p++) {
      C[i * n + j] += alpha * A[i * k + p] * A[j * k + p];
    }
  }
}
