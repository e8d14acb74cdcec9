// C = A * transpose(B) in bfloat16, for sm_90a. A is m x k, B is n x k and C is m x n, all row by row.
//
// A block stays on its SM, and takes tiles of C in turn. One thread loads A and B through a ring of stages, and two
// warpgroups multiply. The blocks of a cluster take tiles above each other, so each loads a share of B for all.
// TMA reads zeros outside a matrix and writes nothing there, so the sizes need not be multiples of the tiles'.
#include <cuda_bf16.h>

#include "hopper.cuh"

const int TILE_M = 128, TILE_N = 256, TILE_K = 64, STAGES = 4, CLUSTER = 2;
const int WARPGROUPS = 2, WARPGROUP_ROWS = TILE_M / WARPGROUPS, THREADS = 128 * (WARPGROUPS + 1);
const int ROW_BYTES = 2 * TILE_K;
const int A_BYTES = TILE_M * ROW_BYTES, B_BYTES = TILE_N * ROW_BYTES, STAGE_BYTES = A_BYTES + B_BYTES;
// Results leave in pieces of 64 x 64. A warpgroup fills one while the copy engine reads another.
const int PIECE_COLUMNS = 64, PIECE_BYTES = WARPGROUP_ROWS * ROW_BYTES, PIECES_HELD = 2;

// The block's shared memory: the stages, the pieces, then two barriers for each stage.
struct Shared {
  uint32_t start;

  __device__ uint32_t a(int stage) const { return start + stage * STAGE_BYTES; }
  __device__ uint32_t b(int stage) const { return a(stage) + A_BYTES; }
  __device__ uint32_t piece(int index) const { return a(STAGES) + index * PIECE_BYTES; }
  __device__ Barrier full(int stage) const { return {piece(WARPGROUPS * PIECES_HELD) + 8 * stage}; }
  __device__ Barrier empty(int stage) const { return full(STAGES + stage); }
};

// A place in the ring of stages.
struct Turn {
  int stage = 0;
  uint32_t parity = 0;

  __device__ void advance() {
    stage = (stage + 1) % STAGES;
    parity ^= stage == 0;
  }
};

// The tiles of C that this block takes.
struct Tiles {
  int down, count, index;

  __device__ Tiles(int m, int n)
      : down((m + CLUSTER * TILE_M - 1) / (CLUSTER * TILE_M)),
        count(down * ((n + TILE_N - 1) / TILE_N)),
        index(blockIdx.x / CLUSTER) {}

  __device__ bool remain() const { return index < count; }
  __device__ void advance() { index += gridDim.x / CLUSTER; }
  __device__ int row() const { return (index % down * CLUSTER + rank_in_cluster()) * TILE_M; }
  __device__ int column() const { return index / down * TILE_N; }
};

__device__ void load(Shared shared, const CUtensorMap& a, const CUtensorMap& b, Tiles tiles, int k) {
  const int share = rank_in_cluster() * (TILE_N / CLUSTER), all_blocks = (1 << CLUSTER) - 1;
  for (Turn turn; tiles.remain(); tiles.advance()) {
    const int row = tiles.row(), column = tiles.column();
    for (int depth = 0; depth < k; depth += TILE_K, turn.advance()) {
      const Barrier full = shared.full(turn.stage);
      shared.empty(turn.stage).wait(turn.parity ^ 1);  // which passes at once on the first lap
      full.arrive_expecting(STAGE_BYTES);
      load_tile(shared.a(turn.stage), a, row, depth, full);
      multicast_tile(shared.b(turn.stage) + share * ROW_BYTES, b, column + share, depth, full, all_blocks);
    }
  }
}

// Every block's loader writes into this block's stage, so every one is told that it is free.
__device__ void release(Shared shared, int stage) {
  const int thread = threadIdx.x % 128;
  if (thread < CLUSTER) shared.empty(stage).arrive_in(thread);
}

__device__ void store(Shared shared, const float (&sums)[128], const CUtensorMap& c, int row, int column) {
  const int warpgroup = threadIdx.x / 128, thread = threadIdx.x % 128, lane = thread % 32;
#pragma unroll
  for (int part = 0; part < TILE_N / PIECE_COLUMNS; part++) {
    const uint32_t piece = shared.piece(warpgroup * PIECES_HELD + part % PIECES_HELD);
    if (thread == 0) wait_for_stores<PIECES_HELD - 1>();
    sync_warpgroup(warpgroup);
    // Of each eight columns, a thread has two neighbours in one row, and the same two eight rows further down.
#pragma unroll
    for (int pair = 0; pair < PIECE_COLUMNS / 4; pair++) {
      const int own_row = thread / 32 * 16 + lane / 4 + pair % 2 * 8;
      const int swizzled = (pair / 2) ^ (own_row % 8);
      const float* two = sums + part * PIECE_COLUMNS / 2 + 2 * pair;
      void* target = __cvta_shared_to_generic(piece + own_row * ROW_BYTES + swizzled * 16 + lane % 4 * 4);
      *static_cast<__nv_bfloat162*>(target) = __floats2bfloat162_rn(two[0], two[1]);
    }
    fence_for_tma();
    sync_warpgroup(warpgroup);
    if (thread == 0) store_tile(c, row + warpgroup * WARPGROUP_ROWS, column + part * PIECE_COLUMNS, piece);
  }
}

__device__ void compute(Shared shared, const CUtensorMap& c, Tiles tiles, int k) {
  const int own_rows = threadIdx.x / 128 * WARPGROUP_ROWS * ROW_BYTES;
  float sums[128] = {};
  for (Turn turn; tiles.remain(); tiles.advance()) {
    int previous = 0;
    for (int depth = 0; depth < k; depth += TILE_K, turn.advance()) {
      shared.full(turn.stage).wait(turn.parity);
      begin_products();
#pragma unroll
      for (int byte = 0; byte < ROW_BYTES; byte += 32) {
        const uint64_t a = matrix_descriptor(shared.a(turn.stage) + own_rows + byte);
        multiply(sums, a, matrix_descriptor(shared.b(turn.stage) + byte), depth + byte > 0);
      }
      commit_products();
      wait_for_products<1>();  // this stage's go on, and keep the tensor cores busy
      if (depth > 0) release(shared, previous);
      previous = turn.stage;
    }
    wait_for_products<0>();
    pin(sums);
    release(shared, previous);
    store(shared, sums, c, tiles.row(), tiles.column());
  }
  wait_for_stores<0>();
}

__global__ __launch_bounds__(THREADS, 1) void matmul(const __grid_constant__ CUtensorMap a,
                                                     const __grid_constant__ CUtensorMap b,
                                                     const __grid_constant__ CUtensorMap c, int m, int n, int k) {
  extern __shared__ __align__(1024) char memory[];  // the swizzle repeats every 1,024 bytes
  const Shared shared{static_cast<uint32_t>(__cvta_generic_to_shared(memory))};
  if (threadIdx.x < STAGES) {
    shared.full(threadIdx.x).init(1);
    shared.empty(threadIdx.x).init(WARPGROUPS * CLUSTER);
    fence_for_tma();
  }
  sync_cluster();
  if (threadIdx.x < 128 * WARPGROUPS) {
    compute(shared, c, Tiles(m, n), k);
  } else if (threadIdx.x == 128 * WARPGROUPS) {
    load(shared, a, b, Tiles(m, n), k);
  }
  sync_cluster();  // another block may still arrive at this one's barriers
}
