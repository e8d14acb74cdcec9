// Hopper's asynchronous instructions: barriers in shared memory, TMA copies, and wgmma.
// Addresses in shared memory are 32-bit numbers.
#include <cuda.h>

#include <cstdint>

__device__ inline uint32_t rank_in_cluster() {
  uint32_t rank;
  asm("mov.u32 %0, %%cluster_ctarank;" : "=r"(rank));
  return rank;
}

__device__ inline void sync_cluster() { asm volatile("barrier.cluster.arrive; barrier.cluster.wait;" ::: "memory"); }

// Barrier 0 is that of __syncthreads.
__device__ inline void sync_warpgroup(int warpgroup) {
  asm volatile("bar.sync %0, 128;" ::"r"(warpgroup + 1) : "memory");
}

// Lets the copy engine see what this thread has written to shared memory.
__device__ inline void fence_for_tma() { asm volatile("fence.proxy.async.shared::cta;" ::: "memory"); }

struct Barrier {
  uint32_t address;

  __device__ void init(int arrivals) const {
    asm volatile("mbarrier.init.shared::cta.b64 [%0], %1;" ::"r"(address), "r"(arrivals) : "memory");
  }

  __device__ void arrive_expecting(int bytes) const {
    asm volatile("mbarrier.arrive.expect_tx.shared::cta.b64 _, [%0], %1;" ::"r"(address), "r"(bytes) : "memory");
  }

  // At the same barrier in that block of the cluster.
  __device__ void arrive_in(uint32_t rank) const {
    uint32_t remote;
    asm("mapa.shared::cluster.u32 %0, %1, %2;" : "=r"(remote) : "r"(address), "r"(rank));
    asm volatile("mbarrier.arrive.shared::cluster.b64 _, [%0];" ::"r"(remote) : "memory");
  }

  __device__ void wait(uint32_t parity) const {
    uint32_t done;
    do {
      asm volatile("{ .reg .pred p; mbarrier.try_wait.parity.shared::cta.b64 p, [%1], %2; selp.u32 %0, 1, 0, p; }"
                   : "=r"(done) : "r"(address), "r"(parity) : "memory");
    } while (!done);
  }
};

__device__ inline void load_tile(uint32_t target, const CUtensorMap& map, int row, int column, Barrier landed) {
  asm volatile("cp.async.bulk.tensor.2d.shared::cluster.global.mbarrier::complete_tx::bytes [%0], [%1, {%2, %3}], [%4];"
               ::"r"(target), "l"(&map), "r"(column), "r"(row), "r"(landed.address) : "memory");
}

// Into the same place, and onto the same barrier, in each block of the cluster that has a bit in `blocks`.
__device__ inline void multicast_tile(uint32_t target, const CUtensorMap& map, int row, int column, Barrier landed,
                                      uint16_t blocks) {
  asm volatile("cp.async.bulk.tensor.2d.shared::cluster.global.mbarrier::complete_tx::bytes.multicast::cluster"
               " [%0], [%1, {%2, %3}], [%4], %5;"
               ::"r"(target), "l"(&map), "r"(column), "r"(row), "r"(landed.address), "h"(blocks) : "memory");
}

__device__ inline void store_tile(const CUtensorMap& map, int row, int column, uint32_t source) {
  asm volatile("cp.async.bulk.tensor.2d.global.shared::cta.bulk_group [%0, {%1, %2}], [%3];"
               "cp.async.bulk.commit_group;"
               ::"l"(&map), "r"(column), "r"(row), "r"(source) : "memory");
}

// Until no more than so many of this thread's stores still read shared memory.
template <int Pending>
__device__ void wait_for_stores() {
  asm volatile("cp.async.bulk.wait_group.read %0;" ::"n"(Pending) : "memory");
}

// Of a tile whose rows take 128 bytes, with the 128-byte swizzle. Its groups of eight rows lie 1,024 bytes apart.
__device__ inline uint64_t matrix_descriptor(uint32_t address) {
  const uint64_t group_stride = 1024 / 16, swizzle_128 = 1;
  return (address & 0x3ffff) / 16 | group_stride << 32 | swizzle_128 << 62;
}

__device__ inline void begin_products() { asm volatile("wgmma.fence.sync.aligned;" ::: "memory"); }
__device__ inline void commit_products() { asm volatile("wgmma.commit_group.sync.aligned;" ::: "memory"); }

template <int Pending>
__device__ void wait_for_products() {
  asm volatile("wgmma.wait_group.sync.aligned %0;" ::"n"(Pending) : "memory");
}

// Keeps the compiler from reading sums that wgmma may still be writing.
__device__ inline void pin(float (&sums)[128]) {
#pragma unroll
  for (float& sum : sums) asm volatile("" : "+f"(sum)::"memory");
}

#define SUMS_4(i) "+f"(sums[i]), "+f"(sums[i + 1]), "+f"(sums[i + 2]), "+f"(sums[i + 3])
#define SUMS_16(i) SUMS_4(i), SUMS_4(i + 4), SUMS_4(i + 8), SUMS_4(i + 12)
#define SUMS_64(i) SUMS_16(i), SUMS_16(i + 16), SUMS_16(i + 32), SUMS_16(i + 48)

// A warpgroup's 64 x 256 sums gain, or become, the product of 64 x 16 of A and the transpose of 256 x 16 of B.
__device__ inline void multiply(float (&sums)[128], uint64_t a, uint64_t b, bool accumulates) {
  asm volatile(
      "{ .reg .pred p; setp.ne.b32 p, %130, 0;"
      "wgmma.mma_async.sync.aligned.m64n256k16.f32.bf16.bf16 {"
      "%0, %1, %2, %3, %4, %5, %6, %7, %8, %9, %10, %11, %12, %13, %14, %15, "
      "%16, %17, %18, %19, %20, %21, %22, %23, %24, %25, %26, %27, %28, %29, %30, %31, "
      "%32, %33, %34, %35, %36, %37, %38, %39, %40, %41, %42, %43, %44, %45, %46, %47, "
      "%48, %49, %50, %51, %52, %53, %54, %55, %56, %57, %58, %59, %60, %61, %62, %63, "
      "%64, %65, %66, %67, %68, %69, %70, %71, %72, %73, %74, %75, %76, %77, %78, %79, "
      "%80, %81, %82, %83, %84, %85, %86, %87, %88, %89, %90, %91, %92, %93, %94, %95, "
      "%96, %97, %98, %99, %100, %101, %102, %103, %104, %105, %106, %107, %108, %109, %110, %111, "
      "%112, %113, %114, %115, %116, %117, %118, %119, %120, %121, %122, %123, %124, %125, %126, %127"
      "}, %128, %129, p, 1, 1, 0, 0; }"
      : SUMS_64(0), SUMS_64(64)
      : "l"(a), "l"(b), "r"(int(accumulates)));
}
