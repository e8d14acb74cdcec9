#include <cstdint>

__device__ float mix(float a, float b, float t) { return a + t * (b - a); }

// Images are NHWC. One thread computes one channel of one output pixel.
__global__ void resize_bilinear(const uint8_t* in, uint8_t* out, int batch, int in_h, int in_w, int out_h, int out_w,
                                int channels) {
  int total = batch * out_h * out_w * channels;
  for (int index = blockIdx.x * blockDim.x + threadIdx.x; index < total; index += blockDim.x * gridDim.x) {
    int c = index % channels;
    int x = (index / channels) % out_w;
    int y = (index / channels / out_w) % out_h;
    int n = index / channels / out_w / out_h;

    float src_x = fmaxf((x + 0.5f) * in_w / out_w - 0.5f, 0.0f);
    float src_y = fmaxf((y + 0.5f) * in_h / out_h - 0.5f, 0.0f);
    int x0 = (int)src_x, x1 = min(x0 + 1, in_w - 1);
    int y0 = (int)src_y, y1 = min(y0 + 1, in_h - 1);

    const uint8_t* image = in + n * in_h * in_w * channels;
    float top = mix(image[(y0 * in_w + x0) * channels + c], image[(y0 * in_w + x1) * channels + c], src_x - x0);
    float bottom = mix(image[(y1 * in_w + x0) * channels + c], image[(y1 * in_w + x1) * channels + c], src_x - x0);
    out[index] = (uint8_t)(mix(top, bottom, src_y - y0) + 0.5f);
  }
}
