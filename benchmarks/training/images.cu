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

// Counts the pixels of each grey level into 256 bins. A grid-stride loop over the pixels.
__global__ void grey_histogram(const unsigned char* image, unsigned* bins, size_t count) {
  size_t stride = (size_t)gridDim.x * blockDim.x;
  for (size_t i = (size_t)blockIdx.x * blockDim.x + threadIdx.x; i < count; i += stride) atomicAdd(&bins[image[i]], 1u);
}

// The median of the 5 x 5 square around each pixel, by insertion sort. The square is cut off at the edges.
__global__ void median_filter(const unsigned short* in, unsigned short* out, int height, int width) {
  int x = blockIdx.x * blockDim.x + threadIdx.x;
  int y = blockIdx.y * blockDim.y + threadIdx.y;
  if (x >= width || y >= height) return;
  unsigned short sorted[25];
  int count = 0;
  for (int row = max(y - 2, 0); row <= min(y + 2, height - 1); row++) {
    for (int col = max(x - 2, 0); col <= min(x + 2, width - 1); col++) {
      unsigned short value = in[row * width + col];
      int k = count++;
      while (k > 0 && sorted[k - 1] > value) {
        sorted[k] = sorted[k - 1];
        k--;
      }
      sorted[k] = value;
    }
  }
  out[y * width + x] = sorted[count / 2];
}

// Samples the image where a flow field points, and gives zero outside it. One thread for each pixel.
__global__ void warp_by_flow(const float* __restrict__ in, const float2* __restrict__ flow, float* __restrict__ out,
                             int height, int width) {
  int index = blockIdx.x * blockDim.x + threadIdx.x;
  if (index >= height * width) return;
  float x = index % width + flow[index].x;
  float y = index / width + flow[index].y;
  if (x < 0.0f || y < 0.0f || x >= width - 1 || y >= height - 1) {
    out[index] = 0.0f;
    return;
  }
  int col = (int)x, row = (int)y;
  float fx = x - col, fy = y - row;
  float top = (1.0f - fx) * in[row * width + col] + fx * in[row * width + col + 1];
  float bottom = (1.0f - fx) * in[(row + 1) * width + col] + fx * in[(row + 1) * width + col + 1];
  out[index] = (1.0f - fy) * top + fy * bottom;
}

// The iterations that each point takes to escape. One thread for each pixel.
__global__ void mandelbrot(int* iterations, int height, int width, double left, double top, double step, int limit) {
  int px = blockIdx.x * blockDim.x + threadIdx.x;
  int py = blockIdx.y * blockDim.y + threadIdx.y;
  if (px < width && py < height) {
    double cx = left + px * step, cy = top - py * step;
    double x = 0.0, y = 0.0;
    int count = 0;
    while (count < limit && x * x + y * y <= 4.0) {
      double next = x * x - y * y + cx;
      y = 2.0 * x * y + cy;
      x = next;
      count++;
    }
    iterations[py * width + px] = count;
  }
}

// Composites a cube of densities front to back, along rays that fan out from its near face. One thread for each ray.
__global__ void march_volume(const unsigned char* __restrict__ volume, float* __restrict__ image, int side, int height,
                             int width, float absorption) {
  int px = blockIdx.x * blockDim.x + threadIdx.x;
  int py = blockIdx.y * blockDim.y + threadIdx.y;
  if (px >= width || py >= height) return;
  float u = (px + 0.5f) / width - 0.5f, v = (py + 0.5f) / height - 0.5f;
  float dz = rsqrtf(0.25f * (u * u + v * v) + 1.0f), dx = 0.5f * u * dz, dy = 0.5f * v * dz;
  float x = side * (0.5f + 0.7f * u), y = side * (0.5f + 0.7f * v), z = 0.0f;
  float light = 0.0f, transmittance = 1.0f;
  while (x >= 0.0f && x < side && y >= 0.0f && y < side && z < side) {
    float density = volume[((int)z * side + (int)y) * side + (int)x] * (1.0f / 255.0f);
    float opacity = 1.0f - expf(-absorption * density);
    light += transmittance * opacity * density;
    transmittance *= 1.0f - opacity;
    if (transmittance < 0.01f) break;
    x += dx;
    y += dy;
    z += dz;
  }
  image[py * width + px] = light;
}
