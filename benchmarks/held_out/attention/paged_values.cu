#include <cuda_fp16.h>

// The weighted sum of values in one decoding step, with grouped heads and a paged cache.
// The cache has shape [pages, PAGE_SIZE, kv_heads, head_dim].
template <int PAGE_SIZE>
__global__ void paged_values(half* __restrict__ out, const float* __restrict__ weights, const half* __restrict__ cache,
                             const int* __restrict__ page_table, const int* __restrict__ lengths, int heads,
                             int kv_heads, int head_dim, int max_length, int max_pages) {
  const int head = blockIdx.x;
  const int sequence = blockIdx.y;
  const int d = threadIdx.x;
  if (d >= head_dim) return;

  const int kv_head = head / (heads / kv_heads);
  const int row = sequence * heads + head;

  float sum = 0.0f;
  for (int t = 0; t < lengths[sequence]; ++t) {
    const int page = page_table[sequence * max_pages + t / PAGE_SIZE];
    const size_t slot = (size_t)page * PAGE_SIZE + t % PAGE_SIZE;
    sum += weights[row * max_length + t] * __half2float(cache[(slot * kv_heads + kv_head) * head_dim + d]);
  }
  out[row * head_dim + d] = __float2half(sum);
}
