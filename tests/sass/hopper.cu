// Each of Hopper's instructions, in each form that lifts. `x` has 8,192 words, and a kernel fills 1,024 in `y`.
#include <cooperative_groups.h>
#include <cuda.h>
#include <cuda_bf16.h>
#include <cuda_fp8.h>

#include <cuda/barrier>
#include <cuda/pipeline>
#include <cuda/ptx>

namespace cg = cooperative_groups;
namespace ptx = cuda::ptx;

#define KERNEL(name, ...) extern "C" __global__ void name(const unsigned* x, unsigned* y, ##__VA_ARGS__)
#define T threadIdx.x
#define EACH(i, count) for (unsigned i = T; i < (count); i += blockDim.x)

__device__ unsigned in_shared(const void* pointer) { return __cvta_generic_to_shared(pointer); }
__device__ unsigned mixed(unsigned hash, unsigned word) { return (hash ^ hash >> 15) * 0x2c1b3c6d + word; }

__device__ void wait(uint64_t* barrier, unsigned parity) {
  while (!ptx::mbarrier_try_wait_parity(barrier, parity)) {
  }
}

__device__ void expect(uint64_t* barrier, unsigned bytes) {
  ptx::mbarrier_arrive_expect_tx(ptx::sem_release, ptx::scope_cta, ptx::space_shared, barrier, bytes);
}

__device__ void start(uint64_t* barrier, unsigned arrivals) {
  if (T == 0) ptx::mbarrier_init(barrier, arrivals);
  ptx::fence_proxy_async();
  __syncthreads();
}

__device__ bool is_elected() {
  unsigned elected;
  asm volatile("{ .reg .pred p; elect.sync _|p, 0xffffffff; selp.u32 %0, 1, 0, p; }" : "=r"(elected));
  return elected;
}

// Conversions. Every fourth value is any bits at all, and the others are near the range of 8-bit floats.

__device__ float any_float(unsigned bits) {
  const unsigned special[] = {0x7f800000, 0xff800000, 0x7fc00000, 0x80000000, 0x43e80000, 0x3a800000, 0x47700000, 1};
  if (T < 8) return __uint_as_float(special[T]);
  const unsigned near = (bits & 0x80000000) | (107 + bits % 38) << 23 | (bits >> 8 & (T % 2 ? 0x7fffff : 0x780000));
  return __uint_as_float(T % 4 ? near : bits);
}

#define PACKED(instruction, ...) \
  [&] { unsigned short h; asm(instruction : "=h"(h) : __VA_ARGS__); return unsigned(h); }()
#define WORD(instruction, ...) \
  [&] { unsigned r; asm(instruction : "=r"(r) : __VA_ARGS__); return r; }()

KERNEL(to_small_floats) {
  const float a = any_float(x[T]), b = any_float(x[T + 256]);
  y[T] = PACKED("cvt.rn.satfinite.e4m3x2.f32 %0, %1, %2;", "f"(a), "f"(b)) |
         PACKED("cvt.rn.satfinite.e5m2x2.f32 %0, %1, %2;", "f"(a), "f"(b)) << 16;
  y[T + 256] = PACKED("cvt.rn.satfinite.relu.e4m3x2.f32 %0, %1, %2;", "f"(a), "f"(b)) |
               PACKED("cvt.rn.satfinite.relu.e5m2x2.f32 %0, %1, %2;", "f"(a), "f"(b)) << 16;
  y[T + 512] = PACKED("cvt.rn.satfinite.e4m3x2.f16x2 %0, %1;", "r"(x[T]));
  y[T + 768] = PACKED("cvt.rn.satfinite.e5m2x2.f16x2 %0, %1;", "r"(x[T]));
}

