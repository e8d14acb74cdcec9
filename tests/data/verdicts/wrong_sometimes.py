"""With EDIT=1, the result is wrong from the 11th launch on, or in one launch of 10 or 50."""

import os

import numpy as np
import pytest

from pytest_gpuperf import Kernel, Out

EDIT = int(os.environ.get("EDIT", 0))
SRC = r"""
__device__ unsigned launches;
__global__ void twice(const float* x, float* y) {
  y[threadIdx.x] = 2 * x[threadIdx.x];
  if (threadIdx.x == 0 && (++launches, EDIT) && (WHEN)) y[0] = 1e6f;
}
"""
WHEN = {"after_10": "launches>10", "one_in_10": "launches%10==0", "one_in_50": "launches%50==0"}


@pytest.mark.parametrize("when", WHEN)
def test_must_fail(gpuperf, when):
    x = gpuperf.rng.standard_normal(256, dtype=np.float32)
    twice = Kernel(SRC, "twice", defines={"EDIT": EDIT, "WHEN": WHEN[when]})
    gpuperf(twice(1, 256, (x, Out(256, "f4"))), reference=2 * x)
