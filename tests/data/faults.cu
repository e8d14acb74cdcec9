// Each kernel claims to compute y[i] = 2 * x[i] for i < n. Only `right` does so safely.
// tests/devices/test_faults.py gives the launch and the verdict that each must get.
#define INDEX int i = blockIdx.x * blockDim.x + threadIdx.x

extern "C" {

__global__ void right(const float* x, float* y, int n) {
  INDEX;
  if (i < n) y[i] = 2 * x[i];
}

__global__ void skips_last(const float* x, float* y, int n) {
  INDEX;
  if (i < n - 1) y[i] = 2 * x[i];
}

__global__ void writes_past_end(const float* x, float* y, int n) {
  INDEX;
  if (i < n) y[i] = 2 * x[i];
  if (i == n) y[i] = 0;
}

__global__ void clobbers_input(float* x, float* y, int n) {
  INDEX;
  if (i < n) y[i] = x[i] *= 2;
}

__global__ void needs_zeroed_output(const float* x, float* y, int n) {
  INDEX;
  if (i < n) y[i] += 2 * x[i];
}

__global__ void drops_low_bits(const float* x, float* y, int n) {
  INDEX;
  if (i < n) y[i] = 2 * __uint_as_float(__float_as_uint(x[i]) & 0xffffe000u);
}

__global__ void one_nan(const float* x, float* y, int n) {
  INDEX;
  if (i < n) y[i] = i == n / 2 ? __int_as_float(0x7fc00000) : 2 * x[i];
}

__global__ void writes_zeros(const float* x, float* y, int n) {
  INDEX;
  if (i < n) y[i] = 0;
}

__global__ void illegal_address(const float* x, float* y, int n) {
  INDEX;
  if (i < n) y[i + (1ull << 40)] = 2 * x[i];
}

// Spins for about ten seconds, so that a lost timeout cannot wedge the card.
__global__ void stalls(const float* x, float* y, int n) {
  INDEX;
  for (long long start = clock64(); i == 0 && clock64() - start < 20000000000LL;) {}
  if (i < n) y[i] = 2 * x[i];
}

}
