// One D2Q9 step on a periodic grid: stream, then collide or bounce back.
__global__ void lattice_boltzmann(const float* src, float* dst, const unsigned char* solid, int nx, int ny,
                                  float omega) {
  const int cx[9] = {0, 1, 0, -1, 0, 1, -1, -1, 1};
  const int cy[9] = {0, 0, 1, 0, -1, 1, 1, -1, -1};
  const int opposite[9] = {0, 3, 4, 1, 2, 7, 8, 5, 6};
  const float w[9] = {4.f / 9, 1.f / 9, 1.f / 9, 1.f / 9, 1.f / 9, 1.f / 36, 1.f / 36, 1.f / 36, 1.f / 36};

  int cells = nx * ny;
  int cell = blockIdx.x * blockDim.x + threadIdx.x;
  if (cell >= cells) return;
  int x = cell % nx;
  int y = cell / nx;

  float f[9];
  for (int q = 0; q < 9; q++) {
    int from_x = (x - cx[q] + nx) % nx;
    int from_y = (y - cy[q] + ny) % ny;
    f[q] = src[q * cells + from_y * nx + from_x];
  }

  if (solid[cell]) {
    for (int q = 0; q < 9; q++) dst[q * cells + cell] = f[opposite[q]];
    return;
  }

  float rho = 0, ux = 0, uy = 0;
  for (int q = 0; q < 9; q++) {
    rho += f[q];
    ux += cx[q] * f[q];
    uy += cy[q] * f[q];
  }
  ux /= rho;
  uy /= rho;

  for (int q = 0; q < 9; q++) {
    float cu = cx[q] * ux + cy[q] * uy;
    float equilibrium = w[q] * rho * (1 + 3 * cu + 4.5f * cu * cu - 1.5f * (ux * ux + uy * uy));
    dst[q * cells + cell] = f[q] + omega * (equilibrium - f[q]);
  }
}
