"""With EDIT=1, one launch in EVERY takes five times as long, as it would on an occasional slow path."""

import os

import pytest

from pytest_gpuperf import Kernel, Out

SRC = r"""
__device__ unsigned launches;
__global__ void work(float* y, int steps) {
  __shared__ unsigned turn;
  if (threadIdx.x == 0) turn = launches++;
  __syncthreads();
  if (EDIT && (turn * 2654435761u >> 16) % EVERY == 0) steps *= 5;
  float v = threadIdx.x;
  for (int i = 0; i < steps; i++) v = v * 0.5f + 1;
  y[threadIdx.x] = v;
}
"""


@pytest.mark.parametrize(("every", "steps"), [(3, 40000), (4, 40000), (10, 40000), (4, 4000)])
def test_must_fail(gpuperf, every, steps):
    work = Kernel(SRC, "work", defines={"EDIT": os.environ.get("EDIT", 0), "EVERY": every})
    gpuperf(work(1, 32, (Out(32, "f4"), steps)), reference=2.0)
