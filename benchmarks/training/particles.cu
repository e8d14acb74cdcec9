// Particles and point clouds.
#include <cfloat>

// Gravitational accelerations from all pairs; a body's w is its mass. One thread for each body.
__global__ void nbody(const float4* bodies, float3* accelerations, int n, float softening2) {
  int i = blockIdx.x * blockDim.x + threadIdx.x;
  if (i >= n) return;
  float4 self = bodies[i];
  float3 a = make_float3(0.0f, 0.0f, 0.0f);
  for (int j = 0; j < n; j++) {
    float4 other = bodies[j];
    float dx = other.x - self.x, dy = other.y - self.y, dz = other.z - self.z;
    float inverse = rsqrtf(dx * dx + dy * dy + dz * dz + softening2);
    float pull = other.w * inverse * inverse * inverse;
    a.x += pull * dx;
    a.y += pull * dy;
    a.z += pull * dz;
  }
  accelerations[i] = a;
}

// Lennard-Jones forces within a cutoff, in reduced units. One thread for each atom.
__global__ void lennard_jones(const double3* positions, double3* forces, int n, double cutoff) {
  int i = blockIdx.x * blockDim.x + threadIdx.x;
  if (i < n) {
    double fx = 0.0, fy = 0.0, fz = 0.0;
    for (int j = 0; j < n; j++) {
      if (i == j) continue;
      double dx = positions[i].x - positions[j].x;
      double dy = positions[i].y - positions[j].y;
      double dz = positions[i].z - positions[j].z;
      double r2 = dx * dx + dy * dy + dz * dz;
      if (r2 < cutoff * cutoff) {
        double inverse2 = 1.0 / r2;
        double inverse6 = inverse2 * inverse2 * inverse2;
        double scale = 24.0 * inverse2 * inverse6 * (2.0 * inverse6 - 1.0);
        fx += scale * dx;
        fy += scale * dy;
        fz += scale * dz;
      }
    }
    forces[i] = make_double3(fx, fy, fz);
  }
}

// Labels each point with its nearest centroid. One thread for each point.
__global__ void kmeans_assign(const float* points, const float* centroids, int* labels, int n, int clusters, int dim) {
  int i = blockIdx.x * blockDim.x + threadIdx.x;
  if (i >= n) return;
  float nearest = FLT_MAX;
  int label = 0;
  for (int c = 0; c < clusters; c++) {
    float distance = 0.0f;
    for (int d = 0; d < dim; d++) {
      float difference = points[i * dim + d] - centroids[c * dim + d];
      distance += difference * difference;
    }
    if (distance < nearest) {
      nearest = distance;
      label = c;
    }
  }
  labels[i] = label;
}

struct Particle {
  float3 position, velocity;
  float drag;
};

// One Euler step under gravity and drag, bouncing off the floor. One thread for each particle.
__global__ void advance_particles(Particle* particles, unsigned n, float3 gravity, float dt) {
  unsigned i = blockIdx.x * blockDim.x + threadIdx.x;
  if (i >= n) return;
  Particle& p = particles[i];
  p.velocity.x += dt * (gravity.x - p.drag * p.velocity.x);
  p.velocity.y += dt * (gravity.y - p.drag * p.velocity.y);
  p.velocity.z += dt * (gravity.z - p.drag * p.velocity.z);
  p.position.x += dt * p.velocity.x;
  p.position.y += dt * p.velocity.y;
  p.position.z += dt * p.velocity.z;
  if (p.position.z < 0.0f) {
    p.position.z = -p.position.z;
    p.velocity.z = -p.velocity.z;
  }
}
