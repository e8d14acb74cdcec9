// Image processing. Images are row-major, and colour channels are interleaved.

// The mean of a square around each pixel, with clamped edges. One thread for each pixel.
__global__ void box_blur(const unsigned char* in, unsigned char* out, int height, int width, int radius) {
  int x = blockIdx.x * blockDim.x + threadIdx.x;
  int y = blockIdx.y * blockDim.y + threadIdx.y;
  if (x < width && y < height) {
    int sum = 0;
    for (int dy = -radius; dy <= radius; dy++) {
      for (int dx = -radius; dx <= radius; dx++) {
        int row = min(max(y + dy, 0), height - 1);
        int col = min(max(x + dx, 0), width - 1);
        sum += in[row * width + col];
      }
    }
    int side = 2 * radius + 1;
    out[y * width + x] = sum / (side * side);
  }
}

// The magnitude of the Sobel gradient. One thread for each interior pixel.
__global__ void sobel(const unsigned char* in, unsigned char* out, int height, int width) {
  int x = blockIdx.x * blockDim.x + threadIdx.x;
  int y = blockIdx.y * blockDim.y + threadIdx.y;
  if (x < 1 || y < 1 || x >= width - 1 || y >= height - 1) return;
  const unsigned char* above = in + (y - 1) * width + x;
  const unsigned char* level = above + width;
  const unsigned char* below = level + width;
  int gx = above[1] + 2 * level[1] + below[1] - above[-1] - 2 * level[-1] - below[-1];
  int gy = below[-1] + 2 * below[0] + below[1] - above[-1] - 2 * above[0] - above[1];
  out[y * width + x] = (unsigned char)fminf(sqrtf(gx * gx + gy * gy), 255.0f);
}

constexpr int BILATERAL_RADIUS = 3;

// Smooths an image but keeps its edges. One thread for each pixel.
__global__ void bilateral(const float* __restrict__ in, float* __restrict__ out, int height, int width,
                          float sigma_space, float sigma_range) {
  int x = blockIdx.x * blockDim.x + threadIdx.x;
  int y = blockIdx.y * blockDim.y + threadIdx.y;
  if (x >= width || y >= height) return;
  float centre = in[y * width + x];
  float sum = 0.0f, total_weight = 0.0f;
  for (int dy = -BILATERAL_RADIUS; dy <= BILATERAL_RADIUS; dy++) {
    for (int dx = -BILATERAL_RADIUS; dx <= BILATERAL_RADIUS; dx++) {
      int row = y + dy, col = x + dx;
      if (row < 0 || row >= height || col < 0 || col >= width) continue;
      float value = in[row * width + col];
      float space = (dx * dx + dy * dy) / (2.0f * sigma_space * sigma_space);
      float range = (value - centre) * (value - centre) / (2.0f * sigma_range * sigma_range);
      float weight = expf(-space - range);
      sum += weight * value;
      total_weight += weight;
    }
  }
  out[y * width + x] = sum / total_weight;
}

// The luma of an RGB image. One thread for each pixel.
__global__ void rgb_to_grey(const unsigned char* rgb, unsigned char* grey, size_t pixels) {
  size_t i = (size_t)blockIdx.x * blockDim.x + threadIdx.x;
  if (i < pixels) grey[i] = (unsigned char)(0.299f * rgb[3 * i] + 0.587f * rgb[3 * i + 1] + 0.114f * rgb[3 * i + 2]);
}

struct Extent {
  int height, width;
};

// Resizes an image by bilinear interpolation. One thread for each output pixel, looping over its channels.
__global__ void resize_bilinear(const float* in, float* out, Extent from, Extent to, int channels) {
  int x = blockIdx.x * blockDim.x + threadIdx.x;
  int y = blockIdx.y * blockDim.y + threadIdx.y;
  if (x >= to.width || y >= to.height) return;
  float source_x = fmaxf((x + 0.5f) * from.width / to.width - 0.5f, 0.0f);
  float source_y = fmaxf((y + 0.5f) * from.height / to.height - 0.5f, 0.0f);
  int x0 = (int)source_x, x1 = min(x0 + 1, from.width - 1);
  int y0 = (int)source_y, y1 = min(y0 + 1, from.height - 1);
  float fx = source_x - x0, fy = source_y - y0;
  const float* upper = in + y0 * from.width * channels;
  const float* lower = in + y1 * from.width * channels;
  for (int c = 0; c < channels; c++) {
    float top = (1 - fx) * upper[x0 * channels + c] + fx * upper[x1 * channels + c];
    float bottom = (1 - fx) * lower[x0 * channels + c] + fx * lower[x1 * channels + c];
    out[(y * to.width + x) * channels + c] = (1 - fy) * top + fy * bottom;
  }
}

// The running sum of each row, which is the first pass of an integral image. One thread for each row.
__global__ void row_running_sum(const float* in, float* out, int height, int width) {
  int y = blockIdx.x * blockDim.x + threadIdx.x;
  if (y >= height) return;
  const float* source = in + (size_t)y * width;
  const float* end = source + width;
  float* target = out + (size_t)y * width;
  float sum = 0.0f;
  while (source < end) {
    sum += *source++;
    *target++ = sum;
  }
}
