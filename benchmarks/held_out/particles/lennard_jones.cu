struct Vec3 {
  double x, y, z;
};

__device__ Vec3 operator+(Vec3 a, Vec3 b) { return {a.x + b.x, a.y + b.y, a.z + b.z}; }
__device__ Vec3 operator-(Vec3 a, Vec3 b) { return {a.x - b.x, a.y - b.y, a.z - b.z}; }
__device__ Vec3 operator*(double s, Vec3 a) { return {s * a.x, s * a.y, s * a.z}; }
__device__ double dot(Vec3 a, Vec3 b) { return a.x * b.x + a.y * b.y + a.z * b.z; }

__device__ Vec3 minimum_image(Vec3 d, Vec3 box) {
  return {d.x - box.x * rint(d.x / box.x), d.y - box.y * rint(d.y / box.y), d.z - box.z * rint(d.z / box.z)};
}

// Forces from a neighbour list, in reduced units.
__global__ void lennard_jones(const Vec3* position, Vec3* force, const int* neighbours, const int* neighbour_count,
                              int max_neighbours, int atoms, Vec3 box, double cutoff) {
  int i = blockIdx.x * blockDim.x + threadIdx.x;
  if (i >= atoms) return;

  Vec3 total = {0, 0, 0};
  for (int k = 0; k < neighbour_count[i]; k++) {
    int j = neighbours[i * max_neighbours + k];
    Vec3 d = minimum_image(position[i] - position[j], box);
    double r2 = dot(d, d);
    if (r2 < cutoff * cutoff) {
      double inv_r2 = 1.0 / r2;
      double inv_r6 = inv_r2 * inv_r2 * inv_r2;
      total = total + 24.0 * inv_r2 * inv_r6 * (2.0 * inv_r6 - 1.0) * d;
    }
  }
  force[i] = total;
}
