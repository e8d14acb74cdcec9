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

struct Charge {
  float x, y, vx, vy, q;
};

// Cloud-in-cell deposit on a periodic grid, with positions in units of cells. One thread for each particle.
__global__ void deposit_charge(const Charge* particles, float* rho, int n, int nx, int ny) {
  int p = blockIdx.x * blockDim.x + threadIdx.x;
  if (p >= n) return;
  int i = (int)particles[p].x, j = (int)particles[p].y;
  float fx = particles[p].x - i, fy = particles[p].y - j, q = particles[p].q;
  int i1 = (i + 1) % nx, j1 = (j + 1) % ny;
  atomicAdd(&rho[j * nx + i], q * (1.0f - fx) * (1.0f - fy));
  atomicAdd(&rho[j * nx + i1], q * fx * (1.0f - fy));
  atomicAdd(&rho[j1 * nx + i], q * (1.0f - fx) * fy);
  atomicAdd(&rho[j1 * nx + i1], q * fx * fy);
}

// SPH densities with the poly6 kernel. Particles are sorted by cell, a cell's side is the smoothing length of 1, and w
// is the mass. One thread for each particle.
__global__ void sph_density(const float4* __restrict__ particles, const int* __restrict__ cell_start,
                            float* __restrict__ density, int n, int cells) {
  int i = blockIdx.x * blockDim.x + threadIdx.x;
  if (i >= n) return;
  float4 p = particles[i];
  int cx = (int)p.x, cy = (int)p.y, cz = (int)p.z;
  float sum = 0.0f;
  for (int z = cz - 1; z <= cz + 1; z++) {
    for (int y = cy - 1; y <= cy + 1; y++) {
      for (int x = cx - 1; x <= cx + 1; x++) {
        if (x < 0 || y < 0 || z < 0 || x >= cells || y >= cells || z >= cells) continue;
        int cell = (z * cells + y) * cells + x;
        for (int j = cell_start[cell]; j < cell_start[cell + 1]; j++) {
          float4 q = particles[j];
          float dx = p.x - q.x, dy = p.y - q.y, dz = p.z - q.z;
          float gap = 1.0f - (dx * dx + dy * dy + dz * dz);
          if (gap > 0.0f) sum += q.w * gap * gap * gap;
        }
      }
    }
  }
  density[i] = 315.0f / (64.0f * 3.14159265f) * sum;
}

struct Species {
  double *x, *ux, *uy, *uz;
  size_t count;
  double charge_over_mass;
};

// A relativistic Boris push along a periodic line, with E along x and a uniform B along z. Positions are in units of
// cells. One thread for each particle.
__global__ void boris_push(Species s, const double* ex, int cells, double bz, double dt) {
  size_t p = (size_t)blockIdx.x * blockDim.x + threadIdx.x;
  if (p >= s.count) return;
  int cell = (int)s.x[p];
  double f = s.x[p] - cell, half_step = 0.5 * dt * s.charge_over_mass;
  double kick = half_step * ((1.0 - f) * ex[cell] + f * ex[(cell + 1) % cells]);
  double ux = s.ux[p] + kick, uy = s.uy[p], uz = s.uz[p];
  double t = half_step * bz / sqrt(1.0 + ux * ux + uy * uy + uz * uz);
  double turn = 2.0 * t / (1.0 + t * t);
  s.ux[p] = ux + (uy - ux * t) * turn + kick;
  s.uy[p] = uy - (ux + uy * t) * turn;
  s.x[p] += dt * s.ux[p] / sqrt(1.0 + s.ux[p] * s.ux[p] + s.uy[p] * s.uy[p] + uz * uz);
  if (s.x[p] < 0.0) s.x[p] += cells;
  if (s.x[p] >= cells) s.x[p] -= cells;
}
