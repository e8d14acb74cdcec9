"""The tests whose files commit 5758726 stored."""

import numpy as np
import pytest

from pytest_gpuperf import Function, Kernel, Out, Tunable, as_graph

twice = Kernel("twice.cu", "twice")


@pytest.fixture
def arrays(gpuperf):
    return gpuperf.rng.standard_normal(4096, dtype=np.float32), Out(4096, np.float32), 4096


def doubling(us, waits=False, busy_us=None):
    """For the stand-in device, which takes its word for how long it takes."""

    def double(x):
        return 2 * x

    double.us, double.waits, double.busy_us = us, waits, busy_us
    return Function(double)


def test_cooperative_and_graph(gpuperf, arrays):
    gpuperf(twice(16, 256, arrays, cooperative=True), variants={"graph": as_graph(twice(16, 256, arrays))})


def test_callable_beside_a_launch(gpuperf, arrays):
    gpuperf(doubling(300)(arrays[0]), variants={"kernel": twice(16, 256, arrays)})


def test_callable_that_waits(gpuperf, arrays):
    gpuperf(doubling(300, waits=True, busy_us=100.5)(arrays[0]))


def test_tuned(gpuperf, arrays):
    gpuperf(Tunable(lambda STEPS: twice(16, 256, arrays), {"STEPS": [20000, 10000]}))
