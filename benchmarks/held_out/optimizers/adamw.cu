#include <cuda_fp16.h>

struct AdamConfig {
  float learning_rate, beta1, beta2, epsilon, weight_decay, loss_scale;
};

template <typename Grad>
__global__ void adamw(float* params, const Grad* grads, float* m, float* v, size_t n, AdamConfig config, int step) {
  const float correction1 = 1.0f - powf(config.beta1, step);
  const float correction2 = 1.0f - powf(config.beta2, step);

  const size_t stride = (size_t)blockDim.x * gridDim.x;
  for (size_t i = (size_t)blockIdx.x * blockDim.x + threadIdx.x; i < n; i += stride) {
    const float g = static_cast<float>(grads[i]) / config.loss_scale;
    m[i] = config.beta1 * m[i] + (1.0f - config.beta1) * g;
    v[i] = config.beta2 * v[i] + (1.0f - config.beta2) * g * g;

    const float direction = (m[i] / correction1) / (sqrtf(v[i] / correction2) + config.epsilon);
    params[i] -= config.learning_rate * (direction + config.weight_decay * params[i]);
  }
}
