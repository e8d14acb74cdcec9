"""Right fp8 (after a SiLU) and packed int4 quantizers, whose near-ties round either way."""

import ml_dtypes
import numpy as np

from pytest_gpuperf import Kernel, Out

SRC = r"""
#include <cuda_fp8.h>
__global__ void to_fp8(const float* x, __nv_fp8_e4m3* y, float scale) {
  int i = blockIdx.x * 256 + threadIdx.x;
  y[i] = __nv_fp8_e4m3(x[i] / (1 + __expf(-x[i])) * (1 / scale));
}
__device__ int nibble(float v, float scale) { return min(15, max(0, __float2int_rn(v * (1 / scale)) + 8)); }
__global__ void to_int4(const float* x, unsigned char* y, float scale, int low_mask) {
  int i = blockIdx.x * 256 + threadIdx.x;
  y[i] = (nibble(x[2 * i], scale) & low_mask) | nibble(x[2 * i + 1], scale) << 4;
}
"""
N = 1 << 23


def weights(gpuperf):
    return gpuperf.rng.standard_normal(N, dtype=np.float32)


def test_must_pass_fp8(gpuperf):
    x = weights(gpuperf)
    scale = float(abs(x).max()) / 448
    launch = Kernel(SRC, "to_fp8")(N // 256, 256, (x, Out(N, ml_dtypes.float8_e4m3fn), scale))
    gpuperf(launch, reference=x / (1 + np.exp(-x.astype("f8"))) / scale)


def int4(gpuperf, low_mask):
    x, y, scale = weights(gpuperf), Out(N // 2, "u1"), 3.25 / 7
    want = np.clip(np.rint(x.astype("f8") / scale) + 8, 0, 15)

    def within_a_step(packed):
        return bool((abs(np.stack([packed & 15, packed >> 4], 1).ravel() - want) <= 1).all())

    gpuperf(Kernel(SRC, "to_int4")(N // 512, 256, (x, y, scale, low_mask)), check={y: within_a_step})


def test_must_pass_int4(gpuperf):
    int4(gpuperf, 15)


def test_must_fail_int4_low_half_lost(gpuperf):
    int4(gpuperf, 0)
