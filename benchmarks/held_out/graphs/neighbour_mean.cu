#include <cstdint>

// The aggregation of GraphSAGE. One block handles one node.
template <typename scalar_t>
__global__ void neighbour_mean(const int64_t* row_ptr, const int64_t* col, const scalar_t* features, scalar_t* out,
                               int64_t dim) {
  const int64_t node = blockIdx.x;
  const int64_t begin = row_ptr[node];
  const int64_t end = row_ptr[node + 1];

  for (int64_t f = threadIdx.x; f < dim; f += blockDim.x) {
    out[node * dim + f] = 0;
    for (int64_t e = begin; e < end; ++e) {
      out[node * dim + f] += features[col[e] * dim + f];
    }
    if (end > begin) out[node * dim + f] /= end - begin;
  }
}
