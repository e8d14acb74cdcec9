"""One launch of each kernel in optimizers.cu."""

from pathlib import Path

import numpy as np

from pytest_gpuperf import InOut, Kernel
from training.common import Launches, blocks, signed

SOURCE = Path(__file__).with_suffix(".cu")
LAUNCHES = Launches()


@LAUNCHES.register
def adam(rng):
    n = 8_000_000
    params, grads, m = signed(rng, 3, n)
    v = rng.random(n, dtype=np.float32)
    settings = {"rate": 1e-2, "beta1": 0.9, "beta2": 0.999, "eps": 1e-8, "step": 100}
    args = (InOut(params), grads, InOut(m), InOut(v), n, settings)
    return Kernel(SOURCE, "adam")(blocks(n, 512), 512, args)


@LAUNCHES.register
def sgd_momentum(rng):
    n = 9_999_991
    params, grads, velocity = signed(rng, 3, n)
    args = (InOut(params), grads, InOut(velocity), n, 0.1, 0.9, 1e-4)
    return Kernel(SOURCE, "sgd_momentum")(4096, 256, args)


@LAUNCHES.register
def rowwise_adagrad(rng):
    rows, dim = 100_003, 96
    table, grads = signed(rng, 2, rows, dim)
    accumulators = rng.random(rows, dtype=np.float32)
    args = (InOut(table), grads, InOut(accumulators), rows, dim, 0.05, 1e-8)
    return Kernel(SOURCE, "rowwise_adagrad")(blocks(rows, 256), 256, args)
