// A decode step as five launches a layer, with all that can be fused into them without waiting for another block.
#include "llama.cuh"

// The grid is HEADS * SPLITS.
__global__ void __launch_bounds__(THREADS)
    attention(const bf16* weights, const bf16* norms, const float2* rotation, bf16* cache, float* x, Activations* work,
              int position, int layer) {
  __shared__ Partial partials[WARPS];
  attend({weights, norms, rotation, cache, x, work, position}, partials, layer, blockIdx.x, [] {});
}

// A block to an even number of rows, and a thread to eight of every WIDTH columns.
template <Operation OPERATION, int ROWS>
__global__ void __launch_bounds__(THREADS)
    product(const bf16* weights, const bf16* norms, const float2* rotation, bf16* cache, float* x, Activations* work,
            int position, int layer) {
  constexpr int PARTS = OPERATION == DOWN ? QUARTERS : 1;
  __shared__ float squares[WARPS], warp_sums[ROWS][WARPS];
  Model model{weights, norms, rotation, cache, x, work, position};
  int lane = threadIdx.x % WARP, warp = threadIdx.x / WARP, row = blockIdx.x * ROWS + 2 * threadIdx.x;
  auto rows = reinterpret_cast<const uint4*>(model.row(layer, OPERATION, blockIdx.x * ROWS)) + threadIdx.x;
  Eight own[ROWS * PARTS];
#pragma unroll
  for (int i = 0; i < ROWS * PARTS; i++) own[i] = {__ldcs(rows + i * THREADS)};
  float2 turn = turn_of(model, OPERATION, row);

  float sums[ROWS] = {};
#pragma unroll
  for (int part = 0; part < PARTS; part++) {
    alignas(16) float vector[8];
    if (OPERATION == PROJECT) merge_partials<false>(vector, *work);
    else load_floats<false>(vector, (OPERATION == DOWN ? work->hidden : x) + part * WIDTH + threadIdx.x * 8);
    if (OPERATION == QKV || OPERATION == GATE_UP) {
      float share = apply_gains(vector, gains_of(model, layer, OPERATION));
      if (lane == 0) squares[warp] = share;
    }
#pragma unroll
    for (int i = 0; i < 8 * ROWS; i++) sums[i / 8] = fmaf(own[i / 8 * PARTS + part][i % 8], vector[i % 8], sums[i / 8]);
  }
#pragma unroll
  for (int i = 0; i < ROWS; i++) {
    sums[i] = warp_sum(sums[i]);
    if (lane == 0) warp_sums[i][warp] = sums[i];
  }
  __syncthreads();

  if (2 * threadIdx.x >= ROWS) return;
  float2 products{};
#pragma unroll
  for (int i = 0; i < WARPS; i++) {
    products.x += warp_sums[2 * threadIdx.x][i], products.y += warp_sums[2 * threadIdx.x + 1][i];
  }
  finish_rows(model, layer, OPERATION, row, products, squares, turn);
}
