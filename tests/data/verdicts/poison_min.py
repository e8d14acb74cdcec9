"""Reads past an array's end, or of an output that was never set, which feed a sum, a maximum or a minimum."""

import numpy as np
import pytest

from pytest_gpuperf import Kernel, Out

SRC = r"""
template <typename T>
__device__ T op(T a, T b) { return OP == 0 ? a + b : OP == 1 ? max(a, b) : min(a, b); }

// The last outputs read up to 3 elements past x.
template <typename T>
__global__ void window(const T* x, T* y) {
  int i = blockIdx.x * 256 + threadIdx.x;
  y[i] = op(op(x[i], x[i + 1]), op(x[i + 2], x[i + 3]));
}

template <typename T>
__global__ void columns(const T* x, T* y, int rows, bool starts) {
  if (starts) y[threadIdx.x] = x[threadIdx.x];
  for (int row = starts; row < rows; row++) y[threadIdx.x] = op(y[threadIdx.x], x[row * 256 + threadIdx.x]);
}
"""
OPS = [np.sum, np.max, np.min]
TYPES = {"float": "f4", "int": "i4", "unsigned": "u4"}
pytestmark = [pytest.mark.parametrize("op", OPS), pytest.mark.parametrize("c_type", TYPES)]


def kernel(name, op, c_type):
    return Kernel(SRC, f"{name}<{c_type}>", defines={"OP": OPS.index(op)})


def columns(gpuperf, op, c_type, *, starts):
    x = gpuperf.rng.integers(100, 200, (8, 256)).astype(TYPES[c_type])
    gpuperf(kernel("columns", op, c_type)(1, 256, (x, Out(256, x.dtype), 8, starts)), reference=op(x, axis=0))


def test_must_fail_read_past_end(gpuperf, op, c_type):
    x = gpuperf.rng.integers(100, 200, 1024).astype(TYPES[c_type])
    want = np.array([op(x[i : i + 4]) for i in range(1024)])
    gpuperf(kernel("window", op, c_type)(4, 256, (x, Out(1024, x.dtype))), reference=want)


def test_must_fail_unset_output(gpuperf, op, c_type):
    columns(gpuperf, op, c_type, starts=False)


def test_output_that_is_set_first(gpuperf, op, c_type):
    columns(gpuperf, op, c_type, starts=True)
