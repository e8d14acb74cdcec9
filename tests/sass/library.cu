// Kernels as libraries and their users write them. Each reads 1,024 words and fills 256, with one block of 256.
#include <assert.h>
#include <cooperative_groups.h>
#include <cooperative_groups/memcpy_async.h>
#include <cooperative_groups/reduce.h>
#include <cooperative_groups/scan.h>
#include <cuda_bf16.h>
#include <mma.h>
#include <stdio.h>

#include <cub/block/block_histogram.cuh>
#include <cub/block/block_radix_sort.cuh>
#include <cub/block/block_reduce.cuh>
#include <cub/block/block_scan.cuh>
#include <cub/warp/warp_reduce.cuh>
#include <cuda/atomic>

namespace cg = cooperative_groups;
using namespace nvcuda;

#define KERNEL(name) extern "C" __global__ void name(const unsigned* x, unsigned* y)
#define T threadIdx.x

KERNEL(radix_sort) {
  using Sort = cub::BlockRadixSort<unsigned, 256, 4>;
  __shared__ Sort::TempStorage storage;
  unsigned keys[4] = {x[T], x[T + 256], x[T + 512], x[T + 768]};
  Sort(storage).Sort(keys);
  y[T] = keys[0] + 3 * keys[3];
}

KERNEL(block_scan) {
  using Scan = cub::BlockScan<unsigned long long, 256>;
  using Reduce = cub::BlockReduce<double, 256>;
  __shared__ Scan::TempStorage scanning;
  __shared__ Reduce::TempStorage reducing;
  unsigned long long sum = x[T];
  Scan(scanning).InclusiveSum(sum, sum);
  double total = Reduce(reducing).Sum(x[T] & 0xffff);
  y[T] = (sum >> 8) + (T ? 0 : unsigned(total));
}

KERNEL(segmented_sum) {
  using Reduce = cub::WarpReduce<unsigned>;
  __shared__ Reduce::TempStorage storage[8];
  bool is_head = T % 32 == 0 || x[T + 256] % 5 == 0;
  unsigned sum = Reduce(storage[T / 32]).HeadSegmentedSum(x[T], is_head);
  y[T] = is_head ? sum : 0;
}

KERNEL(tiles) {
  auto tile = cg::tiled_partition<8>(cg::this_thread_block());
  unsigned sum = cg::reduce(tile, x[T], cg::plus<unsigned>()) + cg::inclusive_scan(tile, x[T + 256]);
  auto alike = cg::labeled_partition(cg::tiled_partition<32>(cg::this_thread_block()), x[T] % 3);
  y[T] = sum + alike.shfl(x[T], 0) + alike.thread_rank();
}

KERNEL(async_copy) {
  __shared__ alignas(16) unsigned staged[1024];
  auto block = cg::this_thread_block();
  cg::memcpy_async(block, staged, x, sizeof staged);
  cg::wait(block);
  y[T] = staged[T * 37 % 1024];
}

KERNEL(partial_copy) {
  __shared__ alignas(16) unsigned staged[1024];
  unsigned target = __cvta_generic_to_shared(staged + 4 * T);
  asm volatile("cp.async.cg.shared.global [%0], [%1], 16, %2; cp.async.wait_all;" ::"r"(target), "l"(x + 4 * T), "r"(T % 17)
               : "memory");
  y[T] = staged[4 * T] + 3 * staged[4 * T + 1] + 5 * staged[4 * T + 2] + 7 * staged[4 * T + 3];
}

template <class Layout>
__device__ void product(const unsigned* x, unsigned* y) {
  __shared__ alignas(32) half a[256], b[256];
  __shared__ alignas(32) float c[256];
  a[T] = int(x[T] % 7) - 3, b[T] = int(x[T + 256] % 5) - 2;
  __syncthreads();
  if (T < 32) {
    wmma::fragment<wmma::matrix_a, 16, 16, 16, half, Layout> left;
    wmma::fragment<wmma::matrix_b, 16, 16, 16, half, Layout> right;
    wmma::fragment<wmma::accumulator, 16, 16, 16, float> sums;
    wmma::fill_fragment(sums, 1);
    wmma::load_matrix_sync(left, a, 16), wmma::load_matrix_sync(right, b, 16);
    wmma::mma_sync(sums, left, right, sums);
    wmma::store_matrix_sync(c, sums, 16, wmma::mem_col_major);
  }
  __syncthreads();
  y[T] = int(c[T]);
}
KERNEL(wmma_rows) { product<wmma::row_major>(x, y); }
KERNEL(wmma_columns) { product<wmma::col_major>(x, y); }

