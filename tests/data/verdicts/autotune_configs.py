"""One configuration skips half of each row; and a right kernel that works in place."""

import numpy as np
import pytest
import triton
import triton.language as tl

from pytest_gpuperf import InOut, Kernel, Out


@triton.jit
def twice(x, y, BLOCK: tl.constexpr):  # right only if BLOCK covers a row of 1024
    at = tl.program_id(0) * 1024 + tl.arange(0, BLOCK)
    tl.store(y + at, 2 * tl.load(x + at))


def tuned(*blocks):
    return triton.autotune([triton.Config({"BLOCK": block}) for block in blocks], key=[])(twice)


@pytest.mark.parametrize("blocks", [(1024, 512), (512, 1024)], ids=str)
def test_must_fail(gpuperf, blocks):
    x = gpuperf.rng.standard_normal((64, 1024), dtype=np.float32)
    gpuperf(Kernel(tuned(*blocks))(64, args=(x, Out(x.shape, "f4"))), reference=2 * x)


def test_must_pass_in_place(gpuperf):
    x = gpuperf.rng.standard_normal((64, 1024), dtype=np.float32)
    both = InOut(x)
    kernel = triton.autotune([triton.Config({"BLOCK": 1024}, num_warps=w) for w in (4, 8)], key=[])(twice)
    gpuperf(Kernel(kernel)(64, args=(both, both)), reference=2 * x)
