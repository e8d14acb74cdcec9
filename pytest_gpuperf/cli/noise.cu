// What `gpuperf doctor` measures a card's noise with.
// No kernel reads `edition`. Two values of it give two modules with the same instructions.
__constant__ int edition = EDITION;

__global__ void scale(const float* x, float* y, int n) {
  int i = blockIdx.x * blockDim.x + threadIdx.x;
  if (i < n) y[i] = 2 * x[i];
}
