"""An optimizer step in place: left out, or uphill."""

import numpy as np
import pytest

from pytest_gpuperf import InOut, Kernel

SRC = r"""
__global__ void step(float* p, const float* g, float lr) {
  int i = blockIdx.x * 256 + threadIdx.x;
  if (SIGN) p[i] -= SIGN * lr * g[i] / (fabsf(g[i]) + 1e-8f);  // Adam's first step
}
"""


def run(gpuperf, sign, lr):
    p, g = gpuperf.rng.standard_normal((2, 4096), dtype=np.float32)
    want = p - lr * g.astype("f8") / (abs(g) + 1e-8)
    gpuperf(Kernel(SRC, "step", defines={"SIGN": sign})(16, 256, (InOut(p), g, lr)), reference=want)


@pytest.mark.parametrize("sign, lr", [(0, 5e-5), (-1, 2e-5), (0, 1e-3)])
def test_must_fail(gpuperf, sign, lr):
    run(gpuperf, sign, lr)


def test_must_pass(gpuperf):
    run(gpuperf, 1, 2e-5)
