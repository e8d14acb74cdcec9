"""One launch of each kernel in numerics.cu."""

from pathlib import Path

import numpy as np

from pytest_gpuperf import InOut, Kernel, Out
from training.common import Launches, blocks, signed

SOURCE = Path(__file__).with_suffix(".cu")
LAUNCHES = Launches()


@LAUNCHES.register
def black_scholes(rng):
    n = 2_000_003
    options = rng.uniform((50, 50, 0.1, 0.1), (150, 150, 5, 0.6), (n, 4))
    args = (options, Out(n, np.float64), Out(n, np.float64), n, 0.03)
    return Kernel(SOURCE, "black_scholes")(blocks(n, 128), 128, args)


@LAUNCHES.register
def asian_paths(rng):
    paths, steps, rate, volatility = 250_000, 252, 0.03, 0.2
    states = rng.integers(0, 2**64, paths, dtype=np.uint64)
    drift, diffusion = (rate - volatility**2 / 2) / steps, volatility / steps**0.5
    args = (InOut(states), Out(paths, np.float32), paths, steps, 100.0, 105.0, drift, diffusion)
    return Kernel(SOURCE, "asian_paths")(blocks(paths, 256), 256, args)


@LAUNCHES.register
def uneven_dft(rng):
    n, frequencies = 1777, 25_013
    times = np.sort(rng.uniform(0, 100, n))
    args = (times, rng.uniform(-1, 1, n), Out((frequencies, 2), np.float64), n, frequencies, 1e-3)
    return Kernel(SOURCE, "uneven_dft")(blocks(frequencies, 128), 128, args)


@LAUNCHES.register
def interpolate_table(rng):
    size, count = 50_021, 3_000_017
    knots = np.cumsum(rng.uniform(0.5, 1.5, size)).astype(np.float32)
    queries = rng.uniform(-0.01 * size, 1.01 * size, count).astype(np.float32)
    args = (knots, signed(rng, size), size, queries, Out(count, np.float32), count)
    return Kernel(SOURCE, "interpolate_table")(blocks(count, 256), 256, args)
