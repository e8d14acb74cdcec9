// A decode step as one persistent launch: each block interprets a list of instructions, and counters order them.
// What it gains is that weights depend on nothing, so their loads go on through every wait for another block.
#include <cuda/atomic>
#include <cuda/ptx>

#include "llama.cuh"

// Rows `first` to `first + count` of an operation's matrix. To attend, `first` is head * SPLITS + split.
struct Instruction {
  Operation operation;
  unsigned char layer;
  unsigned short first, count;
  unsigned short awaited, target, signalled;  // it starts once one counter has reached a target, and adds to another
};

constexpr int MOST_INSTRUCTIONS = 128;  // of one block
// Some seconds' worth. A list whose counters never arrive should end in an error, not hold the card.
constexpr int MOST_POLLS = 1 << 23;

// Weights move in tiles of WIDTH columns of two rows, through a ring of slots. Warps take a matrix's tiles in turn.
constexpr int CHUNKS = WIDTH / 8 / WARP, ROW_BYTES = WIDTH * sizeof(bf16);
constexpr int MOST_TILES = 128;  // of one instruction
constexpr int SLOTS = 24, LOADERS = 2;
// Enough tiles in flight to keep the memory busy. More would only queue, ahead of the loads that all blocks wait for.
constexpr int IN_FLIGHT = 4;
// A barrier tells only odd turns from even, so a warp must itself have seen a slot's last turn end.
static_assert(SLOTS % WARPS == 0 && SLOTS % LOADERS == 0 && IN_FLIGHT % LOADERS == 0);

__device__ inline int tiles_of(const Instruction& it) {
  return it.operation == ATTEND ? 0 : it.count / 2 * (it.operation == DOWN ? QUARTERS : 1);
}

struct alignas(128) Shared {
  uint4 slots[SLOTS][2][CHUNKS][WARP];
  union {
    float4 vector[QUARTERS][CHUNKS][2][WARP];  // in the order in which lanes read it
    Partial partials[WARPS];
  };
  uint64_t filled[SLOTS], emptied[SLOTS];
  float2 sums[MOST_TILES];
  float squares[WARPS];
};

__device__ inline void await_tile(uint64_t (&barriers)[SLOTS], unsigned tile) {
  while (!cuda::ptx::mbarrier_try_wait_parity(&barriers[tile % SLOTS], tile / SLOTS % 2)) {}
}

__device__ inline void open_slots(Shared& shared) {
  if (threadIdx.x < SLOTS) {
    cuda::ptx::mbarrier_init(&shared.filled[threadIdx.x], 1), cuda::ptx::mbarrier_init(&shared.emptied[threadIdx.x], 1);
    cuda::ptx::fence_proxy_async(cuda::ptx::space_shared);
  }
  __syncthreads();
}

// The job of one thread in each loading warp, as far ahead as there are free slots. They take tiles in turn: one alone
// could not issue copies as fast as the memory serves them. `first` numbers the instruction's first tile.
__device__ inline void load_weights(const Model& model, Shared& shared, const Instruction& it, unsigned first) {
  using namespace cuda::ptx;
  uint64_t read_once;  // so that weights do not push activations out of L2
  asm("createpolicy.fractional.L2::evict_first.b64 %0;" : "=l"(read_once));
  const bf16* rows = model.row(it.layer, it.operation, it.first);
  bool is_down = it.operation == DOWN;
  unsigned loader = threadIdx.x / WARP - WARPS, tiles = tiles_of(it);
  for (unsigned own = (loader + LOADERS - first % LOADERS) % LOADERS; own < tiles; own += LOADERS) {
    unsigned tile = first + own, slot = __cvta_generic_to_shared(shared.slots[tile % SLOTS]);
    const bf16* source = rows + (is_down ? own / QUARTERS * 2 * MLP + own % QUARTERS * WIDTH : own * 2 * WIDTH);
    uint64_t* filled = &shared.filled[tile % SLOTS];
    auto copy = [&](unsigned target, const bf16* from, int bytes) {
      asm volatile(
          "cp.async.bulk.shared::cluster.global.mbarrier::complete_tx::bytes.L2::cache_hint [%0], [%1], %2, [%3], %4;"
          ::"r"(target), "l"(from), "r"(bytes), "r"(unsigned(__cvta_generic_to_shared(filled))), "l"(read_once)
          : "memory");
    };
    if (tile >= SLOTS) await_tile(shared.emptied, tile - SLOTS);
    mbarrier_arrive_expect_tx(sem_relaxed, scope_cta, space_shared, filled, 2 * ROW_BYTES);
    if (tile >= IN_FLIGHT) await_tile(shared.filled, tile - IN_FLIGHT);
    copy(slot, source, is_down ? ROW_BYTES : 2 * ROW_BYTES);
    if (is_down) copy(slot + ROW_BYTES, source + MLP, ROW_BYTES);
  }
}

