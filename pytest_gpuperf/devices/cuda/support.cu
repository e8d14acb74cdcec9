// The worker's own kernels.
typedef unsigned long long u64;

__device__ u64 now_ns() {
  u64 time;
  asm volatile("mov.u64 %0, %%globaltimer;" : "=l"(time));
  return time;
}

// Keeps the stream waiting until the host has queued a whole batch and sets flags[0]. It gives up
// after `limit_ns` and says so in flags[1]: a full launch queue blocks the host, which would deadlock.
extern "C" __global__ void hold(volatile int* flags, u64 limit_ns) {
  for (u64 start = now_ns(); !flags[0];) {
    if (now_ns() - start > limit_ns) {
      flags[1] = 1;
      return;
    }
  }
}

// The longest time for which this kernel did not run. The card gives processes turns, so a long gap
// means that another one had work.
extern "C" __global__ void longest_gap(u64* result, u64 duration_ns) {
  u64 start = now_ns(), last = start, longest = 0;
  while (last - start < duration_ns) {
    u64 time = now_ns();
    longest = max(longest, time - last);
    last = time;
  }
  *result = longest;
}

__device__ u64 mix(u64 value) {
  for (int round = 0; round < 2; round++) value = (value ^ value >> 32) * 0xd6e8feb86659fd93ull;
  return value ^ value >> 32;
}

// Adds a checksum of `size` bytes to *result, so that only unseen outputs need to go to the host.
extern "C" __global__ void checksum(const u64* words, u64 size, u64* result) {
  u64 sum = 0, whole = size / 8;
  for (u64 i = blockIdx.x * blockDim.x + threadIdx.x; i <= whole; i += gridDim.x * blockDim.x) {
    u64 word = 0;
    if (i < whole) {
      word = words[i];
    } else {
      for (int byte = 0; byte < size % 8; byte++) word = word << 8 | ((const unsigned char*)(words + i))[byte];
    }
    sum += mix(word ^ mix(i + 1));
  }
  for (int distance = 16; distance; distance /= 2) sum += __shfl_xor_sync(~0u, sum, distance);
  if (threadIdx.x % 32 == 0) atomicAdd(result, sum);
}
