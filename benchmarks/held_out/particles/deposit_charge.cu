// Cloud-in-cell deposition on a periodic mesh. Positions are in cells.
__global__ void deposit_charge(float* x, float* y, float* z, float* charge, unsigned int particles, float* density,
                               unsigned int nx, unsigned int ny, unsigned int nz) {
  unsigned int stride = gridDim.x * blockDim.x;
  for (unsigned int p = blockIdx.x * blockDim.x + threadIdx.x; p < particles; p += stride) {
    unsigned int i = x[p], j = y[p], k = z[p];
    float fx = x[p] - i, fy = y[p] - j, fz = z[p] - k;

    for (int dk = 0; dk < 2; dk++) {
      for (int dj = 0; dj < 2; dj++) {
        for (int di = 0; di < 2; di++) {
          float weight = (di ? fx : 1 - fx) * (dj ? fy : 1 - fy) * (dk ? fz : 1 - fz);
          unsigned int cell = (((k + dk) % nz) * ny + (j + dj) % ny) * nx + (i + di) % nx;
          atomicAdd(&density[cell], weight * charge[p]);
        }
      }
    }
  }
}
