"""One launch of each kernel in stencils.cu."""

from pathlib import Path

import numpy as np

from pytest_gpuperf import InOut, Kernel, Out
from training.common import Launches, blocks, interior, signed, tiles

SOURCE = Path(__file__).with_suffix(".cu")
LAUNCHES = Launches()


@LAUNCHES.register
def jacobi_2d(rng):
    n = 2402
    block = (32, 8)
    u, f = rng.random((2, n, n))
    args = (u, f, Out((n, n), np.float64, where=interior(n, n)), n, 1 / (n - 1) ** 2)
    return Kernel(SOURCE, "jacobi_2d")(tiles(n, n, block), block, args)


@LAUNCHES.register
def heat_3d(rng):
    nx, ny, nz = 301, 250, 199
    field = signed(rng, nz, ny, nx)
    args = (field, Out(field.shape, np.float32), nx, ny, nz, 0.1)
    return Kernel(SOURCE, "heat_3d")(blocks(field.size, 256), 256, args)


@LAUNCHES.register
def fir(rng):
    length, taps = 6_000_011, 63
    args = (signed(rng, length), signed(rng, taps), Out(length, np.float32), length, taps)
    return Kernel(SOURCE, "fir")(2048, 256, args)


@LAUNCHES.register
def wave_periodic(rng):
    nx, ny, nz = 256, 256, 192
    now, older = signed(rng, 2, nz, ny, nx)
    args = (now, InOut(older), {"nx": nx, "ny": ny, "nz": nz, "courant2": 0.25})
    return Kernel(SOURCE, "wave_periodic")((nx // 8, ny // 8, nz // 8), (8, 8, 8), args)


@LAUNCHES.register
def lattice_boltzmann(rng):
    nx, ny, nz = 150, 81, 70
    block = (32, 4, 2)
    weights = np.repeat(np.float32([1 / 3, 1 / 18, 1 / 36]), [1, 6, 12])
    populations = weights[:, None] * (1 + 0.05 * signed(rng, 19, nx * ny * nz))
    args = (populations, Out(populations.shape, np.float32), nx, ny, nz, 1.7)
    return Kernel(SOURCE, "lattice_boltzmann")((*tiles(nx, ny, block), blocks(nz, block[2])), block, args)


@LAUNCHES.register
def red_black_sor(rng):
    rows, cols = 2501, 3303
    block = (32, 4)
    pressure, rhs = signed(rng, 2, rows, cols)
    args = (InOut(pressure), rhs, rows, cols, 0, 1.8)
    return Kernel(SOURCE, "red_black_sor")(tiles(blocks(cols - 2, 2), rows - 2, block), block, args)
