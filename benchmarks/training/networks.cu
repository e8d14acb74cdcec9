// Layers of neural networks.
#include <cuda_bf16.h>
#include <cuda_fp16.h>

struct ConvShape {
  int batch, in_channels, out_channels, height, width, size;
};

// A direct NCHW convolution, padded with zeros to keep the image's size. One thread for each output.
__global__ void conv_nchw(const float* in, const float* weights, const float* bias, float* out, ConvShape s) {
  int index = blockIdx.x * blockDim.x + threadIdx.x;
  if (index >= s.batch * s.out_channels * s.height * s.width) return;
  int x = index % s.width;
  int y = index / s.width % s.height;
  int filter = index / (s.width * s.height) % s.out_channels;
  int image = index / (s.width * s.height * s.out_channels);
  float sum = bias[filter];
  for (int c = 0; c < s.in_channels; c++) {
    for (int ky = 0; ky < s.size; ky++) {
      for (int kx = 0; kx < s.size; kx++) {
        int row = y + ky - s.size / 2, col = x + kx - s.size / 2;
        if (row >= 0 && row < s.height && col >= 0 && col < s.width) {
          float weight = weights[((filter * s.in_channels + c) * s.size + ky) * s.size + kx];
          sum += weight * in[((image * s.in_channels + c) * s.height + row) * s.width + col];
        }
      }
    }
  }
  out[index] = sum;
}

// Max pooling of square planes, with no padding. One thread for each output, and blockIdx.z is the plane.
__global__ void max_pool(const float* __restrict__ in, float* __restrict__ out, int in_side, int out_side, int window,
                         int stride) {
  int x = blockIdx.x * blockDim.x + threadIdx.x;
  int y = blockIdx.y * blockDim.y + threadIdx.y;
  size_t plane = blockIdx.z;
  if (x < out_side && y < out_side) {
    const float* corner = in + (plane * in_side + y * stride) * in_side + x * stride;
    float largest = -INFINITY;
    for (int i = 0; i < window; i++) {
      for (int j = 0; j < window; j++) largest = fmaxf(largest, corner[i * in_side + j]);
    }
    out[(plane * out_side + y) * out_side + x] = largest;
  }
}

// RMS normalization in bfloat16, summed in float. One thread for each row.
__global__ void rms_norm(const __nv_bfloat16* x, const __nv_bfloat16* gain, __nv_bfloat16* y, int rows, int cols,
                         float eps) {
  int row = blockIdx.x * blockDim.x + threadIdx.x;
  if (row >= rows) return;
  x += (size_t)row * cols;
  y += (size_t)row * cols;
  float squares = 0.0f;
  for (int i = 0; i < cols; i++) {
    float value = __bfloat162float(x[i]);
    squares += value * value;
  }
  float scale = rsqrtf(squares / cols + eps);
  for (int i = 0; i < cols; i++) y[i] = __float2bfloat16(__bfloat162float(x[i]) * scale * __bfloat162float(gain[i]));
}

// The softmax of [head][query][key] scores over the keys up to the query; the rest are zero. One thread for each row.
__global__ void causal_softmax(const float* scores, float* weights, int heads, int tokens) {
  int row = blockIdx.x * blockDim.x + threadIdx.x;
  if (row < heads * tokens) {
    int query = row % tokens;
    const float* in = scores + (size_t)row * tokens;
    float* out = weights + (size_t)row * tokens;
    float largest = -INFINITY;
    for (int key = 0; key <= query; key++) largest = fmaxf(largest, in[key]);
    float sum = 0.0f;
    for (int key = 0; key <= query; key++) {
      out[key] = expf(in[key] - largest);
      sum += out[key];
    }
    for (int key = 0; key <= query; key++) out[key] /= sum;
    for (int key = query + 1; key < tokens; key++) out[key] = 0.0f;
  }
}

// The cross-entropy of each row of logits, by an online softmax. One thread for each row.
__global__ void cross_entropy(const float* __restrict__ logits, const int* __restrict__ targets,
                              float* __restrict__ losses, size_t rows, size_t classes) {
  size_t row = (size_t)blockIdx.x * blockDim.x + threadIdx.x;
  if (row >= rows) return;
  float largest = -INFINITY, sum = 0.0f;
  for (size_t c = 0; c < classes; c++) {
    float logit = logits[row * classes + c];
    if (logit > largest) {
      sum *= expf(largest - logit);
      largest = logit;
    }
    sum += expf(logit - largest);
  }
  losses[row] = largest + logf(sum) - logits[row * classes + targets[row]];
}

constexpr int HEAD_DIM = 32;