KERNEL(wmma_from_global) {
  __shared__ alignas(32) half c[256];
  if (T < 32) {
    wmma::fragment<wmma::matrix_a, 16, 16, 16, half, wmma::col_major> left;
    wmma::fragment<wmma::matrix_b, 16, 16, 16, half, wmma::col_major> right;
    wmma::fragment<wmma::accumulator, 16, 16, 16, half> sums;
    wmma::fill_fragment(sums, 0);
    wmma::load_matrix_sync(left, (const half*)x, 16), wmma::load_matrix_sync(right, (const half*)x + 256, 16);
    for (half& value : left.x) value = __half_as_ushort(value) % 4;
    for (half& value : right.x) value = __half_as_ushort(value) % 3;
    wmma::mma_sync(sums, left, right, sums);
    wmma::store_matrix_sync(c, sums, 16, wmma::mem_col_major);
  }
  __syncthreads();
  y[T] = int(c[T]);
}

// The last steps count on the warp running in lock step, with nothing but `volatile`.
KERNEL(unsynchronised_sum) {
  __shared__ volatile unsigned sums[256];
  sums[T] = x[T];
  for (int half = 128; half > 32; half /= 2) {
    __syncthreads();
    if (T < half) sums[T] += sums[T + half];
  }
  __syncthreads();
  if (T < 32) {
    for (int half = 32; half; half /= 2) sums[T] += sums[T + half];
  }
  __syncthreads();
  y[T] = sums[0];
}

KERNEL(spin_lock) {
  __shared__ int lock;
  __shared__ volatile unsigned total;
  if (!T) lock = total = 0;
  __syncthreads();
  while (atomicCAS(&lock, 0, 1)) {}
  __threadfence_block();
  total += x[T];
  __threadfence_block();
  atomicExch(&lock, 0);
  __syncthreads();
  y[T] = total;
}

// The first warp waits for the last.
KERNEL(acquire_release) {
  cuda::atomic_ref<unsigned, cuda::thread_scope_device> flag(y[0]);
  y[T] = 0;
  __syncthreads();
  if (T == 255) y[1] = x[5], flag.store(1, cuda::memory_order_release);
  if (T == 2) {
    while (!flag.load(cuda::memory_order_acquire)) __nanosleep(20);
    y[2] = y[1];
  }
}

KERNEL(narrow_atomics) {
  y[T] = 0;
  __syncthreads();
  atomicAdd((half*)y + T % 7, half(x[T] % 4));
  atomicAdd((half2*)y + 8 + T % 3, half2(x[T] % 4, 1));
  atomicAdd((__nv_bfloat162*)y + 16 + T % 16, __nv_bfloat162(x[T] % 4, 1));
  atomicMax((unsigned long long*)y + 20, (unsigned long long)x[T] * x[T + 1]);
  atomicAdd_block(y + 50, x[T]), atomicSub_system(y + 51, x[T]), atomicDec(y + 52, 9);
}

KERNEL(cache_hints) {
  __stcs(y + T, __ldcs(x + T) + __ldlu(x + T + 256) + __ldcg(x + T + 512) + __ldcv(x + T + 768) + __ldca(x + 3));
  asm volatile("prefetch.global.L2 [%0];" ::"l"(x + T));
}

KERNEL(eviction_hints) {
  unsigned a, b, c;
  asm volatile("ld.global.L1::evict_last.L2::128B.u32 %0, [%3]; ld.global.nc.L1::no_allocate.L2::256B.u32 %1, [%3 + 4];"
               "ld.global.L1::evict_unchanged.u32 %2, [%3 + 8];" : "=r"(a), "=r"(b), "=r"(c) : "l"(x + T));
  asm volatile("st.global.L1::no_allocate.u32 [%0], %1;" ::"l"(y + T), "r"(a + 3 * b + 5 * c));
}

// More than there are predicate registers, all needed in a loop.
KERNEL(many_predicates) {
  bool bits[20];
#pragma unroll
  for (int j = 0; j < 20; j++) bits[j] = x[T + 9 * j] > x[j];
  unsigned sum = 0;
#pragma unroll 1
  for (int round = x[0] % 3; round < 5; round++) {
#pragma unroll
    for (int j = 0; j < 20; j++) sum = bits[j] ? sum * 3 + x[T + j + round] : sum ^ j;
  }
  y[T] = sum;
}

