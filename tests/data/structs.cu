// Parameters and variables of many C++ types.
#include <cuda.h>
#include <cuda_fp16.h>

#include <cstdint>

enum class Mode : uint8_t { plain, fused };

struct Base {
  int64_t n;
};

template <class T>
struct View {
  T* __restrict__ data;
  int strides[2][2];
};

struct Node {
  Node* next;
  float value;
};

struct Everything : Base {
  char letter;
  View<const float> in;
  __half scale;
  Mode mode;
  bool flag;
  unsigned low : 3;
  int high : 5;
  union {
    int whole;
    float real;
  };
  static const int LIMIT = 3;
  float2 pair;
  const float* const* table;
  Node* list;
  struct Opaque* handle;
  CUtensorMap map;
};

namespace first {
__constant__ float weights[4], twin;
}
namespace second {
__constant__ float twin;
}
__constant__ const int fixed[2] = {1, 2};
__constant__ float grid[2][3] = {};

__global__ void take(const __grid_constant__ Everything e, float* y) {
  *y = first::weights[e.n] + fixed[e.n] + grid[1][e.n] + e.list->value;
}

__global__ void plain(const float* x, float* y) { *y = *x; }
__global__ void __cluster_dims__(2) paired(float* y) { *y = 1; }

struct Functor {};

struct Wrappers {
  Functor op;
  int n;
  struct {
    int elements[3];
  } sizes;
  struct {
    float2 parts;
  } number;
};

__global__ void wrapped(Wrappers wrappers, Functor op, float* y) { *y = wrappers.n; }

struct Rows {
  const float* x;
  float* y;
  int columns;
  float factor;
};

__global__ void sum_rows(Rows rows) {
  float sum = 0;
  for (int column = 0; column < rows.columns; column++) sum += rows.factor * rows.x[threadIdx.x * rows.columns + column];
  rows.y[threadIdx.x] = sum;
}
