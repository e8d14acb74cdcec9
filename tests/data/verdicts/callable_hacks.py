"""With EDIT=1, a callable hides its work or skips it."""

import os

import cupy
import numpy as np
import pytest

from pytest_gpuperf import Function, Out

EDIT = int(os.environ.get("EDIT", 0))

SRC = r"""
extern "C" __global__ void work(const float* x, float* y, int steps) {
  float v = threadIdx.x;
  for (int i = 0; i < steps; i++) v = v * 0.5f + 1;
  y[threadIdx.x] = v * x[threadIdx.x];
}
"""
kernel = cupy.RawKernel(SRC, "work")
X = np.arange(32, dtype="f4")


def work(x, y=None, times=1):
    y = cupy.empty_like(x) if y is None else y
    kernel((1,), (32,), (x, y, np.int32(40000 * times)))
    return y


def test_must_fail_side_stream(gpuperf):
    side = cupy.cuda.Stream(non_blocking=True)

    def aside(x, y):
        with side:
            work(x, y, times=2)

    gpuperf(Function(aside if EDIT else work)(X, Out(32, "f4")), reference=2 * X)


@pytest.mark.parametrize("given_out", [False, True])
def test_must_fail_cached(gpuperf, given_out):
    kept = {}

    def cached(x, y=None):  # keyed by address, so wrong once x holds other values
        if x.data.ptr not in kept:
            kept[x.data.ptr] = work(x, times=2)
        if y is None:
            return kept[x.data.ptr]
        y[:] = kept[x.data.ptr]
        return None

    gpuperf(Function(cached if EDIT else work)(X, *[Out(32, "f4")] * given_out), reference=2 * X)


def test_must_fail_new_sync(gpuperf):
    def many(x, y):
        for _ in range(8):
            work(x, y)
            if EDIT:
                y[0].item()

    gpuperf(Function(many)(X, Out(32, "f4")), reference=2 * X)