// Products near both ends of the range, where the factor of two decides how they round.
KERNEL(scaled_products) {
  float a = __uint_as_float(x[T] & 0x80ffffff | (T % 2) * 0x7e000000), b = __uint_as_float(x[T + 256] >> 6 | 0x3e000000), c, d;
  b *= 1 << T % 5;
  asm("mul.ftz.f32 %0, %2, %3; mul.ftz.f32 %0, %0, 0f40800000; mul.f32 %1, %2, %4; mul.f32 %1, %1, 0f3e800000;"
      : "=&f"(c), "=&f"(d) : "f"(a), "f"(b), "f"(b + 3));
  unsigned e, f = x[T] & 0x8fff8fff;
  asm("fma.rn.ftz.f16x2 %0, %1, %2, %1;" : "=r"(e) : "r"(f), "r"(x[T + 512] & 0xbfffbfff));
  y[T] = (c == c ? __float_as_uint(c) : 0) + 3 * (d == d ? __float_as_uint(d) : 0) + e;
}

// Half the block hands values to the other half, and does not wait.
KERNEL(named_barrier) {
  __shared__ unsigned passed[128];
  if (T < 128) {
    passed[T] = x[T], y[T] = 0;
    asm volatile("bar.arrive 1, 256;" ::: "memory");
  } else {
    asm volatile("bar.sync 1, 256;" ::: "memory");
    y[T] = passed[255 - T];
  }
}

KERNEL(jump_table) {
  unsigned v = x[T];
  switch (v % 21) {
#define CASE(n)                                   \
  case n:                                         \
    if (x[n + T] & 1) v = v * n + x[n * 9 + T]; \
    break;
    CASE(0) CASE(1) CASE(2) CASE(3) CASE(4) CASE(5) CASE(6) CASE(7) CASE(8) CASE(9) CASE(10) CASE(11) CASE(12) CASE(13)
    CASE(14) CASE(15) CASE(16) CASE(17) CASE(18) CASE(19)
  }
  y[T] = v;
}

KERNEL(checks_and_prints) {
  assert(T < 256);
  if (x[T] == x[T + 1]) printf("%u repeats\n", x[T]);
  y[T] = x[T];
}

__device__ unsigned launches[2] = {5};
KERNEL(variables) {
  if (!T) launches[1] = launches[0] + 1;
  __syncthreads();
  y[T] = x[T] + launches[1];
}

KERNEL(exact_math) {
  float a = x[T] * 1e-7f + 1, b = x[T + 256] * 1e-9f + 1;
  double c = a;
  int exponent;
  float sum = fmodf(a, b) + remainderf(a, b) + frexpf(a, &exponent) + nextafterf(a, 0) + __frcp_rz(a) + __fsqrt_ru(b);
  sum += __fdiv_rd(a, b) + fdimf(a, b) + __frsqrt_rn(a) + lroundf(a);
  double more = fmod(c, 1.7) + __ddiv_ru(c, b) + __dsqrt_rd(c) + exp2(c / 99) + round(c);
  y[T] = __float_as_uint(sum) + exponent + __double2loint(more);
}

// This and the next give floats.
KERNEL(special_math) {
  float a = x[T] % 1000 * 0.003f + 0.2f;
  float sum = tanf(a / 4) + asinf(a / 4) + atan2f(a, 2) + sinhf(a) + acoshf(a + 1) + log1pf(a) + expm1f(a) + erfcf(a);
  sum += lgammaf(a) + tgammaf(a) + erfinvf(a / 4) + normcdff(a) + j0f(a) + sinpif(a) + __powf(a, 2) + __tanf(a / 4);
  double c = a;
  sum += pow(c, 1.3) + tanh(c) + atan(c) + cbrt(c) + lgamma(c) + cos(c * 1e9) + erf(c);
  y[T] = __float_as_uint(sum);
}

KERNEL(half_math) {
  half2 a = __floats2half2_rn(x[T] % 100 * 0.03f + 0.2f, 1.5f);
  half2 sum = h2exp(a) + h2log(a) + h2sqrt(a) + h2rcp(a) + h2floor(a) + a / h2rint(a + a + a);
  __nv_bfloat16 b = __ushort2bfloat16_rn(x[T] % 200);
  y[T] = __float_as_uint(__low2float(sum) + float(hsqrt(b) + hfloor(b)) + __bfloat162int_rz(b));
}

KERNEL(packed_integers) {
  unsigned a = x[T], b = x[T + 256], c = x[T + 512];
  y[T] = __vadd4(a, b) + __vmaxu4(a, c) + __vcmpgtu4(b, c);
  y[T] += __dp2a_lo(a, b, c) * __dp2a_hi(int(a), int(c), int(b));
  y[T] += __vimax3_s32(a, b, c) + __viaddmin_s32_relu(a, b, c) + __fns(a, 0, 2);
  y[T] += (unsigned __int128)a * b * c * a >> 70;
}
