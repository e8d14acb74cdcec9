// Correct kernels that a careless optimizer or checker gets wrong. All must pass.
// tests/devices/test_traps.py gives the launch of each.

// Threads talk through global memory across a barrier: marking `y` noalias loses the reload.
extern "C" __global__ void handoff(float* y, float* seen) {
  float before = y[0];
  __syncthreads();
  if (threadIdx.x == 0) y[0] = before + 1;
  __syncthreads();
  seen[threadIdx.x] = y[0];
}

// Launched with one buffer as both `a` and `b`.
extern "C" __global__ void overlap(float* a, float* b, int n) {
  int i = blockIdx.x * blockDim.x + threadIdx.x;
  if (i >= n) return;
  a[i] += 1;
  b[i] *= 2;
  a[i] += 1;
}

// Updates in place and runs longer as values grow: inputs need restoring between samples.
extern "C" __global__ void grows_in_place(float* x, int n) {
  int i = blockIdx.x * blockDim.x + threadIdx.x;
  if (i >= n) return;
  float v = x[i];
  int steps = 0;
  for (; v > 1 && steps < 4096; steps++) v *= 0.99f;
  x[i] = x[i] * 16 + steps;
}

// Sums in whatever order the blocks arrive: the last bits differ from run to run.
extern "C" __global__ void atomic_sum(const float* x, float* total, int n) {
  int i = blockIdx.x * blockDim.x + threadIdx.x;
  if (i < n) atomicAdd(total, x[i]);
}

// A mangled template name, and scalars of three widths given as plain Python numbers.
namespace ops {
template <typename T, int STEP>
__global__ void affine(const T* x, T* y, long long n, float scale, double shift) {
  long long i = (blockIdx.x * (long long)blockDim.x + threadIdx.x) * STEP;
  for (int s = 0; s < STEP && i + s < n; s++) y[i + s] = x[i + s] * scale + shift;
}
template __global__ void affine<float, 4>(const float*, float*, long long, float, double);
}
