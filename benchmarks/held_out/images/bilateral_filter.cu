__device__ inline float gaussian(float distance_squared, float sigma) {
  return expf(-distance_squared / (2.0f * sigma * sigma));
}

__global__ void bilateral_filter(const float* __restrict__ input, float* __restrict__ output, int width, int height,
                                 int radius, float sigma_space, float sigma_range) {
  const int x = blockIdx.x * blockDim.x + threadIdx.x;
  const int y = blockIdx.y * blockDim.y + threadIdx.y;
  if (x >= width || y >= height) return;

  const float centre = input[y * width + x];
  float sum = 0.0f;
  float total_weight = 0.0f;

  for (int dy = -radius; dy <= radius; ++dy) {
    for (int dx = -radius; dx <= radius; ++dx) {
      const int sx = x + dx;
      const int sy = y + dy;
      if (sx < 0 || sx >= width || sy < 0 || sy >= height) continue;

      const float value = input[sy * width + sx];
      const float difference = value - centre;
      const float weight = gaussian(dx * dx + dy * dy, sigma_space) * gaussian(difference * difference, sigma_range);
      sum += weight * value;
      total_weight += weight;
    }
  }
  output[y * width + x] = sum / total_weight;
}
