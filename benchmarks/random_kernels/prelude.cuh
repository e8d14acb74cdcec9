// What every random kernel starts from. The inputs are tables of WORDS values of each type.
#include <cuda_bf16.h>
#include <cuda_fp16.h>

using u64 = unsigned long long;
using i64 = long long;
constexpr unsigned WORDS = 512, ALL = 0xffffffff;

__constant__ unsigned constant_table[8] = {3, 0x80000000, 59, 26, 0xffff, 58, 97, 0xdeadbeef};
__device__ unsigned device_table[8] = {2, 71, 0x7fffffff, 81, 82, 0x1234567, 5, 90};

// A NaN's sign and payload are not defined, so none gets into an integer.
__device__ inline unsigned bits(unsigned x) { return x; }
__device__ inline u64 bits(u64 x) { return x; }
__device__ inline unsigned bits(float x) { return x != x ? 1 : __float_as_uint(x); }
__device__ inline u64 bits(double x) { return x != x ? 1 : __double_as_longlong(x); }
template <class Pair>
__device__ inline unsigned pair_bits(Pair x, unsigned infinity) {
  unsigned word = reinterpret_cast<unsigned&>(x), low = word & 0xffff, high = word >> 16;
  return ((low & 0x7fff) > infinity ? 1 : low) | ((high & 0x7fff) > infinity ? 1 : high) << 16;
}
__device__ inline unsigned bits(half2 x) { return pair_bits(x, 0x7c00); }
__device__ inline unsigned bits(__nv_bfloat162 x) { return pair_bits(x, 0x7f80); }
__device__ inline unsigned mix(unsigned hash, unsigned x) { return hash * 0x9e3779b1 + x; }
__device__ inline unsigned mix(unsigned hash, u64 x) { return mix(mix(hash, unsigned(x)), unsigned(x >> 32)); }

// A PTX instruction on one to three words or floats.
#define ONE(name, type, kind, a) ({ type r; asm(name " %0, %1;" : "=" kind(r) : kind(type(a))); r; })
#define TWO(name, type, kind, a, b) \
  ({ type r; asm(name " %0, %1, %2;" : "=" kind(r) : kind(type(a)), kind(type(b))); r; })
#define THREE(name, type, kind, a, b, c) \
  ({ type r; asm(name " %0, %1, %2, %3;" : "=" kind(r) : kind(type(a)), kind(type(b)), kind(type(c))); r; })
#define FOURTH(a, b, c, d, ...) d
#define WORD(name, ...) FOURTH(__VA_ARGS__, THREE, TWO, ONE)(name, unsigned, "r", __VA_ARGS__)
#define REAL(name, ...) FOURTH(__VA_ARGS__, THREE, TWO, ONE)(name, float, "f", __VA_ARGS__)

__device__ inline unsigned lanes_around() {
  unsigned below, up_to, above;
  asm("mov.u32 %0, %%lanemask_lt; mov.u32 %1, %%lanemask_le; mov.u32 %2, %%lanemask_gt;"
      : "=r"(below), "=r"(up_to), "=r"(above));
  return below * 3 + up_to * 5 + above;
}

// Two small whole numbers, whose products sum exactly in any order.
__device__ inline unsigned small_halves(unsigned x) {
  half2 pair = __floats2half2_rn(int(x & 7) - 3, int(x >> 8 & 7) - 4);
  return reinterpret_cast<unsigned&>(pair);
}
__device__ inline unsigned small_bfloats(unsigned x) {
  __nv_bfloat162 pair = __floats2bfloat162_rn(int(x & 7) - 3, int(x >> 8 & 7) - 4);
  return reinterpret_cast<unsigned&>(pair);
}
__device__ inline unsigned small_float(unsigned x) { return __float_as_uint(int(x & 7) - 3); }
__device__ inline unsigned shared_address(const void* p) { return __cvta_generic_to_shared(p); }
