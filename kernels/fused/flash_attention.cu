// softmax(Q K^T / sqrt(128)) V for heads of size 128, with the scores never leaving the registers.
// A block takes 128 queries of one head, 32 to a warp, through the keys in tiles of 64.
// The arrays are [head][token][128], and the grid is (heads, tokens / 128).
// Needs sm_80 and 64 KB of dynamic shared memory. `tokens` must be a multiple of 128.
#include <cuda_bf16.h>
#include <cuda_fp16.h>

#include <type_traits>

constexpr int HEAD = 128, QUERIES = 128, KEYS = 64, THREADS = 128, ROW_BYTES = 2 * HEAD;
constexpr float SCALE = 0.08838834764831845f * 1.4426950408889634f;  // 1 / sqrt(HEAD), for powers of two

// A row is sixteen chunks of 16 bytes, permuted so that eight rows of one chunk share no bank.
__device__ inline unsigned chunk_offset(int row, int chunk) { return row * ROW_BYTES + (chunk ^ row % 8) * 16; }

// From an even chunk's place to that of the one `2 * pairs` further on.
__device__ inline unsigned further(unsigned address, int pairs) { return (address ^ pairs % 4 * 32) + pairs / 4 * 128; }

template <int ROWS, class T>
__device__ inline void start_copy(unsigned target, const T* source) {
  int row = threadIdx.x / 16, chunk = threadIdx.x % 16;
  target += chunk_offset(row, chunk), source += threadIdx.x * 8;
#pragma unroll
  for (int step = 0; step < ROWS; step += THREADS / 16) {
    asm volatile("cp.async.cg.shared.global [%0], [%1], 16;" ::"r"(target + step * ROW_BYTES),
                 "l"(source + step * HEAD));
  }
  asm volatile("cp.async.commit_group;");
}

__device__ inline void await_copies() {
  asm volatile("cp.async.wait_group 0;" ::: "memory");
  __syncthreads();
}

__device__ inline void load_matrices(unsigned (&parts)[4], unsigned address) {
  asm volatile("ldmatrix.sync.aligned.m8n8.x4.shared.b16 {%0, %1, %2, %3}, [%4];"
               : "=r"(parts[0]), "=r"(parts[1]), "=r"(parts[2]), "=r"(parts[3])
               : "r"(address));
}

__device__ inline void load_transposed(unsigned (&parts)[4], unsigned address) {
  asm volatile("ldmatrix.sync.aligned.m8n8.x4.trans.shared.b16 {%0, %1, %2, %3}, [%4];"
               : "=r"(parts[0]), "=r"(parts[1]), "=r"(parts[2]), "=r"(parts[3])
               : "r"(address));
}

template <class T>
__device__ inline void multiply_add(float (&sums)[4], const unsigned (&a)[4], unsigned b0, unsigned b1) {
#define MMA(TYPE)                                                                                                \
  asm("mma.sync.aligned.m16n8k16.row.col.f32." TYPE "." TYPE ".f32"                                              \
      " {%0, %1, %2, %3}, {%4, %5, %6, %7}, {%8, %9}, {%0, %1, %2, %3};"                                         \
      : "+f"(sums[0]), "+f"(sums[1]), "+f"(sums[2]), "+f"(sums[3])                                               \
      : "r"(a[0]), "r"(a[1]), "r"(a[2]), "r"(a[3]), "r"(b0), "r"(b1))
  if constexpr (std::is_same_v<T, half>) MMA("f16");
  else MMA("bf16");
#undef MMA
}

template <class T>
__device__ inline unsigned packed(float low, float high) {
  unsigned both;
  if constexpr (std::is_same_v<T, half>) asm("cvt.rn.f16x2.f32 %0, %1, %2;" : "=r"(both) : "f"(high), "f"(low));
  else asm("cvt.rn.bf16x2.f32 %0, %1, %2;" : "=r"(both) : "f"(high), "f"(low));
  return both;
}

__device__ inline float power_of_two(float exponent) {
  float power;
  asm("ex2.approx.ftz.f32 %0, %1;" : "=f"(power) : "f"(exponent));
  return power;
}

