// Small kernels with one trait each, for the passes that restructure them.
#include <cassert>

#define INDEX int i = blockIdx.x * blockDim.x + threadIdx.x; if (i >= n) return

extern "C" {

__global__ void scale(const float* x, float* y, int n) {
  INDEX;
  y[i] = 3 * x[i];
}

__global__ void transpose(const float* x, float* y, int n, int cols) {
  INDEX;
  y[i % cols * (n / cols) + i / cols] = x[i];
}

__global__ void strided(const float* x, float* y, int n) {
  for (int i = blockIdx.x * blockDim.x + threadIdx.x; i < n; i += gridDim.x * blockDim.x) y[i] = 3 * x[i];
}

__global__ void smooth(const float* x, float* y, int n) {
  INDEX;
  y[i] = x[max(i - 1, 0)] + x[i] + x[min(i + 1, n - 1)];
}

__global__ void row_sums(const float* x, float* y, int n, int cols) {
  INDEX;
  float sum = 0;
  for (int j = 0; j < cols; j++) sum += x[i * cols + j];
  y[i] = sum;
}

__global__ void sums_in_memory(const float* x, float* y, int n, int cols) {
  INDEX;
  for (int j = 0; j < cols; j++) y[i] += x[i * cols + j];
}

__global__ void some_row_sums(const float* x, float* y, int n, int cols) {
  INDEX;
  float sum = 0;
  if (i % 3) {
    for (int j = 0; j < cols; j++) sum += x[i * cols + j];
  }
  y[i] = sum;
}

__global__ void running_sums(const float* x, float* y, int n, int cols) {
  INDEX;
  float sum = 0;
  for (int j = 0; j < cols; j++) y[i * cols + j] = sum += x[i * cols + j];
}

__global__ void recurrence(const float* x, float* y, int n, int cols) {
  INDEX;
  for (int j = 5; j < cols; j++) y[i * cols + j] = y[i * cols + j - 5] * 0.5f + x[i * cols + j];
}

__global__ void positive_roots(const float* x, float* y, int n, int cols) {
  INDEX;
  float sum = 0;
  for (int j = 0; j < cols; j++) {
    float value = x[i * cols + j];
    if (value > 0) sum += sqrtf(value) / (value + 1);
  }
  y[i] = sum;
}

__global__ void until_negative(const float* x, float* y, int n, int cols) {
  INDEX;
  float sum = 0;
  for (int j = 0; j < cols && x[i * cols + j] > -2; j++) sum += x[i * cols + j];
  y[i] = sum;
}

__global__ void nearest(const float* x, const float* centres, float* y, int n, int count, int dim) {
  INDEX;
  float best = 1e30f;
  for (int c = 0; c < count; c++) {
    float distance = 0;
    for (int d = 0; d < dim; d++) distance += fabsf(x[i * dim + d] - centres[c * dim + d]);
    best = fminf(best, distance);
  }
  y[i] = best;
}

__global__ void product(const float* a, const float* b, float* c, int rows, int cols, int depth) {
  int col = blockIdx.x * blockDim.x + threadIdx.x, row = blockIdx.y * blockDim.y + threadIdx.y;
  if (row >= rows || col >= cols) return;
  float sum = 0;
  for (int k = 0; k < depth; k++) sum += a[row * depth + k] * b[k * cols + col];
  c[row * cols + col] = sum;
}

__global__ void quotients(const int* x, int* y, int n, int divisor) {
  INDEX;
  y[i] = x[i] / divisor + 3 * (x[i] % divisor);
}

__global__ void quotients_of_quotients(const int* x, int* y, int n, int divisor) {
  INDEX;
  y[i] = x[i] / (n / divisor);
}

__global__ void ragged_sums(const float* x, const int* starts, float* y, int n) {
  INDEX;
  float sum = 0;
  for (int j = starts[i]; j < starts[i + 1]; j++) sum += x[j];
  y[i] = sum;
}

__global__ void gathered_sums(const float* x, const int* places, float* y, int n, int cols) {
  INDEX;
  float sum = 0;
  for (int j = 0; j < cols; j++) sum += x[places[i * cols + j]];
  y[i] = sum;
}

__global__ void triangles(const float* x, float* y, int n, int side) {
  INDEX;
  for (int row = 0; row < side; row++) {
    for (int col = 0; col <= row; col++) y[(i * side + row) * side + col] = x[(i * side + row) * side + col];
  }
}

// One turn of a phase accumulator.
__global__ void one_turn(const float* x, float* y, int n, unsigned step) {
  INDEX;
  float sum = 0;
  unsigned phase = 0;
  do {
    sum += x[phase >> 26];
    phase += step;
  } while (phase != 0);
  y[i] = sum;
}

__global__ void hops(const float* x, const unsigned* starts, float* y, int n, unsigned limit, unsigned step) {
  INDEX;
  float sum = 0;
#pragma unroll 1
  for (unsigned at = starts[i]; at < limit; at += step) sum += x[at >> 26];
  y[i] = sum;
}

__global__ void hops_to_equal(const float* x, const unsigned* starts, float* y, int n, unsigned limit, unsigned step) {
  INDEX;
  float sum = 0;
#pragma unroll 1
  for (unsigned at = starts[i]; at != limit; at += step) sum += x[at >> 26];
  y[i] = sum;
}

__global__ void at_least_once(const float* x, const long long* ends, float* y, int n) {
  INDEX;
  float sum = 0;
  long long j = 0, end = ends[i];
#pragma unroll 1
  do sum += x[j]; while (++j < end);
  y[i] = sum;
}

__global__ void long_sums(const float* x, float* y, int n, unsigned count) {
  INDEX;
  float sum = 0;
#pragma unroll 1
  for (unsigned j = 0; j < count; j++) sum += x[j % 64];
  y[i] = sum;
}

__global__ void short_rows(const float* x, const unsigned short* lengths, float* y, int n, int cols) {
  INDEX;
  float sum = 0;
  int j = 0;
#pragma unroll 1
  do sum += x[i * cols + j]; while (++j < lengths[i]);
  y[i] = sum;
}

__global__ void two_sums(const float* x, float* sums, float* squares, int n, int cols) {
  INDEX;
  for (int j = 0; j < cols; j++) {
    sums[i] += x[i * cols + j];
    squares[i] += x[i * cols + j] * x[i * cols + j];
  }
}

struct Rows {
  const float* from;
  float* to;
  int sizes[2];
};

__global__ void copied_rows(Rows rows) {
  int i = blockIdx.x * blockDim.x + threadIdx.x, cols = rows.sizes[1];
  if (i >= rows.sizes[0]) return;
  for (int j = 0; j < cols; j++) rows.to[i * cols + j] = rows.from[i * cols + j];
}

__global__ void asserted(const float* x, float* y, int n) {
  INDEX;
  assert(x[i] < 100);
  y[i] = x[i];
}

__global__ void two_updates(float* x, float* y, int n) {
  INDEX;
  x[i] *= 3;
  y[i] *= 5;
}

__global__ void orbits(const float* x, float* y, int n) {
  INDEX;
  float z = 0, c = x[i];
  for (int step = 0; step < 1000 && z < 4; step++) z = z * z + c;
  y[i] = z;
}

__global__ void tickets(int* counter, int* y, int n) {
  INDEX;
  y[atomicAdd(counter + i % 2, 1)] = 1;
}

__global__ void polled(const volatile float* x, float* y, int n) {
  INDEX;
  y[i] = x[i];
}

__global__ void swapped(const float* x, float* y, int n) {
  int i = blockIdx.x * blockDim.x + threadIdx.x;
  y[i] = __shfl_xor_sync(~0u, x[i], 1);
}

// Each warp sums rows of bytes, a stretch of 16 for each lane.
__global__ void byte_sums(const unsigned char* x, int* y, int n) {
  int i = blockIdx.x * blockDim.x + threadIdx.x, sum = 0;
  for (int j = 0; j < 16; j++) sum += x[i * 16 + j] * (j + 1);
  y[i] = sum + __shfl_xor_sync(~0u, sum, 1);
}
}
