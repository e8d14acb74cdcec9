"""A PyTorch wrapper whose grid is too small, so half of its torch.empty output is never written."""

import numpy as np
import torch
import triton
import triton.language as tl

from pytest_gpuperf import Function, Out


@triton.jit
def kernel(x, y, BLOCK: tl.constexpr):
    at = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    tl.store(y + at, 2 * tl.load(x + at))


def twice(x, y=None):
    y = torch.empty_like(x) if y is None else y
    kernel[(x.numel() // 2048,)](x, y, BLOCK=1024)  # should be // 1024
    return y


def values(gpuperf, n):
    torch.cuda.empty_cache()
    return torch.from_numpy(gpuperf.rng.standard_normal(n, dtype=np.float32))


def test_must_fail_reference_on_gpu(gpuperf):
    x = values(gpuperf, 1 << 20).cuda()
    gpuperf(Function(twice)(x), reference=lambda: 2 * x)


def test_must_fail_as_variant(gpuperf):
    x = values(gpuperf, 1 << 21)
    gpuperf(Function(lambda x: 2 * x)(x), variants={"triton": Function(twice)(x)}, reference=2 * x)


def test_must_fail_beside_eager(gpuperf):  # laid out as the guide shows
    x = values(gpuperf, 1 << 22)
    gpuperf(Function(twice)(x), variants={"eager": Function(lambda x: 2 * x)(x)}, reference=lambda: 2 * x.double())


def test_must_fail_with_out(gpuperf):
    x = values(gpuperf, 1 << 19).cuda()
    gpuperf(Function(twice)(x, Out(x.shape, x.dtype)), reference=lambda: 2 * x)


def test_must_fail_closure_input_cleared(gpuperf):
    x = values(gpuperf, 1 << 10).cuda()
    gpuperf(lambda: x.zero_().clone(), reference=lambda: 2 * x)
