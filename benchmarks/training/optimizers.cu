// Optimizer steps. Each updates the parameters and its own state in place.

struct AdamSettings {
  float rate, beta1, beta2, eps;
  int step;
};

// Adam with bias correction. One thread for each parameter.
__global__ void adam(float* params, const float* grads, float* m, float* v, size_t n, AdamSettings s) {
  size_t i = (size_t)blockIdx.x * blockDim.x + threadIdx.x;
  if (i >= n) return;
  m[i] = s.beta1 * m[i] + (1.0f - s.beta1) * grads[i];
  v[i] = s.beta2 * v[i] + (1.0f - s.beta2) * grads[i] * grads[i];
  float m_hat = m[i] / (1.0f - powf(s.beta1, s.step));
  float v_hat = v[i] / (1.0f - powf(s.beta2, s.step));
  params[i] -= s.rate * m_hat / (sqrtf(v_hat) + s.eps);
}

// SGD with momentum and weight decay. A grid-stride loop over the parameters.
__global__ void sgd_momentum(float* __restrict__ params, const float* __restrict__ grads, float* __restrict__ velocity,
                             long n, float rate, float momentum, float decay) {
  long stride = (long)gridDim.x * blockDim.x;
  for (long i = (long)blockIdx.x * blockDim.x + threadIdx.x; i < n; i += stride) {
    velocity[i] = momentum * velocity[i] + grads[i] + decay * params[i];
    params[i] -= rate * velocity[i];
  }
}

// Adagrad with one accumulator for each row of an embedding table. One thread for each row.
__global__ void rowwise_adagrad(float* table, const float* grads, float* accumulators, int rows, int dim, float rate,
                                float eps) {
  int row = blockIdx.x * blockDim.x + threadIdx.x;
  if (row < rows) {
    float squares = 0.0f;
    for (int d = 0; d < dim; d++) squares += grads[row * dim + d] * grads[row * dim + d];
    accumulators[row] += squares / dim;
    float step = rate / (sqrtf(accumulators[row]) + eps);
    for (int d = 0; d < dim; d++) table[row * dim + d] -= step * grads[row * dim + d];
  }
}
