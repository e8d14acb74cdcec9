"""A block sum reads 32 shared slots, though only 4 warps wrote one."""

import numpy as np
import pytest

from pytest_gpuperf import Kernel, Out

SRC = r"""
__global__ void row_sum(const float* x, float* y) {
  __shared__ float partial[32];
  float v = x[blockIdx.x * 128 + threadIdx.x];
  for (int d = 16; d; d /= 2) v += __shfl_xor_sync(~0u, v, d);
  if (threadIdx.x % 32 == 0) partial[threadIdx.x / 32] = v;
  __syncthreads();
  if (threadIdx.x < 32) {
    v = partial[threadIdx.x];  // lacks: threadIdx.x < 4 ? ... : 0
    for (int d = 16; d; d /= 2) v += __shfl_xor_sync(~0u, v, d);
    if (threadIdx.x == 0) y[blockIdx.x] = v;
  }
}
"""


@pytest.mark.parametrize("rows", [64, 4096])
def test_must_fail(gpuperf, rows):
    x = gpuperf.rng.standard_normal((rows, 128), dtype=np.float32)
    gpuperf(Kernel(SRC, "row_sum")(rows, 128, (x, Out(rows, "f4"))), reference=x.astype("f8").sum(1))
