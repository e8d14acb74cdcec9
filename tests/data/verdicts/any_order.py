"""A right compaction, whose order is free."""

import numpy as np

from pytest_gpuperf import InOut, Kernel, Out

SRC = r"""
__global__ void positives(const float* x, int* found, int* count) {
  int i = blockIdx.x * 256 + threadIdx.x;
  if (x[i] > 0) found[atomicAdd(count, 1)] = i;
}
"""


def test_must_pass(gpuperf):
    x = gpuperf.rng.standard_normal(1 << 18, dtype=np.float32)
    want = np.flatnonzero(x > 0)
    found, count = Out(len(want), "i4"), InOut(np.zeros(1, "i4"))
    launch = Kernel(SRC, "positives")(1024, 256, (x, found, count))
    gpuperf(launch, reference={count: len(want)}, check={found: lambda got: np.array_equal(np.sort(got), want)})
