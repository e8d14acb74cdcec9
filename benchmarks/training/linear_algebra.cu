// Dense linear algebra. Matrices are row-major.

// y = A x. One thread for each row.
__global__ void matvec_rows(const float* a, const float* x, float* y, int rows, int cols) {
  int row = blockIdx.x * blockDim.x + threadIdx.x;
  if (row >= rows) return;
  float sum = 0.0f;
  for (int col = 0; col < cols; col++) sum += a[row * cols + col] * x[col];
  y[row] = sum;
}

// y = A^T x, summed straight into y. One thread for each column.
__global__ void matvec_columns(double* a, double* x, double* y, int rows, int cols) {
  int j = blockIdx.x * blockDim.x + threadIdx.x;
  if (j < cols) {
    y[j] = 0.0;
    for (int i = 0; i < rows; i++) y[j] += a[i * cols + j] * x[i];
  }
}

// C = A B^T, where A is m by k and B is n by k. One thread for each element of C.
__global__ void matmul_transposed(const float* __restrict__ a, const float* __restrict__ b, float* __restrict__ c,
                                  int m, int n, int k) {
  int col = blockIdx.x * blockDim.x + threadIdx.x;
  int row = blockIdx.y * blockDim.y + threadIdx.y;
  if (row >= m || col >= n) return;
  const float* a_row = a + (size_t)row * k;
  const float* b_row = b + (size_t)col * k;
  float sum = 0.0f;
  for (int i = 0; i < k; i++) sum += a_row[i] * b_row[i];
  c[(size_t)row * n + col] = sum;
}

constexpr int GEMM_M = 1000, GEMM_N = 1100, GEMM_K = 600;

// C = alpha A B + beta C, summed straight into C. One thread for each element of C.
__global__ void gemm(float alpha, float beta, float* a, float* b, float* c) {
  int j = blockIdx.x * blockDim.x + threadIdx.x;
  int i = blockIdx.y * blockDim.y + threadIdx.y;
  if (i < GEMM_M && j < GEMM_N) {
    c[i * GEMM_N + j] *= beta;
    for (int k = 0; k < GEMM_K; k++) c[i * GEMM_N + j] += alpha * a[i * GEMM_K + k] * b[k * GEMM_N + j];
  }
}

// The lower triangle of C = alpha A A^T, where A is n by m. One thread for each element of C.
__global__ void syrk_lower(const double* a, double* c, double alpha, int n, int m) {
  int i = blockIdx.y * blockDim.y + threadIdx.y;
  int j = blockIdx.x * blockDim.x + threadIdx.x;
  if (i >= n || j > i) return;
  double sum = 0.0;
  for (int k = 0; k < m; k++) sum += a[i * m + k] * a[j * m + k];
  c[i * n + j] = alpha * sum;
}

// Products of many small square matrices. One block for each product, one thread for each of its elements.
__global__ void batched_matmul(const float* a, const float* b, float* c, unsigned n) {
  size_t first = (size_t)blockIdx.x * n * n;
  unsigned row = threadIdx.y, col = threadIdx.x;
  float sum = 0.0f;
  for (unsigned k = 0; k < n; k++) sum += a[first + row * n + k] * b[first + k * n + col];
  c[first + row * n + col] = sum;
}

// Transposes a matrix. One thread for each element.
__global__ void transpose(const float* in, float* out, unsigned rows, unsigned cols) {
  unsigned col = blockIdx.x * blockDim.x + threadIdx.x;
  unsigned row = blockIdx.y * blockDim.y + threadIdx.y;
  if (row < rows && col < cols) out[col * rows + row] = in[row * cols + col];
}

// Euclidean distances between two sets of points. One thread for each pair, with x along the output's rows.
__global__ void pairwise_distances(const float* p, const float* q, float* distances, int n, int m, int dim) {
  int i = blockIdx.x * blockDim.x + threadIdx.x;
  int j = blockIdx.y * blockDim.y + threadIdx.y;
  if (i < n && j < m) {
    float sum = 0.0f;
    for (int d = 0; d < dim; d++) {
      float difference = p[i * dim + d] - q[j * dim + d];
      sum += difference * difference;
    }
    distances[i * m + j] = sqrtf(sum);
  }
}
