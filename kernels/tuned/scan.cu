// Inclusive prefix sum in one pass, by decoupled look-back: each tile publishes its own total at once,
// then adds up earlier tiles' totals until it meets one that knows its whole prefix.
// One block for each whole tile. `status` (a word a tile) and `tickets` must start as zeros.
#include "warp.cuh"

constexpr int THREADS = 512, WARPS = THREADS / WARP, LOADS = 4;  // a tile is 4 * LOADS * THREADS values

// A status word has its state in the high half and a sum in the low one, so one store publishes both.
using Word = unsigned long long;
constexpr Word HAS_TOTAL = 1ull << 32, HAS_PREFIX = 2ull << 32;

__device__ inline int warp_scan(int value, int lane) {
#pragma unroll
  for (int distance = 1; distance < WARP; distance *= 2) {
    int earlier = __shfl_up_sync(ALL_LANES, value, distance);
    if (lane >= distance) value += earlier;
  }
  return value;
}

// Run by one warp. Returns the sum of all earlier tiles.
__device__ inline int look_back(volatile Word* status, int tile, int total, int lane) {
  if (lane == 0) status[tile] = HAS_TOTAL | unsigned(total);
  int prefix = 0;
  for (int other = tile - 1 - lane;; other -= WARP) {
    Word word = HAS_PREFIX;
    do {
      if (other >= 0) word = status[other];
    } while (__any_sync(ALL_LANES, word == 0));
    unsigned complete = __ballot_sync(ALL_LANES, word >= HAS_PREFIX);
    prefix += warp_sum(!complete || lane < __ffs(complete) ? int(word) : 0);
    if (complete) break;
  }
  if (lane == 0) status[tile] = HAS_PREFIX | unsigned(prefix + total);
  return prefix;
}

__global__ void __launch_bounds__(THREADS)
    scan(const int* __restrict__ x, int* __restrict__ y, Word* status, int* tickets) {
  __shared__ int tile, offsets[WARPS];
  int lane = threadIdx.x % WARP, warp = threadIdx.x / WARP;
  // Tiles go out in the order in which blocks start, so a block only waits for ones that are running.
  if (threadIdx.x == 0) tile = atomicAdd(tickets, 1);
  __syncthreads();
  size_t first = (size_t(tile) * WARPS + warp) * LOADS * WARP + lane;

  int4 values[LOADS];
#pragma unroll
  for (int i = 0; i < LOADS; i++) values[i] = reinterpret_cast<const int4*>(x)[first + i * WARP];
  int running = 0;
#pragma unroll
  for (int4& v : values) {
    v.y += v.x, v.z += v.y, v.w += v.z;
    int through = warp_scan(v.w, lane), before = running + through - v.w;
    v.x += before, v.y += before, v.z += before, v.w += before;
    running += __shfl_sync(ALL_LANES, through, WARP - 1);
  }
  if (lane == 0) offsets[warp] = running;
  __syncthreads();

  if (warp == 0) {
    int own = lane < WARPS ? offsets[lane] : 0, through = warp_scan(own, lane);
    int prefix = look_back(status, tile, __shfl_sync(ALL_LANES, through, WARP - 1), lane);
    if (lane < WARPS) offsets[lane] = prefix + through - own;
  }
  __syncthreads();
  int offset = offsets[warp];
#pragma unroll
  for (int i = 0; i < LOADS; i++) {
    int4 v = values[i];
    reinterpret_cast<int4*>(y)[first + i * WARP] = {v.x + offset, v.y + offset, v.z + offset, v.w + offset};
  }
}
