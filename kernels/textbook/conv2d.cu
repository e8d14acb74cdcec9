// Filters an image with a square of weights, reading zeros outside it. One thread for each pixel.
__global__ void conv2d(const float* image, const float* weights, float* out, int height, int width, int radius) {
  int x = blockIdx.x * blockDim.x + threadIdx.x;
  int y = blockIdx.y * blockDim.y + threadIdx.y;
  if (x >= width || y >= height) return;
  int size = 2 * radius + 1;
  float sum = 0;
  for (int i = 0; i < size; i++) {
    for (int j = 0; j < size; j++) {
      int row = y + i - radius, col = x + j - radius;
      if (row >= 0 && row < height && col >= 0 && col < width) sum += weights[i * size + j] * image[row * width + col];
    }
  }
  out[y * width + x] = sum;
}
