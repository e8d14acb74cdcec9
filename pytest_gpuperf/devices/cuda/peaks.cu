// Kernels that do nothing but one kind of work, as fast as the card can.
const int CHAINS = 8;

// Independent chains hide the latency. `never` is not known to the compiler, so the sums must be computed.
template <typename T>
__device__ void multiply_add(T* out, int steps, T never) {
  T sums[CHAINS], total = 0, factor = never / 4;
  for (int chain = 0; chain < CHAINS; chain++) sums[chain] = threadIdx.x + chain;
#pragma unroll 32
  for (int step = 0; step < steps; step++) {
#pragma unroll
    for (int chain = 0; chain < CHAINS; chain++) sums[chain] = fma(sums[chain], factor, T(0.5));
  }
  for (int chain = 0; chain < CHAINS; chain++) total += sums[chain];
  if (total == never) *out = total;
}

extern "C" __global__ void float32(float* out, int steps, float never) { multiply_add(out, steps, never); }

extern "C" __global__ void float64(double* out, int steps, float never) { multiply_add<double>(out, steps, never); }

// Each warp does a 16 x 8 x 16 product of float16 a chain and step. Before sm_80 that takes two instructions.
extern "C" __global__ void tensor(float* out, int steps, float never) {
  float sums[CHAINS][4] = {}, total = 0;
  unsigned a = 0x2c002c00u + threadIdx.x, b = 0x2c002c00u + blockIdx.x;
  for (int chain = 0; chain < CHAINS; chain++) sums[chain][0] = chain;
#pragma unroll 4
  for (int step = 0; step < steps; step++) {
#pragma unroll
    for (int chain = 0; chain < CHAINS; chain++) {
      float* d = sums[chain];
#if __CUDA_ARCH__ >= 800
      asm("mma.sync.aligned.m16n8k16.row.col.f32.f16.f16.f32 {%0,%1,%2,%3}, {%4,%4,%4,%4}, {%5,%5}, {%0,%1,%2,%3};"
          : "+f"(d[0]), "+f"(d[1]), "+f"(d[2]), "+f"(d[3]) : "r"(a), "r"(b));
#else
      for (int half = 0; half < 2; half++) {
        asm("mma.sync.aligned.m16n8k8.row.col.f32.f16.f16.f32 {%0,%1,%2,%3}, {%4,%4}, {%5}, {%0,%1,%2,%3};"
            : "+f"(d[0]), "+f"(d[1]), "+f"(d[2]), "+f"(d[3]) : "r"(a), "r"(b));
      }
#endif
    }
  }
  for (int chain = 0; chain < CHAINS; chain++) total += sums[chain][0] + sums[chain][1] + sums[chain][2] + sums[chain][3];
  if (total == never) *out = total;
}
