constexpr int TILE = 128;

// All-pairs accelerations. A body's w is its mass.
__global__ void gravity(const float4* bodies, float3* accelerations, int n, float softening) {
  __shared__ float4 tile[TILE];

  int i = blockIdx.x * TILE + threadIdx.x;
  float4 self = bodies[min(i, n - 1)];
  float3 a = {0.0f, 0.0f, 0.0f};

  for (int start = 0; start < n; start += TILE) {
    int count = min(TILE, n - start);
    if (threadIdx.x < count) tile[threadIdx.x] = bodies[start + threadIdx.x];
    __syncthreads();

    for (int j = 0; j < count; j++) {
      float dx = tile[j].x - self.x;
      float dy = tile[j].y - self.y;
      float dz = tile[j].z - self.z;
      float inverse = rsqrtf(dx * dx + dy * dy + dz * dz + softening * softening);
      float strength = tile[j].w * inverse * inverse * inverse;
      a.x += strength * dx;
      a.y += strength * dy;
      a.z += strength * dz;
    }
    __syncthreads();
  }
  if (i < n) accelerations[i] = a;
}
