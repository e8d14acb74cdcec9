// The operations of one decode step of a Llama-style model, for one token, with the layer sizes of Llama 3.2 1B.
// Weights and the cache are bfloat16; activations and sums are float32. Needs sm_90.
#pragma once
#include <cuda_bf16.h>

#include "../tuned/warp.cuh"

using bf16 = __nv_bfloat16;

constexpr int WIDTH = 2048, MLP = 8192, HEAD = 64, HEADS = 32, GROUPS = 8, CONTEXT = 1024;
// A group's queries share one key and one value. Its rows of the projection are those of all these, in that order.
constexpr int GROUP_HEADS = HEADS / GROUPS, GROUP_ROWS = (GROUP_HEADS + 2) * HEAD;
constexpr int WARPS = 8, THREADS = WARPS * WARP;
// A block attends to one head's share of the cache, a position to a thread.
constexpr int SPLITS = CONTEXT / THREADS;
constexpr int QUARTERS = MLP / WIDTH;
constexpr float EPSILON = 1e-5f;

enum Operation : unsigned char { QKV, ATTEND, PROJECT, GATE_UP, DOWN };

// Attention over part of the cache, still to be scaled by the other parts' maxima.
struct Partial {
  float sums[HEAD], top, total, padding[2];
};

struct Activations {
  float queries[WIDTH], hidden[MLP];
  Partial partials[HEADS][SPLITS];
};

struct Model {
  const bf16* weights;     // for each layer, the matrices of QKV, PROJECT, GATE_UP (rows in turn) and DOWN
  const bf16* norms;       // [layer][2][WIDTH]
  const float2* rotation;  // [CONTEXT][HEAD / 2], cosine and sine
  bf16* cache;             // [layer][GROUPS][2][CONTEXT][HEAD], keys and values
  float* x;                // the residual stream
  Activations* work;
  int position;

  __device__ const bf16* row(int layer, Operation operation, int index) const {
    constexpr int BEFORE_PROJECT = GROUPS * GROUP_ROWS, BEFORE_GATE = BEFORE_PROJECT + WIDTH;
    constexpr int BEFORE_DOWN = BEFORE_GATE + 2 * MLP, LAYER = BEFORE_DOWN + MLP;  // in rows of WIDTH columns
    int before = operation == QKV ? 0 : operation == PROJECT ? BEFORE_PROJECT : BEFORE_GATE;
    int within = operation == DOWN ? BEFORE_DOWN + index * QUARTERS : before + index;
    return weights + size_t(layer * LAYER + within) * WIDTH;
  }

  __device__ bf16* cached(int layer, int group, int is_value) const {
    return cache + ((layer * GROUPS + group) * 2 + is_value) * CONTEXT * HEAD;
  }
};

// Eight bfloat16 values in four registers. As an array of that type, they would take eight.
struct Eight {
  uint4 bits;

  __device__ float operator[](int i) const {
    unsigned pair = i < 2 ? bits.x : i < 4 ? bits.y : i < 6 ? bits.z : bits.w;
    return __uint_as_float(i % 2 ? pair & 0xffff0000 : pair << 16);
  }
};

// Of the threads that compute. The megakernel has one more warp, which loads.
__device__ inline void sync_workers() { asm volatile("bar.sync 1, %0;" ::"n"(THREADS) : "memory"); }

// What another block of the same launch wrote must be read past the L1 cache.
template <bool IS_FRESH, class T>
__device__ T load(const void* source) {
  return IS_FRESH ? __ldcg(static_cast<const T*>(source)) : __ldg(static_cast<const T*>(source));
}

template <bool IS_FRESH>
__device__ void load_floats(float (&values)[8], const float* source) {
#pragma unroll
  for (int i = 0; i < 2; i++) reinterpret_cast<float4*>(values)[i] = load<IS_FRESH, float4>(source + 4 * i);
}