KERNEL(from_small_floats) {
  const unsigned short all = T * 255 + 255, high = x[T] >> 16;
  y[T] = WORD("cvt.rn.f16x2.e4m3x2 %0, %1;", "h"(all));
  y[T + 256] = WORD("cvt.rn.f16x2.e5m2x2 %0, %1;", "h"(all));
  y[T + 512] = WORD("cvt.rn.relu.f16x2.e4m3x2 %0, %1;", "h"(high));
  y[T + 768] = WORD("cvt.rn.relu.f16x2.e5m2x2 %0, %1;", "h"(high));
}

KERNEL(limited_floats) {
  const float a = any_float(x[T]), b = any_float(x[T + 256]);
  y[T] = WORD("cvt.rn.satfinite.f16x2.f32 %0, %1, %2;", "f"(a), "f"(b));
  y[T + 256] = WORD("cvt.rn.relu.bf16x2.f32 %0, %1, %2;", "f"(a), "f"(b));
  y[T + 512] = WORD("cvt.rn.tf32.f32 %0, %1;", "f"(a));
  y[T + 768] = WORD("cvt.rz.tf32.f32 %0, %1;", "f"(b));
}

KERNEL(clamps_and_halves) {
  const float a = any_float(x[T]), b = any_float(x[T + 256]);
  y[T] = WORD("min.xorsign.abs.f32 %0, %1, %2;", "f"(a), "f"(T % 2 ? b : -2.f));
  y[T + 256] = WORD("max.NaN.xorsign.abs.f32 %0, %1, 0fC3E00000;", "f"(a));
  y[T + 512] = PACKED("cvt.bf16.f16 %0, %1;", "h"((unsigned short)x[T]));
  y[T + 768] = PACKED("cvt.f16.bf16 %0, %1;", "h"((unsigned short)(__float_as_uint(b) >> 16)));
}

KERNEL(vector_atomics) {
  unsigned* own = y + 4 * T;
  const float a = x[T] % 9, b = x[T] % 13;
  for (int i = 0; i < 4; i++) own[i] = 0x3c004000 + i;
  const float4 old = atomicAdd((float4*)own, {a, b, 3, 4});
  atomicAdd((float2*)own + 1, {old.y, old.w});
  asm volatile("red.global.add.noftz.v4.f16x2 [%0], {%1, %2, %1, %1};" ::"l"(own), "r"(0x3c003800), "r"(T) : "memory");
  asm volatile("red.global.add.noftz.v2.bf16x2 [%0], {%1, %2};" ::"l"(own), "r"(0x3f804000), "r"(T << 7) : "memory");
}

// A warp's matrices.

KERNEL(store_matrices) {
  __shared__ __align__(16) unsigned rows[8][384];
  const unsigned warp = T / 32, row = in_shared(rows[warp]) + (T * 5 + 3) % 32 * 16;
  EACH(i, 8 * 384) rows[0][i] = 0;
  __syncthreads();
  const unsigned a = x[T], b = x[T + 256], c = x[T + 512], d = x[T + 768];
#define STORE(form, words, at) \
  asm volatile("stmatrix.sync.aligned.m8n8." form ".shared.b16 [%0], " words ";" \
               ::"r"(row + at), "r"(a), "r"(b), "r"(c), "r"(d) : "memory")
  if (warp % 2) {
    STORE("x4", "{%1, %2, %3, %4}", 0);
    STORE("x2.trans", "{%1, %2}", 512);
    STORE("x1", "{%1}", 1024);
  } else {
    STORE("x4.trans", "{%1, %2, %3, %4}", 0);
    STORE("x2", "{%1, %2}", 512);
    STORE("x1.trans", "{%1}", 1024);
  }
  __syncthreads();
  EACH(i, 1024) y[i] = mixed(mixed(rows[0][i], rows[0][i + 1024]), rows[0][i + 2048]);
}

