#define THREADS 128

// The gradient of the scores, given the attention weights and their gradient. One block handles one row.
__global__ void softmax_backward(float* grad_scores, const float* grad_weights, const float* weights, int cols,
                                 float scale) {
  __shared__ float partial[THREADS];
  unsigned tid = threadIdx.x;
  size_t offset = (size_t)blockIdx.x * cols;

  float sum = 0.0f;
  for (int c = tid; c < cols; c += THREADS) {
    sum += grad_weights[offset + c] * weights[offset + c];
  }
  partial[tid] = sum;
  __syncthreads();

  for (unsigned step = THREADS / 2; step > 0; step >>= 1) {
    if (tid < step) partial[tid] += partial[tid + step];
    __syncthreads();
  }

  for (int c = tid; c < cols; c += THREADS) {
    grad_scores[offset + c] = scale * weights[offset + c] * (grad_weights[offset + c] - partial[0]);
  }
}
