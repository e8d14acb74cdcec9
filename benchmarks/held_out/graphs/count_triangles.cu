__device__ unsigned count_common(const unsigned* a, unsigned a_size, const unsigned* b, unsigned b_size) {
  unsigned i = 0, j = 0, count = 0;
  while (i < a_size && j < b_size) {
    if (a[i] < b[j]) {
      i++;
    } else if (a[i] > b[j]) {
      j++;
    } else {
      count++;
      i++;
      j++;
    }
  }
  return count;
}

// Counts the triangles at each vertex of an undirected graph whose adjacency lists are sorted.
__global__ void count_triangles(const unsigned* __restrict__ offsets, const unsigned* __restrict__ neighbours,
                                unsigned* __restrict__ triangles, unsigned vertices) {
  unsigned u = blockIdx.x * blockDim.x + threadIdx.x;
  if (u >= vertices) return;

  unsigned count = 0;
  for (unsigned e = offsets[u]; e < offsets[u + 1]; e++) {
    unsigned v = neighbours[e];
    count += count_common(neighbours + offsets[u], offsets[u + 1] - offsets[u], neighbours + offsets[v],
                          offsets[v + 1] - offsets[v]);
  }
  triangles[u] = count / 2;
}