KERNEL(integer_products) {
  const unsigned* own = x + 16 * T;
  unsigned hashes[4] = {};
#define MULTIPLY(form, operands) { \
    unsigned c[4] = {own[6], own[7], 0x7fffc000, 0x80004000}; \
    asm("mma.sync.aligned." form ".s32 " operands ";" : "+r"(c[0]), "+r"(c[1]), "+r"(c[2]), "+r"(c[3]) \
        : "r"(own[0]), "r"(own[1]), "r"(own[2]), "r"(own[3]), "r"(own[4]), "r"(own[5])); \
    for (int i = 0; i < 4; i++) hashes[i] = mixed(hashes[i], c[i]); }
  MULTIPLY("m16n8k32.row.col.s32.s8.u8", "{%0, %1, %2, %3}, {%4, %5, %6, %7}, {%8, %9}, {%0, %1, %2, %3}")
  MULTIPLY("m16n8k32.row.col.satfinite.s32.u8.s8", "{%0, %1, %2, %3}, {%4, %5, %6, %7}, {%8, %9}, {%0, %1, %2, %3}")
  MULTIPLY("m16n8k16.row.col.s32.s8.s8", "{%0, %1, %2, %3}, {%4, %5}, {%8}, {%0, %1, %2, %3}")
  MULTIPLY("m8n8k16.row.col.s32.u8.u8", "{%0, %1}, {%4}, {%8}, {%0, %1}")
  for (int i = 0; i < 4; i++) y[4 * T + i] = hashes[i];
}

// The sums are inexact, so their order shows.
KERNEL(double_products) {
  double v[16];
  for (int i = 0; i < 16; i++) v[i] = int(x[16 * T + i]) * 1.1e-9;
  unsigned hashes[4] = {};
#undef MULTIPLY
#define MULTIPLY(shape, operands) { \
    double c[4] = {v[12], v[13], v[14], v[15]}; \
    asm("mma.sync.aligned." shape ".row.col.f64.f64.f64.f64 " operands ";" \
        : "+d"(c[0]), "+d"(c[1]), "+d"(c[2]), "+d"(c[3]) \
        : "d"(v[0]), "d"(v[1]), "d"(v[2]), "d"(v[3]), "d"(v[4]), "d"(v[5]), "d"(v[6]), "d"(v[7]), \
          "d"(v[8]), "d"(v[9]), "d"(v[10]), "d"(v[11])); \
    for (int i = 0; i < 4; i++) hashes[i] = mixed(mixed(hashes[i], __double2hiint(c[i])), __double2loint(c[i])); }
  MULTIPLY("m8n8k4", "{%0, %1}, {%4}, {%12}, {%0, %1}")
  MULTIPLY("m16n8k4", "{%0, %1, %2, %3}, {%4, %5}, {%12}, {%0, %1, %2, %3}")
  MULTIPLY("m16n8k8", "{%0, %1, %2, %3}, {%4, %5, %6, %7}, {%12, %13}, {%0, %1, %2, %3}")
  MULTIPLY("m16n8k16", "{%0, %1, %2, %3}, {%4, %5, %6, %7, %8, %9, %10, %11}, {%12, %13, %14, %15}, {%0, %1, %2, %3}")
  for (int i = 0; i < 4; i++) y[4 * T + i] = hashes[i];
}

// Electing, and barriers.

KERNEL(elect) {
  unsigned lane = 99, elected = 9;
  const unsigned members = x[T / 32] | 0x10000;
  if (members >> T % 32 & 1)
    asm volatile("{ .reg .pred p; elect.sync %0|p, %2; selp.u32 %1, 1, 0, p; }" : "=r"(lane), "=r"(elected) : "r"(members));
  __syncwarp();
  y[T] = lane, y[T + 256] = elected, y[T + 512] = is_elected(), y[T + 768] = 0;
}

