#include <cuda_bf16.h>

// Rotates q, of shape [tokens, heads, head_dim], in place. One thread handles one pair of elements.
__global__ void rotary_embedding(__nv_bfloat16* q, const int* positions, size_t tokens, int heads, int head_dim,
                                 float base) {
  int half_dim = head_dim / 2;
  size_t index = (size_t)blockIdx.x * blockDim.x + threadIdx.x;
  if (index >= tokens * heads * half_dim) return;

  int pair = index % half_dim;
  size_t row = index / half_dim;
  size_t token = row / heads;

  float angle = positions[token] * powf(base, -2.0f * pair / head_dim);
  float cosine = cosf(angle);
  float sine = sinf(angle);

  __nv_bfloat16* head = q + row * head_dim;
  float first = __bfloat162float(head[pair]);
  float second = __bfloat162float(head[pair + half_dim]);
  head[pair] = __float2bfloat16(first * cosine - second * sine);
  head[pair + half_dim] = __float2bfloat16(second * cosine + first * sine);
}
