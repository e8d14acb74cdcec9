// One thread factors one small matrix. Only the lower triangle is written.
template <typename T, int N>
__global__ void batched_cholesky(const T* __restrict__ matrices, T* __restrict__ factors, size_t count) {
  const size_t index = static_cast<size_t>(blockIdx.x) * blockDim.x + threadIdx.x;
  if (index >= count) return;

  const T* a = matrices + index * N * N;
  T* l = factors + index * N * N;

  for (int i = 0; i < N; ++i) {
    for (int j = 0; j <= i; ++j) {
      T rest = a[i * N + j];
      for (int k = 0; k < j; ++k) rest -= l[i * N + k] * l[j * N + k];
      l[i * N + j] = (i == j) ? sqrt(rest) : rest / l[j * N + j];
    }
  }
}
