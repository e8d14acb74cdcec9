#include <climits>

struct Edge {
  int from, to, weight;
};

// One round of Bellman-Ford. `next` starts as a copy of `distance`.
__global__ void relax_edges(const Edge* edges, int edge_count, const int* distance, int* next, int* changed) {
  int e = blockIdx.x * blockDim.x + threadIdx.x;
  if (e >= edge_count) return;

  Edge edge = edges[e];
  if (distance[edge.from] == INT_MAX) return;

  int candidate = distance[edge.from] + edge.weight;
  if (candidate < distance[edge.to]) {
    atomicMin(&next[edge.to], candidate);
    *changed = 1;
  }
}
