"""The tests whose files commit f7af1f5 stored."""

import numpy as np

from pytest_gpuperf import Kernel, Out, Scratch

twice = Kernel("twice.cu", "twice")


def test_launch(gpuperf):
    x, y = gpuperf.rng.standard_normal(4096, dtype=np.float32), Out(4096, np.float32)
    gpuperf(twice(16, 256, (x, y, 4096)), reference=2 * x)


def test_named_calls_and_variants(gpuperf):
    x, y = gpuperf.rng.standard_normal(4096, dtype=np.float32), Out(4096, np.float32)
    between = Scratch(4096, np.float32, fill=1.5)
    both = [twice(16, 256, (x, between, 4096)), twice(16, 256, (between, y, 4096))]
    gpuperf(both, reference=4 * x, name="chain")
    gpuperf(twice(16, 256, (x, y, 4096)), variants={"narrow": twice(32, 128, (x, y, 4096))}, name="warm", cache="warm")
