// Kernels that take their arguments as libraries pass them. All compute y = 2 * x, in a time proportional to STEPS.
#include <cuda.h>

#include <cstdint>

#ifndef STEPS
#define STEPS 2
#endif
// How many elements too far the kernels write.
#ifndef OVERRUN
#define OVERRUN 0
#endif

__device__ float scaled(float value, float factor) {
  float work = value;
#pragma unroll 1
  for (int step = 0; step < STEPS; step++) work = work * 0.5f + 0.25f;
  return work > 1e30f ? work : factor * value;
}

__device__ int thread_index() { return blockIdx.x * blockDim.x + threadIdx.x; }

template <class T>
struct Span {
  T* data;
  int64_t size;
};

struct Params {
  Span<const float> in;
  Span<float> out;
  float factor;
};

__global__ void by_struct(const Params p) {
  int i = thread_index();
  if (i < p.in.size) p.out.data[i + (i == p.out.size - 1) * OVERRUN] = scaled(p.in.data[i], p.factor);
}

__global__ void by_structs_in_memory(const Params* problems) {
  const Params& p = problems[blockIdx.x];
  if (threadIdx.x < p.in.size) p.out.data[threadIdx.x] = scaled(p.in.data[threadIdx.x], p.factor);
}

__global__ void by_table(const float* const* xs, float** ys) {
  ys[blockIdx.x][threadIdx.x + (threadIdx.x == blockDim.x - 1) * OVERRUN] = scaled(xs[blockIdx.x][threadIdx.x], 2);
}

__global__ void by_pointer(const float* x, float* y) { y[thread_index()] = scaled(x[thread_index()], 2); }

namespace settings {
__constant__ float factors[4];
}
static __device__ float bias;
__device__ float* target;

__global__ void by_symbols(const float* x) {
  int i = thread_index();
  target[i] = scaled(x[i], settings::factors[i % 4] + settings::factors[3] + bias);
}

__device__ void sync_cluster() {
  __cluster_barrier_arrive();
  __cluster_barrier_wait();
}

// Each block works on its neighbour's values, which it reads from that block's shared memory.
__global__ void by_cluster(const float* x, float* y) {
  __shared__ float own[256];
  own[threadIdx.x] = x[thread_index()];
  sync_cluster();
  float value = static_cast<float*>(__cluster_map_shared_rank(own, __clusterRelativeBlockRank() ^ 1))[threadIdx.x];
  sync_cluster();
  y[(blockIdx.x ^ 1) * blockDim.x + threadIdx.x] = scaled(value, 2);
}

// A block copies a tile of 8 x 32 from a matrix of 64 columns.
__device__ void scale_tile(const CUtensorMap* x, float* y) {
  __shared__ __align__(128) float tile[8][32];
  __shared__ uint64_t landed;
  uint32_t tile_at = __cvta_generic_to_shared(tile), landed_at = __cvta_generic_to_shared(&landed), done;
  int row = blockIdx.x / 2 * 8, column = blockIdx.x % 2 * 32;
  if (threadIdx.x == 0) {
    asm volatile("mbarrier.init.shared.b64 [%0], 1; fence.proxy.async.shared::cta;"
                 "mbarrier.arrive.expect_tx.shared.b64 _, [%0], 1024;"
                 "cp.async.bulk.tensor.2d.shared::cluster.global.mbarrier::complete_tx::bytes [%1], [%2, {%3, %4}], [%0];"
                 ::"r"(landed_at), "r"(tile_at), "l"(x), "r"(column), "r"(row) : "memory");
  }
  __syncthreads();
  do {
    asm volatile("{ .reg .pred p; mbarrier.try_wait.parity.shared.b64 p, [%1], 0; selp.u32 %0, 1, 0, p; }"
                 : "=r"(done) : "r"(landed_at) : "memory");
  } while (!done);
  int down = threadIdx.x / 32, across = threadIdx.x % 32;
  y[(row + down) * 64 + column + across] = scaled(tile[down][across], 2);
}

__global__ void by_tensor_map(const __grid_constant__ CUtensorMap x, float* y) { scale_tile(&x, y); }

struct TiledParams {
  CUtensorMap x;
  float* y;
};

__global__ void by_tensor_map_in_struct(const __grid_constant__ TiledParams p) { scale_tile(&p.x, p.y); }

__global__ void by_tensor_map_in_memory(const CUtensorMap* x, float* y) { scale_tile(x, y); }