KERNEL(numbered_barriers, int half) {
  __shared__ unsigned passed[256];
  const unsigned side = T / half;
  passed[T] = x[T];
  asm volatile("bar.sync %0, %1;" ::"r"(side + 1), "r"(half) : "memory");
  y[T] = passed[T ^ 127];
  unsigned count, all, any;
  asm volatile("{ .reg .pred p, q; setp.lt.s32 p, %3, 0; bar.red.popc.u32 %0, %4, 128, p;"
               "bar.red.and.pred q, %4, 128, p; selp.u32 %1, 1, 0, q; bar.red.or.pred q, %4, 128, p; selp.u32 %2, 1, 0, q; }"
               : "=r"(count), "=r"(all), "=r"(any) : "r"(side ? x[T] : ~0u), "r"(side + 1) : "memory");
  y[T + 256] = count, y[T + 512] = 2 * all + any;
  unsigned hash = 0;
  for (int turn = 0; turn < 3; turn++) {  // one side hands values to the other
    if (side) {
      passed[T] = x[T + 256 * turn];
      asm volatile("bar.arrive 3, 256; bar.sync 4, 256;" ::: "memory");
    } else {
      asm volatile("bar.sync 3, 256;" ::: "memory");
      hash = mixed(hash, passed[255 - T]);
      asm volatile("bar.arrive 4, 256;" ::: "memory");
    }
  }
  y[T + 768] = hash + __syncthreads_count(hash & 1);
}

// One thread tests the phase after each step.
KERNEL(mbarrier_counts) {
  __shared__ uint64_t barriers[256];
  const unsigned own = in_shared(barriers + T), count = x[T] % 5 + 3;
  unsigned seen = 0;
#define STEP(instruction, number) { \
    asm volatile("{ .reg .b64 state; mbarrier." instruction "; }" ::"r"(own), "r"(number) : "memory"); \
    seen = 2 * seen + ptx::mbarrier_test_wait_parity(barriers + T, 0); }
  STEP("init.shared.b64 [%0], %1", count)
  STEP("arrive.shared.b64 _, [%0], %1", count - 2)
  STEP("expect_tx.shared.b64 [%0], %1", 48)
  STEP("arrive.expect_tx.shared.b64 _, [%0], %1", 16)
  STEP("arrive_drop.shared.b64 _, [%0]", 0)
  STEP("complete_tx.shared.b64 [%0], %1", 32)
  STEP("complete_tx.shared.b64 [%0], %1", 32)
  STEP("arrive.shared::cluster.b64 _, [%0], %1", count - 2)
  const uint64_t state = ptx::mbarrier_arrive(barriers + T);
  seen = 2 * seen + ptx::mbarrier_try_wait(barriers + T, state, 100);
  seen = 2 * seen + ptx::mbarrier_test_wait(barriers + T, ptx::mbarrier_arrive(barriers + T));
  asm volatile("mbarrier.inval.shared.b64 [%0];" ::"r"(own) : "memory");
  for (int i = 0; i < 4; i++) y[4 * T + i] = seen;
}

// Copies.

KERNEL(copies_at_a_barrier) {
  __shared__ unsigned tile[1024];
#pragma nv_diag_suppress static_var_with_dynamic_init
  __shared__ cuda::barrier<cuda::thread_scope_block> barrier;
  __shared__ uint64_t counted;
  if (T == 0) init(&barrier, 256);
  start(&counted, 256);
  cuda::memcpy_async(cg::this_thread_block(), tile, x, cuda::aligned_size_t<4>(2048), barrier);
  asm volatile("cp.async.ca.shared.global [%0], [%1], 8; cp.async.mbarrier.arrive.noinc.shared.b64 [%2];"
               ::"r"(in_shared(tile + 512 + 2 * T)), "l"(x + 4 * T), "r"(in_shared(&counted)) : "memory");
  barrier.arrive_and_wait();
  y[T] = tile[511 - T], y[T + 256] = tile[255 - T];
  wait(&counted, 0);
  y[T + 512] = tile[1023 - T], y[T + 768] = tile[767 - T];
}

