// Updates the rows of an embedding table that a batch used. Each row has one accumulator, and `ids` has no repeats.
__global__ void rowwise_adagrad(float* table, float* accumulator, const float* grad, const long long* ids, int count,
                                int dim, float learning_rate, float epsilon) {
  int i = blockIdx.x * blockDim.x + threadIdx.x;
  if (i < count) {
    long long row = ids[i];

    float squares = 0;
    for (int d = 0; d < dim; d++) squares += grad[i * dim + d] * grad[i * dim + d];
    accumulator[row] += squares / dim;

    float rate = learning_rate / (sqrtf(accumulator[row]) + epsilon);
    for (int d = 0; d < dim; d++) table[row * dim + d] -= rate * grad[i * dim + d];
  }
}
