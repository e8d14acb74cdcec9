// Attention as its formula reads: scores, their softmax, and the weighted sum of the values.
// Q, K, V and the output are [head][token][dim]; scores and weights are [head][query][key].
#include "softmax.cu"

// One thread for each pair of a query and a key.
__global__ void attention_scores(const float* q, const float* k, float* scores, int tokens, int dim) {
  int key = blockIdx.x * blockDim.x + threadIdx.x;
  int query = blockIdx.y * blockDim.y + threadIdx.y;
  int first = blockIdx.z * tokens;
  if (key >= tokens || query >= tokens) return;
  float dot = 0;
  for (int d = 0; d < dim; d++) dot += q[(first + query) * dim + d] * k[(first + key) * dim + d];
  scores[(size_t)(first + query) * tokens + key] = dot * rsqrtf(dim);
}

// One thread for each element of the output.
__global__ void attention_values(const float* weights, const float* v, float* out, int tokens, int dim) {
  int d = blockIdx.x * blockDim.x + threadIdx.x;
  int query = blockIdx.y * blockDim.y + threadIdx.y;
  int first = blockIdx.z * tokens;
  if (d >= dim || query >= tokens) return;
  const float* row = weights + (size_t)(first + query) * tokens;
  float sum = 0;
  for (int key = 0; key < tokens; key++) sum += row[key] * v[(first + key) * dim + d];
  out[(first + query) * dim + d] = sum;
}
