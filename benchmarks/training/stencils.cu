// Stencils and filters on regular grids.

// One Jacobi sweep of Poisson's equation on a square. One thread for each interior point.
__global__ void jacobi_2d(const double* u, const double* f, double* next, int n, double h2) {
  int j = blockIdx.x * blockDim.x + threadIdx.x;
  int i = blockIdx.y * blockDim.y + threadIdx.y;
  if (i > 0 && i < n - 1 && j > 0 && j < n - 1) {
    double around = u[(i - 1) * n + j] + u[(i + 1) * n + j] + u[i * n + j - 1] + u[i * n + j + 1];
    next[i * n + j] = 0.25 * (around + h2 * f[i * n + j]);
  }
}

// One explicit step of the heat equation in a box whose faces keep their values. One thread for each cell.
__global__ void heat_3d(const float* __restrict__ t, float* __restrict__ next, long nx, long ny, long nz, float rate) {
  long cell = (long)blockIdx.x * blockDim.x + threadIdx.x;
  if (cell >= nx * ny * nz) return;
  long x = cell % nx;
  long y = cell / nx % ny;
  long z = cell / (nx * ny);
  if (x == 0 || x == nx - 1 || y == 0 || y == ny - 1 || z == 0 || z == nz - 1) {
    next[cell] = t[cell];
    return;
  }
  float around = t[cell - 1] + t[cell + 1] + t[cell - nx] + t[cell + nx] + t[cell - nx * ny] + t[cell + nx * ny];
  next[cell] = t[cell] + rate * (around - 6.0f * t[cell]);
}

// A causal FIR filter, with silence before the first sample. A grid-stride loop over the samples.
__global__ void fir(const float* signal, const float* taps, float* out, int length, int tap_count) {
  for (int i = blockIdx.x * blockDim.x + threadIdx.x; i < length; i += gridDim.x * blockDim.x) {
    float sum = 0.0f;
    for (int k = 0; k < tap_count; k++) {
      if (i - k >= 0) sum += taps[k] * signal[i - k];
    }
    out[i] = sum;
  }
}

struct Lattice {
  int nx, ny, nz;
  float courant2;
};

// One leapfrog step of the wave equation in a periodic box, written over the older field. One thread for each cell.
__global__ void wave_periodic(const float* now, float* older, Lattice g) {
  int x = blockIdx.x * blockDim.x + threadIdx.x;
  int y = blockIdx.y * blockDim.y + threadIdx.y;
  int z = blockIdx.z * blockDim.z + threadIdx.z;
  if (x >= g.nx || y >= g.ny || z >= g.nz) return;
  int west = (x + g.nx - 1) % g.nx, east = (x + 1) % g.nx;
  int south = (y + g.ny - 1) % g.ny, north = (y + 1) % g.ny;
  int down = (z + g.nz - 1) % g.nz, up = (z + 1) % g.nz;
  int cell = (z * g.ny + y) * g.nx + x;
  float laplacian = -6.0f * now[cell];
  laplacian += now[(z * g.ny + y) * g.nx + west] + now[(z * g.ny + y) * g.nx + east];
  laplacian += now[(z * g.ny + south) * g.nx + x] + now[(z * g.ny + north) * g.nx + x];
  laplacian += now[(down * g.ny + y) * g.nx + x] + now[(up * g.ny + y) * g.nx + x];
  older[cell] = 2.0f * now[cell] - older[cell] + g.courant2 * laplacian;
}

// One D3Q19 lattice Boltzmann step in a periodic box: streaming by pulling, then a BGK collision. The populations are
// stored as [direction][z][y][x]. One thread for each cell.
__global__ void lattice_boltzmann(const float* __restrict__ src, float* __restrict__ dst, int nx, int ny, int nz,
                                  float omega) {
  const int cx[19] = {0, 1, -1, 0, 0, 0, 0, 1, -1, 1, -1, 1, -1, 1, -1, 0, 0, 0, 0};
  const int cy[19] = {0, 0, 0, 1, -1, 0, 0, 1, -1, -1, 1, 0, 0, 0, 0, 1, -1, 1, -1};
  const int cz[19] = {0, 0, 0, 0, 0, 1, -1, 0, 0, 0, 0, 1, -1, -1, 1, 1, -1, -1, 1};
  int x = blockIdx.x * blockDim.x + threadIdx.x;
  int y = blockIdx.y * blockDim.y + threadIdx.y;
  int z = blockIdx.z * blockDim.z + threadIdx.z;
  if (x >= nx || y >= ny || z >= nz) return;
  size_t cells = (size_t)nx * ny * nz;
  float f[19], rho = 0.0f, ux = 0.0f, uy = 0.0f, uz = 0.0f;
#pragma unroll
  for (int q = 0; q < 19; q++) {
    int sx = (x - cx[q] + nx) % nx, sy = (y - cy[q] + ny) % ny, sz = (z - cz[q] + nz) % nz;
    f[q] = src[q * cells + (sz * ny + sy) * nx + sx];
    rho += f[q];
    ux += cx[q] * f[q];
    uy += cy[q] * f[q];
    uz += cz[q] * f[q];
  }
  ux /= rho;
  uy /= rho;
  uz /= rho;
  float u2 = ux * ux + uy * uy + uz * uz;
#pragma unroll
  for (int q = 0; q < 19; q++) {
    float weight = q == 0 ? 1.0f / 3.0f : q < 7 ? 1.0f / 18.0f : 1.0f / 36.0f;
    float cu = cx[q] * ux + cy[q] * uy + cz[q] * uz;
    float equilibrium = weight * rho * (1.0f + 3.0f * cu + 4.5f * cu * cu - 1.5f * u2);
    dst[q * cells + (z * ny + y) * nx + x] = f[q] + omega * (equilibrium - f[q]);
  }
}

// Half a sweep of over-relaxation, in place. One thread for each interior point of one colour, whose neighbours all
// have the other colour.
__global__ void red_black_sor(float* p, const float* rhs, int rows, int cols, int colour, float omega) {
  int i = blockIdx.y * blockDim.y + threadIdx.y + 1;
  int j = 2 * (blockIdx.x * blockDim.x + threadIdx.x) + 1 + ((i + colour) & 1);
  if (i < rows - 1 && j < cols - 1) {
    int at = i * cols + j;
    float relaxed = 0.25f * (p[at - 1] + p[at + 1] + p[at - cols] + p[at + cols] - rhs[at]);
    p[at] += omega * (relaxed - p[at]);
  }
}
