// Pricing, spectra and table look-ups.

struct Option {
  double spot, strike, years, volatility;
};

__device__ double normal_cdf(double x) { return 0.5 * erfc(-x * 0.7071067811865476); }

// The prices of European calls and puts. One thread for each option.
__global__ void black_scholes(const Option* options, double* calls, double* puts, int n, double rate) {
  int i = blockIdx.x * blockDim.x + threadIdx.x;
  if (i >= n) return;
  Option o = options[i];
  double spread = o.volatility * sqrt(o.years);
  double d1 = (log(o.spot / o.strike) + rate * o.years) / spread + 0.5 * spread;
  double discounted = o.strike * exp(-rate * o.years);
  calls[i] = o.spot * normal_cdf(d1) - discounted * normal_cdf(d1 - spread);
  puts[i] = calls[i] - o.spot + discounted;
}

// A number in (0, 1] from the high bits of a linear congruential generator, whose low bits are poor.
__device__ float next_uniform(unsigned long long& state) {
  state = state * 6364136223846793005ull + 1442695040888963407ull;
  return ((unsigned)(state >> 40) + 1) * (1.0f / 16777216.0f);
}

// The payoff of an Asian call on a path of geometric Brownian motion. One thread for each path.
__global__ void asian_paths(unsigned long long* states, float* payoffs, int paths, int steps, float spot, float strike,
                            float drift, float diffusion) {
  int path = blockIdx.x * blockDim.x + threadIdx.x;
  if (path >= paths) return;
  unsigned long long state = states[path];
  float price = spot, total = 0.0f;
  for (int step = 0; step < steps; step++) {
    float radius = sqrtf(-2.0f * logf(next_uniform(state)));
    float normal = radius * cosf(6.2831853f * next_uniform(state));
    price *= expf(drift + diffusion * normal);
    total += price;
  }
  payoffs[path] = fmaxf(total / steps - strike, 0.0f);
  states[path] = state;
}

// The Fourier transform of unevenly spaced samples, summed directly. One thread for each frequency.
__global__ void uneven_dft(const double* __restrict__ times, const double* __restrict__ samples,
                           double2* __restrict__ spectrum, int n, int frequencies, double spacing) {
  int k = blockIdx.x * blockDim.x + threadIdx.x;
  if (k < frequencies) {
    double omega = 6.283185307179586 * spacing * k, re = 0.0, im = 0.0;
    for (int j = 0; j < n; j++) {
      re += samples[j] * cos(omega * times[j]);
      im -= samples[j] * sin(omega * times[j]);
    }
    spectrum[k] = make_double2(re, im);
  }
}

// Linear interpolation in a table with rising knots, found by binary search. One thread for each query.
__global__ void interpolate_table(const float* knots, const float* values, int size, const float* queries, float* out,
                                  size_t count) {
  size_t i = (size_t)blockIdx.x * blockDim.x + threadIdx.x;
  if (i >= count) return;
  float x = queries[i];
  if (x <= knots[0] || x >= knots[size - 1]) {
    out[i] = x <= knots[0] ? values[0] : values[size - 1];
    return;
  }
  int low = 0, high = size - 1;
  while (high - low > 1) {
    int middle = (low + high) / 2;
    if (knots[middle] <= x) {
      low = middle;
    } else {
      high = middle;
    }
  }
  float f = (x - knots[low]) / (knots[high] - knots[low]);
  out[i] = values[low] + f * (values[high] - values[low]);
}
