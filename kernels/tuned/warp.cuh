#pragma once

constexpr int WARP = 32;
constexpr unsigned ALL_LANES = 0xffffffff;

// Every lane gets the result.
template <class T>
__device__ inline T warp_sum(T value) {
#pragma unroll
  for (int distance = WARP / 2; distance; distance /= 2) value += __shfl_xor_sync(ALL_LANES, value, distance);
  return value;
}

__device__ inline float warp_max(float value) {
#pragma unroll
  for (int distance = WARP / 2; distance; distance /= 2) {
    value = fmaxf(value, __shfl_xor_sync(ALL_LANES, value, distance));
  }
  return value;
}

// Sixteen bytes of values, moved by one instruction.
template <class T>
struct alignas(16) Pack {
  static constexpr int SIZE = 16 / sizeof(T);
  T values[SIZE];
};

// A row of COLS values, spread over a warp's registers as floats.
template <class T, int COLS>
struct WarpRow {
  static constexpr int SIZE = COLS / WARP, PACKS = SIZE / Pack<T>::SIZE;
  static_assert(PACKS * Pack<T>::SIZE * WARP == COLS, "a row must split evenly over a warp");
  float values[SIZE];

  __device__ explicit WarpRow(const T* row) {
#pragma unroll
    for (int p = 0; p < PACKS; p++) {
      Pack<T> pack = reinterpret_cast<const Pack<T>*>(row)[p * WARP + threadIdx.x];
#pragma unroll
      for (int i = 0; i < Pack<T>::SIZE; i++) values[p * Pack<T>::SIZE + i] = float(pack.values[i]);
    }
  }

  __device__ void store(T* row) const {
#pragma unroll
    for (int p = 0; p < PACKS; p++) {
      Pack<T> pack;
#pragma unroll
      for (int i = 0; i < Pack<T>::SIZE; i++) pack.values[i] = T(values[p * Pack<T>::SIZE + i]);
      reinterpret_cast<Pack<T>*>(row)[p * WARP + threadIdx.x] = pack;
    }
  }
};