KERNEL(copies_in_a_pipeline) {
  __shared__ unsigned stages[2][256];
  __shared__ cuda::pipeline_shared_state<cuda::thread_scope_block, 2> state;
  auto block = cg::this_thread_block();
  auto pipeline = cuda::make_pipeline(block, &state);
  for (int turn = 0; turn <= 4; turn++) {
    if (turn < 4) {
      pipeline.producer_acquire();
      cuda::memcpy_async(block, stages[turn % 2], x + 256 * turn, 1024, pipeline);
      pipeline.producer_commit();
    }
    if (turn > 0) {
      pipeline.consumer_wait();
      y[256 * (turn - 1) + T] = stages[(turn - 1) % 2][255 - T];
      pipeline.consumer_release();
    }
  }
}

// First by one lane of each warp, then by several lanes, each with its own addresses.
KERNEL(bulk_copies) {
  __shared__ __align__(16) unsigned tile[1024], twin[1024];
  __shared__ uint64_t barrier;
  start(&barrier, 1);
  if (T == 0) expect(&barrier, 4096);
  const unsigned warp = __shfl_sync(~0, T / 32, 0);
  if (is_elected()) {
    uint64_t policy;
    asm("createpolicy.fractional.L2::evict_first.b64 %0, 1.0;" : "=l"(policy));
    asm volatile("cp.async.bulk.prefetch.L2.global [%0], 256;" ::"l"(x));
    asm volatile("cp.async.bulk.shared::cluster.global.mbarrier::complete_tx::bytes.L2::cache_hint [%0], [%1], 256, [%2], %3;"
                 ::"r"(in_shared(tile + 64 * warp)), "l"(x + 100 * warp), "r"(in_shared(&barrier)), "l"(policy) : "memory");
  }
  if (T % 8 == 3) ptx::cp_async_bulk(ptx::space_cluster, ptx::space_global, tile + 512 + T / 8 * 16, x + T / 8 * 36, 64, &barrier);
  wait(&barrier, 0);
  EACH(i, 1024) twin[i] = 3 * tile[1023 - i];
  ptx::fence_proxy_async();
  __syncthreads();
  if (T % 16 == 5) {
    ptx::cp_async_bulk(ptx::space_global, ptx::space_shared, y + T / 16 * 64, twin + (15 - T / 16) * 64, 256);
    ptx::cp_async_bulk_commit_group();
    ptx::cp_async_bulk_wait_group(ptx::n32_t<0>());
  }
}

// ptxas puts a vote in the branch's place, and the one lane that copies is not the first.
KERNEL(predicated_copy) {
  __shared__ __align__(16) unsigned tile[1024];
  __shared__ uint64_t barrier;
  start(&barrier, 1);
  const unsigned* source = x + x[T] % 64 * 4;
  if (T == 0) expect(&barrier, 4096);
  asm volatile("{ .reg .pred p; setp.ne.u32 p, %3, 0;"
               "@p cp.async.bulk.shared::cluster.global.mbarrier::complete_tx::bytes [%0], [%1], 4096, [%2]; }"
               ::"r"(in_shared(tile)), "l"(source), "r"(in_shared(&barrier)), "r"(int(T == 21)) : "memory");
  wait(&barrier, 0);
  EACH(i, 1024) y[i] = tile[i];
}

#define BY_AXES(copy) \
  if (axes == 1) { const int at[] = {a}; copy; } \
  if (axes == 2) { const int at[] = {b, a}; copy; } \
  if (axes == 3) { const int at[] = {c, b, a}; copy; } \
  if (axes == 4) { const int at[] = {d, c, b, a}; copy; } \
  if (axes == 5) { const int at[] = {e, d, c, b, a}; copy; }

// `y` gets all of shared memory around the tile.
KERNEL(load_tile, const __grid_constant__ CUtensorMap map, int bytes, int skipped, int axes, int a, int b, int c, int d, int e) {
  __shared__ __align__(1024) unsigned tile[1024];
  __shared__ uint64_t barrier;
  EACH(i, 1024) tile[i] = 7;
  start(&barrier, 1);
  if (T == 0) {
    asm volatile("prefetch.tensormap [%0];" ::"l"(&map));
    expect(&barrier, bytes);
    BY_AXES(ptx::cp_async_bulk_tensor(ptx::space_cluster, ptx::space_global, tile + skipped / 4, &map, at, &barrier))
  }
  wait(&barrier, 0);
  EACH(i, 1024) y[i] = tile[i];
}

