#include <climits>

#define HALF_WINDOW 3

struct Image {
  const unsigned char* pixels;
  int width, height;
};

__device__ int clamped_pixel(const Image& image, int x, int y) {
  x = min(max(x, 0), image.width - 1);
  y = min(max(y, 0), image.height - 1);
  return image.pixels[y * image.width + x];
}

// Finds the disparity whose window has the least sum of absolute differences.
__global__ void stereo_match(Image left, Image right, short* disparity, int disparities) {
  int x = blockIdx.x * blockDim.x + threadIdx.x;
  int y = blockIdx.y * blockDim.y + threadIdx.y;
  if (x >= left.width || y >= left.height) return;

  int best = 0;
  int best_cost = INT_MAX;
  for (int d = 0; d < disparities; d++) {
    int cost = 0;
    for (int v = -HALF_WINDOW; v <= HALF_WINDOW; v++)
      for (int u = -HALF_WINDOW; u <= HALF_WINDOW; u++)
        cost += abs(clamped_pixel(left, x + u, y + v) - clamped_pixel(right, x + u - d, y + v));

    if (cost < best_cost) {
      best_cost = cost;
      best = d;
    }
  }
  disparity[y * left.width + x] = best;
}