// Attention by an online softmax, summed into the output. One thread for each query, and blockIdx.y is the head.
__global__ void attention_by_query(const float* q, const float* k, const float* v, float* out, int tokens,
                                   float scale) {
  int query = blockIdx.x * blockDim.x + threadIdx.x;
  if (query >= tokens) return;
  int first = blockIdx.y * tokens;
  const float* q_row = q + (first + query) * HEAD_DIM;
  float* out_row = out + (first + query) * HEAD_DIM;
  for (int d = 0; d < HEAD_DIM; d++) out_row[d] = 0.0f;
  float largest = -INFINITY, sum = 0.0f;
  for (int key = 0; key < tokens; key++) {
    const float* k_row = k + (first + key) * HEAD_DIM;
    const float* v_row = v + (first + key) * HEAD_DIM;
    float score = 0.0f;
    for (int d = 0; d < HEAD_DIM; d++) score += q_row[d] * k_row[d];
    score *= scale;
    float new_largest = fmaxf(largest, score);
    float decay = expf(largest - new_largest);
    float weight = expf(score - new_largest);
    for (int d = 0; d < HEAD_DIM; d++) out_row[d] = out_row[d] * decay + weight * v_row[d];
    sum = sum * decay + weight;
    largest = new_largest;
  }
  for (int d = 0; d < HEAD_DIM; d++) out_row[d] /= sum;
}

// Rotary embedding of [token][head][dim], in place. One block for each token and head, one thread for each pair.
__global__ void rope(half* x, int heads, int dim, float base) {
  int token = blockIdx.x, head = blockIdx.y, pair = threadIdx.x;
  half* values = x + ((size_t)token * heads + head) * dim + 2 * pair;
  float angle = token * powf(base, -2.0f * pair / dim);
  float cosine = cosf(angle), sine = sinf(angle);
  float even = __half2float(values[0]), odd = __half2float(values[1]);
  values[0] = __float2half(even * cosine - odd * sine);
  values[1] = __float2half(even * sine + odd * cosine);
}

// The gradient of a bias, which is the sum of each column of the output's gradient. One thread for each column.
__global__ void bias_gradient(const half* __restrict__ d_out, float* __restrict__ d_bias, int rows, int cols) {
  int col = blockIdx.x * blockDim.x + threadIdx.x;
  if (col >= cols) return;
  const half* element = d_out + col;
  float sum = 0.0f;
  for (int row = 0; row < rows; row++, element += cols) sum += __half2float(*element);
  d_bias[col] = sum;
}

// Copies each token's row of the table, and adds its position's row. One thread for each output.
__global__ void embed_tokens(const long* tokens, const __half* table, const __half* positions, __half* out, long count,
                             int length, int dim) {
  long index = (long)blockIdx.x * blockDim.x + threadIdx.x;
  if (index >= count * dim) return;
  long token = index / dim;
  int d = index % dim;
  out[index] = __hadd(table[tokens[token] * dim + d], positions[token % length * dim + d]);
}

// Adds each row of src to the row of out that its index names. One thread for each element of src.
__global__ void scatter_add_rows(const float* __restrict__ src, const int* __restrict__ index, float* out, int rows,
                                 int dim) {
  int d = blockIdx.y * blockDim.x + threadIdx.x;
  int row = blockIdx.x * blockDim.y + threadIdx.y;
  if (row < rows && d < dim) atomicAdd(&out[(size_t)index[row] * dim + d], src[(size_t)row * dim + d]);
}

#define MAX_K 16

// The k largest scores of each row in falling order, and their columns. One thread for each row.
__global__ void top_k(const float* scores, float* values, int* indices, int rows, int cols, int k) {
  int row = blockIdx.x * blockDim.x + threadIdx.x;
  if (row >= rows) return;
  float best[MAX_K];
  int where[MAX_K];
  for (int i = 0; i < k; i++) {
    best[i] = -INFINITY;
    where[i] = -1;
  }
  for (int col = 0; col < cols; col++) {
    float score = scores[row * cols + col];
    if (score <= best[k - 1]) continue;
    int i = k - 1;
    for (; i > 0 && best[i - 1] < score; i--) {
      best[i] = best[i - 1];
      where[i] = where[i - 1];
    }
    best[i] = score;
    where[i] = col;
  }
  for (int i = 0; i < k; i++) {
    values[row * k + i] = best[i];
    indices[row * k + i] = where[i];
  }
}

// Rounds NHWC activations to 8 bits, with a scale for each channel. One thread for each element.
__global__ void quantize_channels(const __half* x, const float* scales, signed char* out, unsigned count,
                                  unsigned channels) {
  unsigned i = blockIdx.x * blockDim.x + threadIdx.x;
  if (i < count) {
    float level = rintf(__half2float(x[i]) / scales[i % channels]);
    out[i] = (signed char)fminf(fmaxf(level, -127.0f), 127.0f);
  }
}