KERNEL(store_tile, const CUtensorMap* map, int axes, int a, int b, int c, int d, int e) {
  __shared__ __align__(1024) unsigned tile[1024];
  EACH(i, 1024) tile[i] = x[i];
  ptx::fence_proxy_async();
  __syncthreads();
  if (T == 37) {
    BY_AXES(ptx::cp_async_bulk_tensor(ptx::space_global, ptx::space_shared, map, at, tile))
    ptx::cp_async_bulk_commit_group();
    ptx::cp_async_bulk_wait_group_read(ptx::n32_t<0>());
  }
}

// Grids and clusters.

KERNEL(dependent_launch) {
  cudaGridDependencySynchronize();
  EACH(i, 1024) y[i] = 3 * __ldg(x + i);
  cudaTriggerProgrammaticLaunchCompletion();
}

KERNEL(grid_sync) {
  const cg::grid_group grid = cg::this_grid();
  unsigned value = x[grid.thread_rank()];
  for (int turn = 0; turn < 3; turn++) {
    y[grid.thread_rank()] = value;
    grid.sync();
    value = mixed(value, y[(grid.thread_rank() * 37 + 500) % 1024]);
    grid.sync();
  }
  y[grid.thread_rank()] = value;
}

// For 24 blocks of 32 threads, in clusters of six.
KERNEL(cluster_places) {
  __shared__ unsigned own[32], sum;
  const cg::cluster_group cluster = cg::this_cluster();
  const unsigned block = cg::this_grid().block_rank(), rank = cluster.block_rank();
  __shared__ float float_sum;
  own[T] = x[32 * block + T], sum = 0, float_sum = 0;
  cluster.sync();
  unsigned hash = *cluster.map_shared_rank(own + 31 - T, (rank + 1) % cluster.num_blocks());
  atomicAdd(cluster.map_shared_rank(&sum, T % 6), own[T]);
  atomicAdd(cluster.map_shared_rank(&float_sum, T % 6), own[T] % 99);
  cluster.sync();
  hash = mixed(hash, float_sum);
  for (dim3 v : {cluster.block_index(), cluster.dim_blocks(), cg::this_grid().cluster_index(), cg::this_grid().dim_clusters()})
    hash = mixed(mixed(mixed(hash, v.x), v.y), v.z);
  y[32 * block + T] = mixed(mixed(hash, rank), sum);
  if (block < 8) y[768 + 32 * block + T] = 0;
}

#if __CUDA_ARCH__ < 1200  // which has no multicast
// For one cluster of four blocks of 64 threads. Each block sends to all, to two, and to the next.
KERNEL(cluster_copies, const __grid_constant__ CUtensorMap map) {
  __shared__ __align__(128) unsigned tile[256], own[32];
  __shared__ uint64_t barrier;
  const cg::cluster_group cluster = cg::this_cluster();
  const unsigned rank = cluster.block_rank(), next = (rank + 1) % 4;
  EACH(i, 256) tile[i] = 0, own[i % 32] = x[rank * 32 + i % 32] + 1;
  start(&barrier, 2);
  cluster.sync();
  if (T == 0) {
    uint64_t* next_barrier = cluster.map_shared_rank(&barrier, next);
    const int at[] = {0, int(2 * rank)};
    expect(&barrier, 4 * 128 + 2 * 128 + 128);
    ptx::cp_async_bulk_tensor(ptx::space_cluster, ptx::space_global, tile + 32 * rank, &map, at, &barrier, 15);
    ptx::cp_async_bulk(ptx::space_cluster, ptx::space_global, tile + 128 + rank / 2 * 32, x + 64 * rank, 128, &barrier,
                       rank % 2 ? 0b0011 : 0b1100);
    ptx::cp_async_bulk(ptx::space_cluster, ptx::space_shared, cluster.map_shared_rank(tile + 192, next), own, 128, next_barrier);
    ptx::mbarrier_arrive(ptx::sem_release, ptx::scope_cluster, ptx::space_cluster, next_barrier);
  }
  wait(&barrier, 0);
  EACH(i, 256) y[256 * rank + i] = tile[i];
  cluster.sync();
}
#endif

