// Layer normalisation. One thread for each row.
__global__ void layer_norm(const float* x, const float* weight, const float* bias, float* y, int rows, int cols,
                           float epsilon) {
  int row = blockIdx.x * blockDim.x + threadIdx.x;
  if (row >= rows) return;
  const float* in = x + (size_t)row * cols;
  float* out = y + (size_t)row * cols;
  float mean = 0;
  for (int j = 0; j < cols; j++) mean += in[j];
  mean /= cols;
  float variance = 0;
  for (int j = 0; j < cols; j++) variance += (in[j] - mean) * (in[j] - mean);
  float scale = rsqrtf(variance / cols + epsilon);
  for (int j = 0; j < cols; j++) out[j] = (in[j] - mean) * scale * weight[j] + bias[j];
}
