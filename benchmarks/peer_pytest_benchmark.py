"""The workloads under pytest-benchmark, with its defaults. It times the host, which has to wait for the kernel."""

import time

import cupy
import pytest
from workloads import WORKLOADS, cupy_launchers

LAUNCHERS = cupy_launchers()


@pytest.mark.parametrize("name", WORKLOADS)
def test_workload(benchmark, name):
    launch, wait = LAUNCHERS[name], cupy.cuda.Device().synchronize
    launch(), wait()
    started = time.perf_counter()
    benchmark(lambda: (launch(), wait()))
    benchmark.extra_info["sampling_s"] = time.perf_counter() - started
