"""Callables with large arrays, and with many launches. Needs a GPU and PyTorch."""

import pytest
import torch

from pytest_gpuperf import Function


@pytest.fixture(autouse=True)
def _seed():
    torch.manual_seed(0)


def test_start(gpuperf):
    """It pays for what a process does only once."""
    x = torch.randn(1024, device="cuda")
    gpuperf(lambda: x.sin())


@pytest.mark.parametrize("how", ["closure", "Function"])
def test_100_mb(gpuperf, how):
    x = torch.randn(12_500_000, device="cuda")
    gpuperf(Function(torch.sin)(x) if how == "Function" else lambda: x.sin())


@pytest.mark.parametrize("launches", [10, 100, 1000])
def test_launches(gpuperf, launches):
    x = torch.randn(1 << 18, device="cuda")

    def chain():
        y = x
        for _ in range(launches):
            y = y.sin()
        return y

    gpuperf(chain)
