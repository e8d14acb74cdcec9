// Dense linear algebra. Matrices are row-major, unless a kernel says otherwise.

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

#define MAX_LEVELS 64

// The Thomas algorithm on many tridiagonal systems, stored as [level][system]. The solution replaces d. One thread for
// each system.
__global__ void thomas_solve(const double* a, const double* b, const double* c, double* d, int levels, int systems) {
  int s = blockIdx.x * blockDim.x + threadIdx.x;
  if (s >= systems) return;
  double upper[MAX_LEVELS];
  upper[0] = c[s] / b[s];
  d[s] /= b[s];
  for (int k = 1; k < levels; k++) {
    int at = k * systems + s;
    double pivot = b[at] - a[at] * upper[k - 1];
    upper[k] = c[at] / pivot;
    d[at] = (d[at] - a[at] * d[at - systems]) / pivot;
  }
  for (int k = levels - 2; k >= 0; k--) d[k * systems + s] -= upper[k] * d[(k + 1) * systems + s];
}

#define UNKNOWNS 6

// Gaussian elimination with partial pivoting on many small systems. One thread for each system.
__global__ void solve_small_systems(const float* matrices, const float* rhs, float* solutions, size_t count) {
  size_t s = (size_t)blockIdx.x * blockDim.x + threadIdx.x;
  if (s >= count) return;
  float m[UNKNOWNS][UNKNOWNS + 1];
  for (int i = 0; i < UNKNOWNS; i++) {
    for (int j = 0; j < UNKNOWNS; j++) m[i][j] = matrices[(s * UNKNOWNS + i) * UNKNOWNS + j];
    m[i][UNKNOWNS] = rhs[s * UNKNOWNS + i];
  }
  for (int k = 0; k < UNKNOWNS; k++) {
    int pivot = k;
    for (int i = k + 1; i < UNKNOWNS; i++) {
      if (fabsf(m[i][k]) > fabsf(m[pivot][k])) pivot = i;
    }
    for (int j = k; j <= UNKNOWNS; j++) {
      float held = m[k][j];
      m[k][j] = m[pivot][j];
      m[pivot][j] = held;
    }
    for (int i = k + 1; i < UNKNOWNS; i++) {
      float factor = m[i][k] / m[k][k];
      for (int j = k + 1; j <= UNKNOWNS; j++) m[i][j] -= factor * m[k][j];
    }
  }
  for (int i = UNKNOWNS - 1; i >= 0; i--) {
    for (int j = i + 1; j < UNKNOWNS; j++) m[i][UNKNOWNS] -= m[i][j] * m[j][UNKNOWNS];
    m[i][UNKNOWNS] /= m[i][i];
    solutions[s * UNKNOWNS + i] = m[i][UNKNOWNS];
  }
}

// Solves L X = B in place, with column-major matrices and a lower triangular L. One thread for each column of B.
__global__ void forward_substitution(const double* l, int ldl, double* b, int ldb, int n, int columns) {
  int col = blockIdx.x * blockDim.x + threadIdx.x;
  if (col < columns) {
    double* x = b + (size_t)col * ldb;
    for (int i = 0; i < n; i++) {
      double sum = x[i];
      for (int j = 0; j < i; j++) sum -= l[i + j * ldl] * x[j];
      x[i] = sum / l[i + i * ldl];
    }
  }
}

// y = a x + b y. One thread for each four elements.
__global__ void axpby_float4(float a, const float4* __restrict__ x, float b, float4* __restrict__ y, size_t quads) {
  size_t i = (size_t)blockIdx.x * blockDim.x + threadIdx.x;
  if (i < quads) {
    float4 u = x[i], v = y[i];
    y[i] = make_float4(a * u.x + b * v.x, a * u.y + b * v.y, a * u.z + b * v.z, a * u.w + b * v.w);
  }
}
