// What `gpuperf doctor` measures a card's noise with.
// The kernel mentions `edition` but does not use it, so two values give two builds with the same instructions.
__constant__ int edition = EDITION;

__global__ void scale(const float* x, float* y, int n) {
  asm volatile("" ::"r"(edition));
  int i = blockIdx.x * blockDim.x + threadIdx.x;
  if (i < n) y[i] = 2 * x[i];
}