#ifdef __CUDA_ARCH_FEAT_SM90_ALL
// A warpgroup's products, of small whole numbers: their sums are exact, so every bit must agree.

template <typename Element>
__device__ unsigned small_numbers(unsigned bits) {
  Element elements[4 / sizeof(Element)];
  for (Element& element : elements) element = Element(float(int(bits % 7) - 3)), bits /= 7;
  memcpy(&bits, elements, 4);
  return bits;
}

template <>
__device__ unsigned small_numbers<char>(unsigned bits) {
  return bits;
}

// TF32 drops the low bits.
template <>
__device__ unsigned small_numbers<float>(unsigned bits) {
  return __float_as_uint(int(bits % 7) + 1) | bits >> 19;
}

#define SUMS_4(i) "+r"(sums[i]), "+r"(sums[i + 1]), "+r"(sums[i + 2]), "+r"(sums[i + 3])
#define SUMS_16(i) SUMS_4(i), SUMS_4(i + 4), SUMS_4(i + 8), SUMS_4(i + 12)
#define FOUR "{%0, %1, %2, %3}"
#define EIGHT "{%0, %1, %2, %3, %4, %5, %6, %7}"
#define FORTY \
  "{%0, %1, %2, %3, %4, %5, %6, %7, %8, %9, %10, %11, %12, %13, %14, %15, %16, %17, %18, %19, " \
  "%20, %21, %22, %23, %24, %25, %26, %27, %28, %29, %30, %31, %32, %33, %34, %35, %36, %37, %38, %39}"
#define IN_SHARED ", %40, %41, p"
#define IN_REGISTERS ", {%43, %44, %45, %46}, %41, p"

// `layout` is a descriptor whose address counts from the tiles' start. B starts 16 KB after A.
#define PRODUCT(name, A, B, Sum, count, instruction) \
  KERNEL(name, unsigned long long layout, int adds) { \
    __shared__ __align__(1024) unsigned tiles[8192]; \
    EACH(i, 8192) tiles[i] = i < 4096 ? small_numbers<A>(x[i]) : small_numbers<B>(x[i]); \
    unsigned sums[40], a[4]; \
    for (int i = 0; i < 40; i++) sums[i] = sizeof(Sum) == 1 ? 0x7fffc000 + i % 2 * 0x8000 : small_numbers<Sum>(x[40 * T + i] % 49); \
    for (int i = 0; i < 4; i++) a[i] = small_numbers<A>(x[4 * T + i]); \
    const uint64_t first = layout + (in_shared(tiles) & 0x3ffff) / 16; \
    ptx::fence_proxy_async(); \
    __syncthreads(); \
    asm volatile("{ .reg .pred p; setp.ne.s32 p, %42, 0; wgmma.fence.sync.aligned;" \
                 "wgmma.mma_async.sync.aligned." instruction ";" \
                 "wgmma.commit_group.sync.aligned; wgmma.wait_group.sync.aligned 0; }" \
                 : SUMS_16(0), SUMS_16(16), SUMS_4(32), SUMS_4(36) \
                 : "l"(first), "l"(first + 1024), "r"(adds), "r"(a[0]), "r"(a[1]), "r"(a[2]), "r"(a[3]) : "memory"); \
    unsigned hashes[8] = {}; \
    for (int i = 0; i < count; i++) hashes[i % 8] = mixed(hashes[i % 8], sums[i]); \
    for (int i = 0; i < 8; i++) y[8 * T + i] = hashes[i]; \
  }

