constexpr int RADIUS = 4;

// The second derivative, to eighth order.
__constant__ float WEIGHTS[RADIUS + 1] = {-205.0f / 72, 8.0f / 5, -1.0f / 5, 8.0f / 315, -1.0f / 560};

__global__ void acoustic_wave(float* __restrict__ next, const float* __restrict__ current,
                              const float* __restrict__ previous, const float* __restrict__ velocity,
                              float dt_over_dx, int nx, int ny, int nz) {
  const int x = blockIdx.x * blockDim.x + threadIdx.x;
  const int y = blockIdx.y * blockDim.y + threadIdx.y;
  const int z = blockIdx.z * blockDim.z + threadIdx.z;
  if (x < RADIUS || x >= nx - RADIUS || y < RADIUS || y >= ny - RADIUS || z < RADIUS || z >= nz - RADIUS) return;

  const size_t plane = (size_t)nx * ny;
  const size_t i = z * plane + y * nx + x;

  float laplacian = 3 * WEIGHTS[0] * current[i];
  for (int r = 1; r <= RADIUS; r++) {
    laplacian += WEIGHTS[r] * (current[i - r] + current[i + r] + current[i - r * nx] + current[i + r * nx] +
                               current[i - r * plane] + current[i + r * plane]);
  }
  const float courant = velocity[i] * dt_over_dx;
  next[i] = 2 * current[i] - previous[i] + courant * courant * laplacian;
}
