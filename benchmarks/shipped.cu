// The C++ half of shipped.py, which times alike.
#include <algorithm>
#include <chrono>
#include <cstdio>
#include <cstdlib>
#include <random>
#include <vector>

#include "../kernels/textbook/matmul.cu"
#include "fast/kernels.hpp"

const int N = 2048, ROUNDS = 24, CALLS = 200, BATCHES = 9;
const size_t FLUSH_BYTES = 128 << 20;

void check(cudaError_t error) {
  if (error) std::fprintf(stderr, "%s\n", cudaGetErrorString(error)), std::exit(1);
}

double median(std::vector<double> values) {
  std::sort(values.begin(), values.end());
  return values[values.size() / 2];
}

template <class F>
void report(const char* name, void* flush, F launch) {
  std::vector<double> kernel_us, call_us;
  std::vector<cudaEvent_t> events(2 * ROUNDS);
  for (auto& event : events) check(cudaEventCreate(&event));
  launch();
  for (int round = 0; round < ROUNDS; round++) {
    check(cudaMemsetAsync(flush, 0, FLUSH_BYTES));
    check(cudaEventRecord(events[2 * round]));
    launch();
    check(cudaEventRecord(events[2 * round + 1]));
  }
  check(cudaDeviceSynchronize());
  for (int round = 0; round < ROUNDS; round++) {
    float ms;
    check(cudaEventElapsedTime(&ms, events[2 * round], events[2 * round + 1]));
    kernel_us.push_back(1e3 * ms);
  }
  for (int batch = 0; batch < BATCHES; batch++) {
    auto started = std::chrono::steady_clock::now();
    for (int call = 0; call < CALLS; call++) launch();
    call_us.push_back(std::chrono::duration<double, std::micro>(std::chrono::steady_clock::now() - started).count() / CALLS);
    check(cudaDeviceSynchronize());
  }
  std::printf("%s;%f;%f\n", name, median(kernel_us), median(call_us));
}

int main() {
  std::vector<float> values(N * N);
  std::mt19937 generator;
  std::normal_distribution<float> normal;
  float* arrays[3];
  void* flush;
  check(cudaMalloc(&flush, FLUSH_BYTES));
  for (auto& array : arrays) {
    for (auto& value : values) value = normal(generator);
    check(cudaMalloc(&array, sizeof(float) * N * N));
    check(cudaMemcpy(array, values.data(), sizeof(float) * N * N, cudaMemcpyHostToDevice));
  }
  dim3 grid(N / 32, N / 8), block(32, 8);
  report("C++'s <<< >>>, the vendor's build", flush, [&] { matmul<<<grid, block>>>(arrays[0], arrays[1], arrays[2], N, N, N); });
  report("the header", flush, [&] {
    bool tuned;
    check(gpuperf_fast::matmul({grid, block}, arrays[0], arrays[1], arrays[2], N, N, N, &tuned));
    if (!tuned) std::exit(2);
  });
}
