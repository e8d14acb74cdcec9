// Graph algorithms.

// One PageRank iteration over incoming edges in CSR form. One thread for each node.
__global__ void pagerank(const int* offsets, const int* sources, const int* out_degree, const float* rank, float* next,
                         int nodes, float damping) {
  int node = blockIdx.x * blockDim.x + threadIdx.x;
  if (node < nodes) {
    float sum = 0.0f;
    for (int edge = offsets[node]; edge < offsets[node + 1]; edge++) {
      int source = sources[edge];
      sum += rank[source] / out_degree[source];
    }
    next[node] = (1.0f - damping) / nodes + damping * sum;
  }
}

// Adds the weighted features of each node's neighbours, in CSR form, into its output. One thread for each node.
__global__ void aggregate_neighbours(const long* offsets, const long* neighbours, const float* weights,
                                     const float* features, float* out, long nodes, long dim) {
  long node = (long)blockIdx.x * blockDim.x + threadIdx.x;
  if (node >= nodes) return;
  for (long edge = offsets[node]; edge < offsets[node + 1]; edge++) {
    long neighbour = neighbours[edge];
    float weight = weights[edge];
    for (long f = 0; f < dim; f++) out[node * dim + f] += weight * features[neighbour * dim + f];
  }
}

// One Bellman-Ford round over edges in ELL form, [slot][node], padded with -1. A grid-stride loop over the nodes.
__global__ void relax_distances(const int* __restrict__ sources, const float* __restrict__ lengths,
                                const float* __restrict__ distance, float* __restrict__ next, unsigned nodes,
                                unsigned slots) {
  for (unsigned node = blockIdx.x * blockDim.x + threadIdx.x; node < nodes; node += gridDim.x * blockDim.x) {
    float best = distance[node];
    for (unsigned slot = 0; slot < slots; slot++) {
      int source = sources[slot * nodes + node];
      if (source < 0) break;
      best = fminf(best, distance[source] + lengths[slot * nodes + node]);
    }
    next[node] = best;
  }
}

// One level of a breadth-first search. One thread for each node of the frontier.
__global__ void expand_frontier(const int* offsets, const int* neighbours, const int* frontier, int frontier_size,
                                int* depth, bool* reached, int level) {
  int i = blockIdx.x * blockDim.x + threadIdx.x;
  if (i >= frontier_size) return;
  int node = frontier[i];
  for (int edge = offsets[node]; edge < offsets[node + 1]; edge++) {
    int neighbour = neighbours[edge];
    // Only one thread wins each node, so the plain store does not race.
    if (atomicCAS(&depth[neighbour], -1, level + 1) == -1) reached[neighbour] = true;
  }
}

// Labels each node of a union-find forest with its root. One thread for each node.
__global__ void find_roots(const unsigned* parent, unsigned* labels, unsigned nodes) {
  unsigned node = blockIdx.x * blockDim.x + threadIdx.x;
  if (node < nodes) {
    unsigned root = node;
    while (parent[root] != root) root = parent[root];
    labels[node] = root;
  }
}
