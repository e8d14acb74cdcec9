// The worker's own kernels.
typedef unsigned long long u64;

__device__ u64 now_ns() {
  u64 time;
  asm volatile("mov.u64 %0, %%globaltimer;" : "=l"(time));
  return time;
}

// An undisturbed kernel sees gaps of microseconds, and another process's turn lasts up to about 2 ms.
const u64 PAUSE_NS = 100000;

struct Signals {
  u64 released, expired, spun_ns, paused_ns;
};

// Keeps the stream waiting until the host has queued a whole batch and releases it. It gives up after
// `limit_ns`: a full launch queue blocks the host, which would deadlock. Meanwhile it adds up the time
// for which it did not run.
extern "C" __global__ void hold(volatile Signals* signals, u64 limit_ns) {
  u64 start = now_ns(), last = start, paused = 0;
  while (!signals->released) {
    u64 time = now_ns();
    if (time - last > PAUSE_NS) paused += time - last;
    last = time;
    if (time - start > limit_ns) {
      signals->expired = 1;
      break;
    }
  }
  signals->spun_ns += last - start;
  signals->paused_ns += paused;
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
