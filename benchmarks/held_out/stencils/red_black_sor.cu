struct Grid {
  int nx, ny;
  double dx, dy;

  __device__ int at(int i, int j) const { return j * nx + i; }
};

// Relaxes the cells of one colour towards the solution of laplace(p) = rhs.
__global__ void red_black_sor(Grid grid, double* p, const double* rhs, double omega, int colour) {
  int i = blockIdx.x * blockDim.x + threadIdx.x + 1;
  int j = blockIdx.y * blockDim.y + threadIdx.y + 1;
  if (i >= grid.nx - 1 || j >= grid.ny - 1) return;
  if ((i + j) % 2 != colour) return;

  double ax = 1.0 / (grid.dx * grid.dx);
  double ay = 1.0 / (grid.dy * grid.dy);
  double neighbours = ax * (p[grid.at(i - 1, j)] + p[grid.at(i + 1, j)]) +
                      ay * (p[grid.at(i, j - 1)] + p[grid.at(i, j + 1)]);
  double target = (neighbours - rhs[grid.at(i, j)]) / (2.0 * (ax + ay));
  p[grid.at(i, j)] += omega * (target - p[grid.at(i, j)]);
}
