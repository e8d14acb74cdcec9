"""A right scatter-add with float16 atomics."""

import numpy as np

from pytest_gpuperf import InOut, Kernel

SRC = r"""
#include <cuda_fp16.h>
__global__ void scatter(const __half* x, const int* at, __half* y) {
  int i = blockIdx.x * 256 + threadIdx.x;
  atomicAdd(y + at[i], x[i]);
}
"""


def run(gpuperf, rtol):
    x, at = gpuperf.rng.standard_normal(65536).astype("f2"), gpuperf.rng.integers(1024, size=65536, dtype="i4")
    launch = Kernel(SRC, "scatter")(256, 256, (x, at, InOut(np.zeros(1024, "f2"))))
    gpuperf(launch, reference=np.bincount(at, x.astype("f8"), 1024), rtol=rtol)


def test_must_pass(gpuperf):
    run(gpuperf, 3e-2)


def test_must_fail_and_name_the_tolerance_that_would_pass(gpuperf):
    run(gpuperf, 1e-4)
