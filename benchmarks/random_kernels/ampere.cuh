// Instructions that came with sm_80. For Turing, each is made of others that give the same result.

#if __CUDA_ARCH__ >= 800

__device__ inline float max_or_nan(float x, float y) { return REAL("max.NaN.f32", x, y); }

__device__ inline void copy_16_bytes(unsigned* to, const unsigned* from) {
  asm volatile("cp.async.cg.shared.global [%0], [%1], 16; cp.async.commit_group; cp.async.wait_group 0;"
               :: "r"(shared_address(to)), "l"(from) : "memory");
}
__device__ inline void copy_word_or_zero(unsigned* to, const unsigned* from, bool copies) {
  asm volatile("cp.async.ca.shared.global [%0], [%1], 4, %2; cp.async.wait_all;"
               :: "r"(shared_address(to)), "l"(from), "r"(copies ? 4 : 0) : "memory");
}

#else

__device__ inline float max_or_nan(float x, float y) { return x != x || y != y ? x + y : fmaxf(x, y); }

__device__ inline void copy_16_bytes(unsigned* to, const unsigned* from) { *(uint4*)to = *(const uint4*)from; }
__device__ inline void copy_word_or_zero(unsigned* to, const unsigned* from, bool copies) { *to = copies ? *from : 0; }

#define REDUCTION(name, combined)                                 \
  template <class T>                                              \
  __device__ inline T __reduce_##name##_sync(unsigned mask, T x) { \
    for (int distance = 16; distance; distance /= 2) {            \
      T y = __shfl_xor_sync(mask, x, distance);                   \
      x = combined;                                               \
    }                                                             \
    return x;                                                     \
  }
REDUCTION(add, x + y)
REDUCTION(min, min(x, y))
REDUCTION(max, max(x, y))
REDUCTION(and, x & y)
REDUCTION(or, x | y)
REDUCTION(xor, x ^ y)

__device__ inline __nv_bfloat16 fused(__nv_bfloat16 x, __nv_bfloat16 y, __nv_bfloat16 z) {
  // Rounded to odd, so that rounding it again gives what one rounding would.
  float below = __fmaf_rd(x, y, z), above = __fmaf_ru(x, y, z);
  return __float2bfloat16_rn(below == above ? fmaf(x, y, z) : __float_as_uint(below) & 1 ? below : above);
}
__device__ inline __nv_bfloat162 __hfma2(__nv_bfloat162 x, __nv_bfloat162 y, __nv_bfloat162 z) {
  return {fused(x.x, y.x, z.x), fused(x.y, y.y, z.y)};
}
__device__ inline __nv_bfloat162 __hfma2_relu(__nv_bfloat162 x, __nv_bfloat162 y, __nv_bfloat162 z) {
  __nv_bfloat162 sum = __hfma2(x, y, z);
  return {float(sum.x) <= 0 ? __nv_bfloat16(0.0f) : sum.x, float(sum.y) <= 0 ? __nv_bfloat16(0.0f) : sum.y};
}

#endif

// Matrix products, named by the factors' type and depth. `m` has the registers of A, then those of B.
#define FLOAT_SUMS "+f"(c[0]), "+f"(c[1]), "+f"(c[2]), "+f"(c[3])
#define MMA(name, operands, ...) asm volatile("mma.sync.aligned." name " " operands ";" : __VA_ARGS__)
#define OF_THREE "r"(m[0]), "r"(m[1]), "r"(m[2])
#define OF_SIX OF_THREE, "r"(m[3]), "r"(m[4]), "r"(m[5])
#define SHALLOW "{%0, %1, %2, %3}, {%4, %5}, {%6}, {%0, %1, %2, %3}"
#define DEEP "{%0, %1, %2, %3}, {%4, %5, %6, %7}, {%8, %9}, {%0, %1, %2, %3}"

__device__ inline void f16_by_8(float* c, const unsigned (&m)[3]) {
  MMA("m16n8k8.row.col.f32.f16.f16.f32", SHALLOW, FLOAT_SUMS : OF_THREE);
}

#if __CUDA_ARCH__ >= 800

__device__ inline void f16_by_16(float* c, const unsigned (&m)[6]) {
  MMA("m16n8k16.row.col.f32.f16.f16.f32", DEEP, FLOAT_SUMS : OF_SIX);
}
__device__ inline void f16_by_16(unsigned* c, const unsigned (&m)[6]) {
  MMA("m16n8k16.row.col.f16.f16.f16.f16", "{%0, %1}, {%2, %3, %4, %5}, {%6, %7}, {%0, %1}",
      "+r"(c[0]), "+r"(c[1]) : OF_SIX);
}
__device__ inline void bf16_by_16(float* c, const unsigned (&m)[6]) {
  MMA("m16n8k16.row.col.f32.bf16.bf16.f32", DEEP, FLOAT_SUMS : OF_SIX);
}
__device__ inline void tf32_by_8(float* c, const unsigned (&m)[6]) {
  MMA("m16n8k8.row.col.f32.tf32.tf32.f32", DEEP, FLOAT_SUMS : OF_SIX);
}
__device__ inline void tf32_by_4(float* c, const unsigned (&m)[3]) {
  MMA("m16n8k4.row.col.f32.tf32.tf32.f32", SHALLOW, FLOAT_SUMS : OF_THREE);
}

#else  // The factors are small whole numbers, which float16 holds exactly, and the order of their sum does not matter.

__device__ inline unsigned halves(unsigned low_float, unsigned high_float) {
  half2 pair = __floats2half2_rn(__uint_as_float(low_float), __uint_as_float(high_float));
  return reinterpret_cast<unsigned&>(pair);
}
__device__ inline void f16_by_8(unsigned* c, const unsigned (&m)[3]) {
  MMA("m16n8k8.row.col.f16.f16.f16.f16", "{%0, %1}, {%2, %3}, {%4}, {%0, %1}", "+r"(c[0]), "+r"(c[1]) : OF_THREE);
}
template <class Sum>
__device__ inline void f16_by_16(Sum* c, const unsigned (&m)[6]) {
  f16_by_8(c, {m[0], m[1], m[4]});
  f16_by_8(c, {m[2], m[3], m[5]});
}
__device__ inline void bf16_by_16(float* c, const unsigned (&m)[6]) {
  unsigned converted[6];
  for (int j = 0; j < 6; j++) converted[j] = halves(m[j] << 16, m[j] & 0xffff0000);
  f16_by_16(c, converted);
}
__device__ inline void tf32_by_8(float* c, const unsigned (&m)[6]) {
  f16_by_8(c, {halves(m[0], m[2]), halves(m[1], m[3]), halves(m[4], m[5])});
}
__device__ inline void tf32_by_4(float* c, const unsigned (&m)[3]) {
  f16_by_8(c, {halves(m[0], 0), halves(m[1], 0), halves(m[2], 0)});
}

#endif
