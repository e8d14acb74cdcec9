"""The workloads under pytest-gpuperf. Unlike the peers it also checks the results, here against NumPy."""

import os

import numpy as np
import pytest
from workloads import BLOCK, MORE_WORK, WORKLOADS, inputs, work_now

from pytest_gpuperf import InOut, Kernel, Out

X, Z = inputs()
# More work gives other results, and the gate races only code that gives the same. So for that comparison
# the arrays have room for it, and outputs are compared where both write, to 20%.
WITH_ROOM = bool(os.environ.get("PEERS_ROOM"))


def arguments(kernel, work, most):
    """The output, the two inputs, and the reference. `most` is the work that the arrays are sized for."""

    def one_each(size=1):
        return Out(most * size, "f4", where=np.arange(most * size) < work * size if WITH_ROOM else None)

    match kernel:
        case "axpy":
            return one_each(), X[:most], Z[:most], lambda: 2.5 * X[:most] + Z[:most]
        case "gather":
            return one_each(), X[:most], Z[:16_000_001], lambda: Z[(X[:most] * 16e6).astype(int)]
        case "rowsum":
            rows = X[: most * 1024].reshape(most, 4, 8, 32)
            return one_each(8), rows, None, lambda: np.exp(rows).sum(axis=1).sum(axis=2).ravel()
        case "gemm":
            a, b = X[: 512 * 4096].reshape(512, 4096), Z[: most * 512].reshape(most, 512)
            return Out((512, 512), "f4"), a, b, lambda: a[:, :work] @ b[:work]
        case "histogram":
            bins = InOut(np.zeros(4096, "f4"))  # the kernel counts in them as integers
            return (
                bins,
                X[:most],
                None,
                lambda: np.bincount((X[:work] * 4095).astype(int), minlength=4096).astype("u4").view("f4"),
            )
        case "colsum":
            x = X[: most * 4096].reshape(most, 4096)
            return Out(4096, "f4"), x, Z[:most], lambda: Z[:work] @ x[:work]
        case "tensor":  # its results depend on an undocumented register layout, so the stored binary's serve
            warps = 1056 * BLOCK // 32
            return Out(warps * 1024, "f4"), X[: warps * 512], Z[: warps * 512], None


@pytest.mark.parametrize("name", WORKLOADS)
def test_workload(gpuperf, name):
    workload, work = WORKLOADS[name], work_now(name)
    *arrays, reference = arguments(
        workload.kernel, workload.work, round(workload.work * MORE_WORK) if WITH_ROOM else work
    )
    kernel = Kernel("workloads.cu", workload.kernel, defines={"EDITION": os.environ["PEERS_EDITION"]})
    gpuperf(kernel(workload.grid(work), BLOCK, (*arrays, work)), reference=reference, rtol=0.2 if WITH_ROOM else None)
