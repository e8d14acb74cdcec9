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

// Keeps the stream waiting until the host has queued a whole batch and releases this hold's number. It gives up after
// `limit_ns`: a full launch queue blocks the host, which would deadlock. Meanwhile it adds up the time
// for which it did not run.
extern "C" __global__ void hold(volatile Signals* signals, u64 number, u64 limit_ns) {
  u64 start = now_ns(), last = start, paused = 0;
  while (signals->released < number) {
    u64 time = now_ns();
    if (time - last > PAUSE_NS) paused += time - last;
    last = time;
    if (time - start > limit_ns) {
      signals->expired = number;
      break;
    }
  }
  signals->spun_ns += last - start;
  signals->paused_ns += paused;
}

__device__ u64 thread_index() { return blockIdx.x * blockDim.x + threadIdx.x; }
__device__ u64 thread_count() { return gridDim.x * blockDim.x; }

// Fills the L2 cache with clean lines of no use to anyone. Lines that a kernel loaded as evict_last give way only to
// others of their kind. So these are loaded as such, and then made ordinary.
extern "C" __global__ void flush(const uint4* data, u64 count, unsigned* unused) {
  unsigned sum = 0;
#pragma unroll 4
  for (u64 i = thread_index(); i < count; i += thread_count()) {
    uint4 value;
#if __CUDA_ARCH__ >= 800
    asm("{ .reg .b64 policy; createpolicy.fractional.L2::evict_last.b64 policy, 1.0;"
        "  ld.global.L2::cache_hint.v4.u32 {%0, %1, %2, %3}, [%4], policy; }"
        : "=r"(value.x), "=r"(value.y), "=r"(value.z), "=r"(value.w)
        : "l"(data + i));
#else
    value = data[i];
#endif
    sum += value.x ^ value.y ^ value.z ^ value.w;
  }
  if (sum == 1) *unused = sum;  // so that the loads are made, and have ended
#if __CUDA_ARCH__ >= 800
  if (threadIdx.x % (128 / sizeof(uint4))) return;
  for (u64 i = thread_index(); i < count; i += thread_count()) {
    asm volatile("applypriority.global.L2::evict_normal [%0], 128;" ::"l"(data + i) : "memory");
  }
#endif
}

// Shared memory keeps its contents from one kernel to the next. Each block takes all that an SM has.
extern "C" __global__ void poison_shared(u64 byte, u64 size) {
  extern __shared__ volatile u64 shared[];
  for (u64 i = threadIdx.x; i < size / 8; i += blockDim.x) shared[i] = byte * 0x0101010101010101ull;
}

// Takes `step` from the bits of each float of `width` bytes whose magnitude's bits are within the bounds.
extern "C" __global__ void shrink(unsigned char* data, u64 size, u64 width, u64 lowest, u64 highest, u64 step) {
  for (u64 at = thread_index() * width; at < size; at += thread_count() * width) {
    u64 bits = 0;
    for (int byte = 0; byte < width; byte++) bits |= u64(data[at + byte]) << 8 * byte;
    u64 magnitude = bits & ~(1ull << (8 * width - 1));
    if (magnitude < lowest || magnitude > highest) continue;
    for (int byte = 0; byte < width; byte++) data[at + byte] = (bits - step) >> 8 * byte;
  }
}

__device__ u64 mix(u64 value) {
  for (int round = 0; round < 2; round++) value = (value ^ value >> 32) * 0xd6e8feb86659fd93ull;
  return value ^ value >> 32;
}

__device__ void add_checksum(const u64* words, u64 size, u64* result) {
  u64 sum = 0, whole = size / 8;
  for (u64 i = thread_index(); i <= whole; i += thread_count()) {
    u64 word = 0;
    if (i < whole) {
      word = words[i];
    } else {
      for (int byte = 0; byte < size % 8; byte++) word = word << 8 | ((const unsigned char*)(words + i))[byte];
    }
    sum += mix(word ^ mix(i + 1));
  }
  for (int distance = 16; distance; distance /= 2) sum += __shfl_xor_sync(~0u, sum, distance);
  if (threadIdx.x % 32 == 0 && sum) atomicAdd(result, sum);
}

// Adds a checksum of `size` bytes to *result, so that only unseen outputs need to go to the host.
extern "C" __global__ void checksum(const u64* words, u64 size, u64* result) { add_checksum(words, size, result); }

struct VerifiedOutput {
  const uint4* data;
  uint4* copy;
  u64 size, expected, sum, blocks_done, has_differed;
};

// A row of blocks for each output. The last block to end compares the checksum, and copies the first output that
// differs. Both buffers have room for a last, partial element.
extern "C" __global__ void verify(VerifiedOutput* outputs) {
  VerifiedOutput& output = outputs[blockIdx.y];
  add_checksum((const u64*)output.data, output.size, &output.sum);
  __threadfence();
  __syncthreads();
  bool must_copy = false;
  if (threadIdx.x == 0 && atomicAdd(&output.blocks_done, 1) == gridDim.x - 1) {
    output.blocks_done = 0;
    bool differs = atomicExch(&output.sum, 0) != output.expected;
    must_copy = differs && !output.has_differed;
    output.has_differed |= differs;
  }
  if (!__syncthreads_or(must_copy)) return;
  for (u64 i = threadIdx.x; i * sizeof(uint4) < output.size; i += blockDim.x) output.copy[i] = output.data[i];
}
