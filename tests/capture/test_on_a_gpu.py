"""Capture of real libraries. Each run has a process of its own, in which the listener starts with the session."""

from importlib.util import find_spec

import pytest
from support import DATA, REPOSITORY

pytestmark = [
    pytest.mark.gpu,
    pytest.mark.alone,
    pytest.mark.skipif(not find_spec("torch"), reason="needs PyTorch: pip install torch"),
]

SUITES = REPOSITORY / "benchmarks" / "captured_suites"
WRAPPER = """
import os, torch, triton, triton.language as tl

@triton.jit
def damp(x, y, steps, BLOCK: tl.constexpr):
    at = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    value = tl.load(x + at)
    for _ in range(steps):
        value = value * 0.5 + 1
    tl.store(y + at, value)

def wrapper(x):
    y = torch.empty_like(x)
    damp[(x.numel() // 1024,)](x, y, int(os.environ["STEPS"]), 1024)
    return y

def test_with_the_fixture(gpuperf):
    torch.manual_seed(0)
    x = torch.randn(1 << 22, device="cuda")
    gpuperf(lambda: wrapper(x) * x.max().item(), reference=(2 * x.max()).expand(1 << 22))

def test_without():
    assert wrapper(torch.randn(1 << 22, device="cuda")).allclose(torch.tensor(2.0))
"""


@pytest.mark.nightly
@pytest.mark.skipif(not all(map(find_spec, ("jax", "numba"))), reason="needs JAX and Numba")
def test_libraries_calls_are_unchanged_in_another_process(project):
    project.write("test_it.py", (SUITES / "libraries.py").read_bytes())
    project.write("extension.py", (SUITES / "extension.py").read_bytes())
    project.update(subprocess=True)
    run = project.gate("--gpuperf-strict", subprocess=True)
    assert set(run.verdicts) == {"unchanged"}, run.output


@pytest.mark.parametrize("flags", [(), ("--gpuperf",)], ids=["checked", "captured"])
def test_training_code_has_the_outcome_in_its_name(project, flags):
    project.write("test_it.py", (DATA / "verdicts" / "training.py").read_bytes())
    run = project.run(*flags, subprocess=True)
    right = "new" if flags else "passed"
    assert len(run.tests) == 6, run.output
    assert run.verdicts == ["wrong" if "must_fail" in test["id"] else right for test in run.tests], run.output
    assert "not captured" not in run.output


def test_extensions_whose_kernels_have_one_name_are_told_apart(project):
    project.write("extension.py", (SUITES / "extension.py").read_bytes())
    project.tests(
        """
        import extension, torch

        @pytest.mark.parametrize("more_steps", [0, 1000, 0])
        def test_it(gpuperf, more_steps):
            x, twice = torch.ones(1 << 20, device="cuda"), extension.build(20000, more_steps)
            gpuperf(lambda: twice(x), reference=2)
        """
    )
    run = project.run("--gpuperf", subprocess=True)
    assert "not captured" not in run.output
    first, second, first_again = (run.build(test=n)["code_hash"] for n in range(3))
    assert first == first_again != second


def test_a_returned_array_that_nothing_checks_gets_a_note(project):
    project.tests(
        """
        import torch
        from pytest_gpuperf import Function

        def test_it(gpuperf):
            gpuperf(Function(lambda x: (x.mul_(2), x * torch.nan))(InOut(torch.ones(1024))), reference=2)
        """
    )
    project.run(subprocess=True).ends("passed").says("it returns 1 array that nothing checks")


def test_more_work_from_a_wrapper_is_a_regression_with_and_without_the_fixture(project, monkeypatch):
    project.write("test_it.py", WRAPPER)
    monkeypatch.setenv("STEPS", "4000")
    project.update("--gpuperf-capture=damp", subprocess=True)
    monkeypatch.setenv("STEPS", "4200")
    run = project.run("--gpuperf-capture=damp", subprocess=True)
    assert [(run.build(test=n)["verdict"], run.build(test=n)["gated_on"]) for n in range(2)] == [
        ("regressed", "binary")
    ] * 2, run.output
    run.says("slower: damp")
