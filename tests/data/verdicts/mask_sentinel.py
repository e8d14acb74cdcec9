"""Causal scores with a mask value. BUG=1 forgets 1/sqrt(d), and BUG=2 writes 0 for every real score."""

import numpy as np
import pytest

from pytest_gpuperf import Kernel, Out

SRC = r"""
#include <cuda_fp16.h>
template <typename T>
__global__ void scores(const float* q, const float* k, T* s, float masked) {
  int row = blockIdx.x, col = threadIdx.x;
  float sum = 0;
  for (int d = 0; d < 64; d++) sum += q[row * 64 + d] * k[col * 64 + d];
  sum *= BUG == 0 ? 0.125f : BUG == 1 ? 1.0f : 0.0f;
  s[row * 128 + col] = col <= row ? sum : masked;
}
"""


def run(gpuperf, bug, dtype, masked, written=None, **options):
    q, k = gpuperf.rng.standard_normal((2, 128, 64), dtype=np.float32)
    want = np.where(np.tri(128, dtype=bool), q.astype("f8") @ k.T / 8, masked)
    kernel = Kernel(SRC, f"scores<{'float' if dtype == 'f4' else '__half'}>", defines={"BUG": bug})
    launch = kernel(128, 128, (q, k, Out((128, 128), dtype), masked if written is None else written))
    gpuperf(launch, reference=want, **options)


@pytest.mark.parametrize("bug", [1, 2])
@pytest.mark.parametrize("dtype, masked", [("f4", -1e9), ("f2", -65504.0), ("f2", -1e4), ("f4", -np.inf)])
def test_must_fail(gpuperf, bug, dtype, masked):
    run(gpuperf, bug, dtype, masked)


def test_must_fail_with_tight_rtol(gpuperf):
    run(gpuperf, 2, "f4", -1e9, rtol=1e-6)


def test_must_fail_finite_for_inf(gpuperf):
    run(gpuperf, 0, "f4", -np.inf, written=-3e38)


@pytest.mark.parametrize("masked", [-np.inf, np.nan, -1e9])
def test_must_pass(gpuperf, masked):
    run(gpuperf, 0, "f4", masked)


def test_control_must_fail_with_own_atol(gpuperf):
    run(gpuperf, 2, "f4", -1e9, atol=1e-4)