// Of each 16 x 8 tile, a thread holds two neighbouring columns of two rows, eight apart. Four threads share a row.
template <class T, bool CAUSAL>
__global__ void __launch_bounds__(THREADS, 2)
    flash_attention(const T* __restrict__ q, const T* __restrict__ k, const T* __restrict__ v, T* __restrict__ out,
                    int tokens) {
  extern __shared__ __align__(128) char tiles[];
  unsigned q_tile = __cvta_generic_to_shared(tiles), k_tile = q_tile + QUERIES * ROW_BYTES;
  unsigned v_tile = k_tile + KEYS * ROW_BYTES;
  // The last queries see the most keys, so they go first.
  int first = (gridDim.y - 1 - blockIdx.y) * QUERIES, end = CAUSAL ? first + QUERIES : tokens;
  int lane = threadIdx.x % 32, top = threadIdx.x / 32 * 32;
  size_t head = size_t(blockIdx.x) * tokens * HEAD;
  k += head, v += head;
  unsigned q_at = q_tile + chunk_offset(top + lane % 16, lane / 16);
  unsigned k_at = k_tile + chunk_offset(lane / 16 * 8 + lane % 8, lane / 8 % 2);
  unsigned v_at = v_tile + chunk_offset(lane % 16, lane / 16);
  start_copy<QUERIES>(q_tile, q + head + first * HEAD);
  start_copy<KEYS>(k_tile, k);

  float sums[2][HEAD / 8][4] = {}, totals[2][2] = {}, tops[2][2] = {{-INFINITY, -INFINITY}, {-INFINITY, -INFINITY}};
#pragma unroll 1
  for (int key = 0; key < end; key += KEYS) {
    await_copies();
    start_copy<KEYS>(v_tile, v + key * HEAD);
    float scores[2][KEYS / 8][4] = {};
#pragma unroll
    for (int depth = 0; depth < HEAD / 16; depth++) {
      unsigned qs[2][4], ks[4];
#pragma unroll
      for (int i = 0; i < 2; i++) load_matrices(qs[i], further(q_at, depth) + i * 16 * ROW_BYTES);
#pragma unroll
      for (int j = 0; j < KEYS / 8; j++) {
        if (j % 2 == 0) load_matrices(ks, further(k_at, depth) + j * 8 * ROW_BYTES);
#pragma unroll
        for (int i = 0; i < 2; i++) multiply_add<T>(scores[i][j], qs[i], ks[j % 2 * 2], ks[j % 2 * 2 + 1]);
      }
    }
    await_copies();
    if (key + KEYS < end) start_copy<KEYS>(k_tile, k + (key + KEYS) * HEAD);

    if (CAUSAL && key >= first) {
      int seen = first + top + lane / 4 - key - lane % 4 * 2;
#pragma unroll
      for (int n = 0; n < 2 * KEYS / 8 * 4; n++) {
        int i = n / 32, j = n / 4 % 8, e = n % 4;
        if (j * 8 + e % 2 > seen + i * 16 + e / 2 * 8) scores[i][j][e] = -INFINITY;
      }
    }
#pragma unroll
    for (int row = 0; row < 4; row++) {
      int i = row / 2, r = row % 2;
      float best = tops[i][r];
#pragma unroll
      for (int n = 0; n < KEYS / 4; n++) best = fmaxf(best, scores[i][n / 2][2 * r + n % 2]);
      best = fmaxf(best, __shfl_xor_sync(~0u, best, 1));
      best = fmaxf(best, __shfl_xor_sync(~0u, best, 2));
      float shrink = power_of_two((tops[i][r] - best) * SCALE);
      tops[i][r] = best, totals[i][r] *= shrink;
#pragma unroll
      for (int n = 0; n < HEAD / 4; n++) sums[i][n / 2][2 * r + n % 2] *= shrink;
#pragma unroll
      for (int n = 0; n < KEYS / 4; n++) {
        float& score = scores[i][n / 2][2 * r + n % 2];
        totals[i][r] += score = power_of_two(fmaf(score, SCALE, -best * SCALE));
      }
    }

#pragma unroll
    for (int depth = 0; depth < KEYS / 16; depth++) {
      unsigned weights[2][4], vs[4];
#pragma unroll
      for (int n = 0; n < 8; n++) {
        const float* pair = &scores[n / 4][2 * depth + n / 2 % 2][n % 2 * 2];
        weights[n / 4][n % 4] = packed<T>(pair[0], pair[1]);
      }
#pragma unroll
      for (int j = 0; j < HEAD / 8; j++) {
        if (j % 2 == 0) load_transposed(vs, further(v_at, j / 2) + depth * 16 * ROW_BYTES);
#pragma unroll
        for (int i = 0; i < 2; i++) multiply_add<T>(sums[i][j], weights[i], vs[j % 2 * 2], vs[j % 2 * 2 + 1]);
      }
    }
  }

#pragma unroll
  for (int row = 0; row < 4; row++) {
    int i = row / 2, r = row % 2;
    float total = totals[i][r] + __shfl_xor_sync(~0u, totals[i][r], 1);
    float factor = 1 / (total + __shfl_xor_sync(~0u, total, 2));
    unsigned* pairs = reinterpret_cast<unsigned*>(out + head + (first + top + row * 8 + lane / 4) * HEAD) + lane % 4;
#pragma unroll
    for (int j = 0; j < HEAD / 8; j++) {
      pairs[4 * j] = packed<T>(sums[i][j][2 * r] * factor, sums[i][j][2 * r + 1] * factor);
    }
  }
}