// A tile times the vector, of which each lane holds its share.
__device__ inline float2 multiply_tile(Shared& shared, unsigned tile, const float (&vector)[CHUNKS][8]) {
  await_tile(shared.filled, tile);
  float sums[2][2] = {};
#pragma unroll
  for (int n = 0; n < 2 * CHUNKS; n++) {
    int chunk = n / 2, row = n % 2;
    Eight weights{shared.slots[tile % SLOTS][row][chunk][threadIdx.x % WARP]};
#pragma unroll
    for (int i = 0; i < 8; i++) sums[row][i % 2] = fmaf(weights[i], vector[chunk][i], sums[row][i % 2]);
  }
  float2 both{warp_sum(sums[0][0] + sums[0][1]), warp_sum(sums[1][0] + sums[1][1])};
  if (threadIdx.x % WARP == 0) cuda::ptx::mbarrier_arrive(&shared.emptied[tile % SLOTS]);
  return both;
}

// Puts the vector that the matrix multiplies into shared memory.
template <class Await>
__device__ void stage_vector(const Model& model, Shared& shared, const Instruction& it, Await await) {
  int lane = threadIdx.x % WARP, warp = threadIdx.x / WARP;
  alignas(16) float values[QUARTERS][8];
  auto stage = [&](int quarter) {
#pragma unroll
    for (int i = 0; i < 2; i++) shared.vector[quarter][warp][i][lane] = reinterpret_cast<float4*>(values[quarter])[i];
  };
  if (it.operation == DOWN) {
    await();
#pragma unroll
    for (int quarter = 0; quarter < QUARTERS; quarter++) {
      load_floats<true>(values[quarter], model.work->hidden + quarter * WIDTH + threadIdx.x * 8);
    }
#pragma unroll
    for (int quarter = 0; quarter < QUARTERS; quarter++) stage(quarter);
  } else if (it.operation == PROJECT) {
    await();
    merge_partials<true>(values[0], *model.work);
    stage(0);
  } else {
    Eight gains = gains_of(model, it.layer, it.operation);
    await();
    load_floats<true>(values[0], model.x + threadIdx.x * 8);
    float squares = apply_gains(values[0], gains);
    stage(0);
    if (lane == 0) shared.squares[warp] = squares;
  }
  sync_workers();
}

template <class Await>
__device__ void multiply(const Model& model, Shared& shared, const Instruction& it, unsigned& tile, Await await) {
  int lane = threadIdx.x % WARP, warp = threadIdx.x / WARP, pair = threadIdx.x, row = it.first + 2 * pair;
  float2 turn = turn_of(model, it.operation, row);
  stage_vector(model, shared, it, await);
  alignas(16) float vector[CHUNKS][8];
  auto& staged = shared.vector[it.operation == DOWN ? warp % QUARTERS : 0];
#pragma unroll
  for (int i = 0; i < 2 * CHUNKS; i++) reinterpret_cast<float4*>(vector)[i] = staged[i / 2][i % 2][lane];
  for (int own = warp; own < tiles_of(it); own += WARPS) {
    float2 sums = multiply_tile(shared, tile + own, vector);
    if (lane == 0) shared.sums[own] = sums;
  }
  tile += tiles_of(it);
  sync_workers();

  if (2 * pair >= it.count) return;
  float2 products = shared.sums[it.operation == DOWN ? pair * QUARTERS : pair];
  for (int part = 1; it.operation == DOWN && part < QUARTERS; part++) {
    products.x += shared.sums[pair * QUARTERS + part].x, products.y += shared.sums[pair * QUARTERS + part].y;
  }
  finish_rows(model, it.layer, it.operation, row, products, shared.squares, turn);
}

// Block b interprets the instructions from starts[b] to starts[b + 1]. The launch must be cooperative, since blocks
// wait for each other, and the counters must start at 0.
__global__ void __launch_bounds__(THREADS + LOADERS * WARP, 1)
    megakernel(const bf16* weights, const bf16* norms, const float2* rotation, bf16* cache, float* x, Activations* work,
               int position, const Instruction* instructions, const int* starts, unsigned* counters) {
  using Counter = cuda::atomic_ref<unsigned, cuda::thread_scope_device>;
  extern __shared__ Shared shared[];
  __shared__ Instruction list[MOST_INSTRUCTIONS];
  int start = starts[blockIdx.x], length = starts[blockIdx.x + 1] - start;
  if (length > MOST_INSTRUCTIONS) __trap();
  if (threadIdx.x < length) list[threadIdx.x] = instructions[start + threadIdx.x];
  open_slots(*shared);

  Model model{weights, norms, rotation, cache, x, work, position};
  unsigned tile = 0;
  if (threadIdx.x >= THREADS) {
    for (int next = 0; threadIdx.x % WARP == 0 && next < length; tile += tiles_of(list[next++])) {
      load_weights(model, *shared, Instruction(list[next]), tile);
    }
    return;
  }
  for (int next = 0; next < length; next++) {
    Instruction it = list[next];
    auto await = [&] {
      Counter awaited(counters[it.awaited]);
      for (int polls = 0; threadIdx.x == 0 && awaited.load(cuda::memory_order_acquire) < it.target;) {
        if (++polls == MOST_POLLS) __trap();
      }
      sync_workers();
    };
    if (it.operation == ATTEND) attend(model, shared->partials, it.layer, it.first, await);
    else multiply(model, *shared, it, tile, await);
    sync_workers();
    if (threadIdx.x == 0) Counter(counters[it.signalled]).fetch_add(1, cuda::memory_order_release);
  }
}
