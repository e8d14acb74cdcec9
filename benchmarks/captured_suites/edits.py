"""Four kinds of callable, each with three edits that EDITED=1 applies. Needs a GPU, PyTorch and Triton."""

import os
from typing import NamedTuple

import extension
import pytest
import torch
import triton
import triton.language as tl

IS_EDITED = os.environ.get("EDITED") == "1"
STEPS, BLOCK = 20_000, 1024


class Edition(NamedTuple):
    steps: int = STEPS  # which the wrapper passes
    more_steps: int = 0  # which are compiled into the kernel
    limit: int = 10**9  # so is this, but it costs no time


EDITS = {
    "kernel": Edition(more_steps=STEPS // 20),
    "wrapper": Edition(steps=STEPS + STEPS // 20),
    "harmless": Edition(limit=2 * 10**9),
}


@pytest.fixture(params=EDITS)
def edition(request):
    return EDITS[request.param] if IS_EDITED else Edition()


@pytest.fixture
def x():
    torch.manual_seed(0)
    return torch.randn(1 << 20, device="cuda")


@triton.jit(do_not_specialize=["steps"])
def scale_kernel(x, y, factor, steps, MORE_STEPS: tl.constexpr, LIMIT: tl.constexpr, BLOCK: tl.constexpr):
    at = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    value = tl.load(x + at)
    work = value
    for _ in range(steps + MORE_STEPS):
        work = work * 0.5 + 0.25
    tl.store(y + at, tl.where(work > LIMIT, work, factor * value))


def scale(x, factor, edition):
    y = torch.empty_like(x)
    scale_kernel[(x.numel() // BLOCK,)](x, y, factor, *edition, BLOCK)
    return y


def test_triton_wrapper(gpuperf, x, edition):
    gpuperf(lambda: scale(x, 2.0, edition), reference=2 * x)


def test_extension(gpuperf, x, edition):
    twice = extension.build(*edition)
    gpuperf(lambda: twice(x), reference=2 * x)


def test_backward_pass(gpuperf, x, edition):
    class Twice(torch.autograd.Function):
        @staticmethod
        def forward(context, x):
            return 2 * x

        @staticmethod
        def backward(context, gradient):
            return scale(gradient, 2.0, edition)

    leaf = x.clone().requires_grad_()
    gpuperf(lambda: Twice.apply(leaf).backward(x), reference=2 * x)


def test_call_that_waits(gpuperf, x, edition):
    gpuperf(lambda: scale(x, x.max().item(), edition), reference=x.max() * x)


def test_fusing(gpuperf, x):
    quick = Edition(steps=0)
    if IS_EDITED:
        gpuperf(lambda: scale(x, 4.0, quick), reference=4 * x)
    else:
        gpuperf(lambda: scale(x + x, 2.0, quick), reference=4 * x)