PRODUCT(tiles, half, half, float, 8, "m64n16k16.f32.f16.f16 " EIGHT IN_SHARED ", 1, 1, 0, 0")
PRODUCT(transposed_tiles, nv_bfloat16, nv_bfloat16, float, 40, "m64n80k16.f32.bf16.bf16 " FORTY IN_SHARED ", 1, 1, 1, 1")
PRODUCT(half_sums, half, half, half, 4, "m64n16k16.f16.f16.f16 " FOUR IN_SHARED ", -1, 1, 1, 0")
PRODUCT(held_halves, half, half, float, 8, "m64n16k16.f32.f16.f16 " EIGHT IN_REGISTERS ", -1, -1, 1")
PRODUCT(tf32_tiles, float, float, float, 8, "m64n16k8.f32.tf32.tf32 " EIGHT IN_SHARED ", 1, -1")
PRODUCT(held_tf32, float, float, float, 8, "m64n16k8.f32.tf32.tf32 " EIGHT IN_REGISTERS ", 1, 1")
PRODUCT(small_float_tiles, __nv_fp8_e4m3, __nv_fp8_e5m2, float, 8, "m64n16k32.f32.e4m3.e5m2 " EIGHT IN_SHARED ", 1, 1")
PRODUCT(held_small_floats, __nv_fp8_e5m2, __nv_fp8_e4m3, half, 4, "m64n16k32.f16.e5m2.e4m3 " FOUR IN_REGISTERS ", -1, 1")
PRODUCT(integer_tiles, char, char, char, 8, "m64n16k32.satfinite.s32.s8.u8 " EIGHT IN_SHARED)
PRODUCT(held_integers, char, char, char, 8, "m64n16k32.s32.u8.s8 " EIGHT IN_REGISTERS)

// The kernel changes each field of a copy of `map`, as Triton's do, and loads a tile by it.
KERNEL(own_tensor_map, const CUtensorMap* map, CUtensorMap* changed) {
  __shared__ __align__(1024) unsigned tile[1024];
  __shared__ CUtensorMap draft;
  __shared__ uint64_t barrier;
  EACH(i, 1024) tile[i] = 7;
  EACH(i, 32) ((unsigned*)&draft)[i] = ((const unsigned*)map)[i];
  start(&barrier, 1);
  if (T == 0) {
    const auto shared = ptx::space_shared;
    ptx::tensormap_replace_global_address(shared, &draft, (uint64_t)(x + 64));
    ptx::tensormap_replace_global_dim(shared, &draft, ptx::n32_t<0>(), 40);
    ptx::tensormap_replace_global_dim(shared, &draft, ptx::n32_t<1>(), 30);
    ptx::tensormap_replace_global_stride(shared, &draft, ptx::n32_t<0>(), 112ull);
    ptx::tensormap_replace_box_dim(shared, &draft, ptx::n32_t<0>(), 32);
    ptx::tensormap_replace_box_dim(shared, &draft, ptx::n32_t<1>(), 16);
    ptx::tensormap_replace_elemtype(shared, &draft, ptx::n32_t<10>());
    ptx::tensormap_replace_swizzle_mode(shared, &draft, ptx::n32_t<2>());
    ptx::tensormap_replace_fill_mode(shared, &draft, ptx::n32_t<1>());
  }
  if (T < 32) {
    __syncwarp();
    ptx::tensormap_cp_fenceproxy(ptx::sem_release, ptx::scope_gpu, changed, &draft, ptx::n32_t<128>());
    ptx::fence_proxy_tensormap_generic(ptx::sem_acquire, ptx::scope_gpu, changed, ptx::n32_t<128>());
  }
  if (T == 0) {
    const int at[] = {16, 20};
    expect(&barrier, 1024);
    ptx::cp_async_bulk_tensor(ptx::space_cluster, ptx::space_global, tile, changed, at, &barrier);
  }
  wait(&barrier, 0);
  EACH(i, 1024) y[i] = tile[i];
}
#endif