// `part` is head * SPLITS + split. It calls `await` when it has loaded all that does not depend on other blocks.
template <class Await>
__device__ void attend(const Model& model, Partial (&partials)[WARPS], int layer, int part, Await await) {
  constexpr int TURNS = 8;  // eight lanes share a position
  int head = part / SPLITS, split = part % SPLITS, lane = threadIdx.x % WARP, warp = threadIdx.x / WARP;
  int start = split * THREADS + warp * WARP + lane / 8, column = lane % 8 * 8;
  const bf16* key = model.cached(layer, head / GROUP_HEADS, 0) + start * HEAD + column;
  Eight keys[TURNS] = {}, values[TURNS] = {};
  auto fetch = [&](auto is_wanted) {
#pragma unroll
    for (int turn = 0; turn < TURNS; turn++) {
      if (!is_wanted(start + 4 * turn)) continue;
      keys[turn] = {load<true, uint4>(key + 4 * turn * HEAD)};
      values[turn] = {load<true, uint4>(key + (CONTEXT + 4 * turn) * HEAD)};
    }
  };
  fetch([&](int position) { return position < model.position; });
  await();
  alignas(16) float query[8];
  load_floats<true>(query, model.work->queries + head * HEAD + column);
  fetch([&](int position) { return position == model.position; });

  float scores[TURNS], top = -3e38f, total = 0, sums[8] = {};
#pragma unroll
  for (int turn = 0; turn < TURNS; turn++) {
    float score = 0;
#pragma unroll
    for (int i = 0; i < 8; i++) score = fmaf(query[i], keys[turn][i], score);
#pragma unroll
    for (int distance = 1; distance < 8; distance *= 2) score += __shfl_xor_sync(ALL_LANES, score, distance);
    scores[turn] = start + 4 * turn <= model.position ? score * rsqrtf(HEAD) : -INFINITY;
    top = fmaxf(top, scores[turn]);
  }
#pragma unroll
  for (int distance = 8; distance < WARP; distance *= 2) top = fmaxf(top, __shfl_xor_sync(ALL_LANES, top, distance));
#pragma unroll
  for (int turn = 0; turn < TURNS; turn++) {
    float weight = __expf(scores[turn] - top);
    total += weight;
#pragma unroll
    for (int i = 0; i < 8; i++) sums[i] = fmaf(weight, values[turn][i], sums[i]);
  }
#pragma unroll
  for (int distance = 8; distance < WARP; distance *= 2) {
    total += __shfl_xor_sync(ALL_LANES, total, distance);
#pragma unroll
    for (float& sum : sums) sum += __shfl_xor_sync(ALL_LANES, sum, distance);
  }
  if (lane < 8) {
    Partial& own = partials[warp];
#pragma unroll
    for (int i = 0; i < 8; i++) own.sums[column + i] = sums[i];
    if (lane == 0) own.top = top, own.total = total;
  }
  sync_workers();

  if (threadIdx.x >= HEAD) return;
  float sum = total = 0;
  for (const Partial& each : partials) top = fmaxf(top, each.top);
  for (const Partial& each : partials) {
    float shrink = __expf(each.top - top);
    sum = fmaf(shrink, each.sums[threadIdx.x], sum), total = fmaf(shrink, each.total, total);
  }
  Partial& result = model.work->partials[head][split];
  result.sums[threadIdx.x] = sum;
  if (threadIdx.x == 0) result.top = top, result.total = total;
}

// This thread's eight values of the attention's output.
template <bool IS_FRESH>
__device__ void merge_partials(float (&merged)[8], const Activations& work) {
  alignas(16) float sums[SPLITS][8];
  float2 scales[SPLITS];
  float top = -INFINITY, total = 0;
#pragma unroll
  for (int split = 0; split < SPLITS; split++) {
    const Partial& part = work.partials[threadIdx.x / 8][split];
    load_floats<IS_FRESH>(sums[split], part.sums + threadIdx.x % 8 * 8);
    scales[split] = load<IS_FRESH, float2>(&part.top);
    top = fmaxf(top, scales[split].x);
  }
#pragma unroll
  for (float2& scale : scales) scale.x = __expf(scale.x - top), total = fmaf(scale.x, scale.y, total);
#pragma unroll
  for (int i = 0; i < 8; i++) {
    merged[i] = 0;
#pragma unroll
    for (int split = 0; split < SPLITS; split++) merged[i] = fmaf(scales[split].x, sums[split][i], merged[i]);
    merged[i] = __fdividef(merged[i], total);
  }
}

// Turns this thread's eight values of the residual stream into what a matrix multiplies. The norm's divisor is left
// for the results, so this returns the warp's share of the sum of squares.
__device__ inline float apply_gains(float (&values)[8], Eight gains) {
  float squares = 0;
#pragma unroll
  for (int i = 0; i < 8; i++) squares = fmaf(values[i], values[i], squares), values[i] *= gains[i];
  return warp_sum(squares);
}

__device__ inline Eight gains_of(const Model& model, int layer, Operation operation) {
  return {load<false, uint4>(model.norms + (2 * layer + (operation == GATE_UP)) * WIDTH + threadIdx.x * 8)};
}

__device__ inline float2 turn_of(const Model& model, Operation operation, int row) {
  return operation == QKV ? model.rotation[model.position * (HEAD / 2) + row % HEAD / 2] : float2{};
}

// Given the products of an even row and the next: the residual, the activation, or the rotary embedding.
__device__ inline void finish_rows(const Model& model, int layer, Operation operation, int row, float2 products,
                                   const float (&squares)[WARPS], float2 turn) {
  if (operation == PROJECT || operation == DOWN) {
    atomicAdd(reinterpret_cast<float2*>(model.x + row), products);  // no other thread adds here, but this needs no load
    return;
  }
  float total = 0;
  for (float part : squares) total += part;
  float factor = rsqrtf(total / WIDTH + EPSILON), a = products.x * factor, b = products.y * factor;
  if (operation == GATE_UP) {
    model.work->hidden[row / 2] = __fdividef(a, 1 + __expf(-a)) * b;
    return;
  }
  int group = row / GROUP_ROWS, head = row % GROUP_ROWS / HEAD;
  float2 result = head > GROUP_HEADS ? float2{a, b} : float2{a * turn.x - b * turn.y, a * turn.y + b * turn.x};
  if (head < GROUP_HEADS) {
    reinterpret_cast<float2&>(model.work->queries[(group * GROUP_HEADS + head) * HEAD + row % HEAD]) = result;
  } else {
    bf16* entry = model.cached(layer, group, head - GROUP_HEADS) + model.position * HEAD;
    reinterpret_cast<__nv_bfloat162&>(entry[row % HEAD]) = __float22bfloat162_rn(result);
  }
}
