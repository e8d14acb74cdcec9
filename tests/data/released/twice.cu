#ifndef STEPS
#define STEPS 20000
#endif

__constant__ int tag_twice[] = {1592614637, STEPS, 2};
extern "C" __global__ void twice(const float* x, float* y, int n) {
  int i = blockIdx.x * blockDim.x + threadIdx.x;
  if (i >= n) return;
  float work = x[i];
#pragma unroll 1
  for (int step = 0; step < STEPS; step++) work = work * 0.5f + 0.25f;
  y[i] = work > tag_twice[0] ? work : 2 * x[i];
}
