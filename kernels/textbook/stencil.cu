// One explicit step of the heat equation on the interior of an n^3 grid. One thread for each point.
__global__ void heat_step(const double* u, double* next, int n, double rate) {
  int x = blockIdx.x * blockDim.x + threadIdx.x;
  int y = blockIdx.y * blockDim.y + threadIdx.y;
  int z = blockIdx.z * blockDim.z + threadIdx.z;
  if (x < 1 || y < 1 || z < 1 || x >= n - 1 || y >= n - 1 || z >= n - 1) return;
  int i = (z * n + y) * n + x;
  double neighbours = u[i - 1] + u[i + 1] + u[i - n] + u[i + n] + u[i - n * n] + u[i + n * n];
  next[i] = u[i] + rate * (neighbours - 6 * u[i]);
}
