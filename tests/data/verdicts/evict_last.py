"""With EDIT=1, Triton's eviction_policy="evict_last" comes or goes. It cannot speed up a run from a cold cache."""

import os

import numpy as np
import pytest
import triton
import triton.language as tl

from pytest_gpuperf import Kernel, Out

EDIT = int(os.environ.get("EDIT", 0))


@triton.jit
def row_sum(x, y, POLICY: tl.constexpr, STEP: tl.constexpr):
    total = tl.zeros([STEP], tl.float32)
    for start in tl.range(0, 8192, STEP, loop_unroll_factor=1):
        total += tl.load(x + tl.program_id(0) * 8192 + start + tl.arange(0, STEP), eviction_policy=POLICY)
    tl.store(y + tl.program_id(0), tl.sum(total))


def run(gpuperf, policy, step):
    x = np.ones((256, 8192), "f4")
    gpuperf(Kernel(row_sum)(256, args=(x, Out(256, "f4")), constants={"POLICY": policy, "STEP": step}), reference=8192)


@pytest.mark.parametrize("policy", ["", "evict_last"])
def test_figures(gpuperf, policy):
    run(gpuperf, policy, 512)


def test_must_pass_hint_dropped(gpuperf):
    run(gpuperf, "" if EDIT else "evict_last", 512)


def test_must_not_improve_hint_added(gpuperf):
    run(gpuperf, "evict_last" if EDIT else "", 512)


@pytest.mark.parametrize("hint", ["", "evict_last"])
def test_must_fail_shorter_steps(gpuperf, hint):
    run(gpuperf, hint if EDIT else "", 512 if EDIT else 1024)


@pytest.mark.parametrize("hint", ["", "evict_last"])
def test_must_fail_narrow_loads(gpuperf, hint):
    run(gpuperf, hint if EDIT else "", 32 if EDIT else 1024)
