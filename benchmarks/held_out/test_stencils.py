from math import ceil

import numpy as np
from scipy import ndimage

from pytest_gpuperf import InOut, Kernel, Out


def test_acoustic_wave(gpuperf):
    nx, ny, nz, radius, dt_over_dx = 251, 203, 157, 4, 1e-4
    current, previous = gpuperf.rng.standard_normal((2, nz, ny, nx), dtype=np.float32)
    velocity = gpuperf.rng.uniform(1500, 4500, current.shape).astype(np.float32)
    interior = np.pad(np.ones([size - 2 * radius for size in current.shape], bool), radius)
    out = Out(current.shape, np.float32, where=interior)
    wave = Kernel("stencils/acoustic_wave.cu", "acoustic_wave")

    def reference():
        weights = [-1 / 560, 8 / 315, -1 / 5, 8 / 5, -205 / 72, 8 / 5, -1 / 5, 8 / 315, -1 / 560]
        wide = current.astype("f8")
        laplacian = sum(ndimage.correlate1d(wide, weights, axis) for axis in range(3))
        return 2 * wide - previous + (velocity * dt_over_dx) ** 2 * laplacian

    grid = (ceil(nx / 16), ceil(ny / 8), ceil(nz / 4))
    gpuperf(
        wave(grid, (16, 8, 4), (out, current, previous, velocity, dt_over_dx, nx, ny, nz)),
        reference=reference,
        bytes_moved=4 * current.nbytes,
    )


def test_lattice_boltzmann(gpuperf):
    """Flow past a cylinder."""
    nx, ny, omega = 2201, 411, 1.7
    cx = np.array([0, 1, 0, -1, 0, 1, -1, -1, 1])
    cy = np.array([0, 0, 1, 0, -1, 1, 1, -1, -1])
    opposite = [0, 3, 4, 1, 2, 7, 8, 5, 6]
    weights = np.array([4 / 9] + 4 * [1 / 9] + 4 * [1 / 36]).reshape(9, 1, 1)
    src = (weights * gpuperf.rng.uniform(0.9, 1.1, (9, ny, nx))).astype(np.float32)
    y, x = np.ogrid[:ny, :nx]
    solid = (np.hypot(x - 200, y - 200) < 50).astype(np.uint8)
    solid[[0, -1]] = 1
    step = Kernel("stencils/lattice_boltzmann.cu", "lattice_boltzmann")

    def reference():
        f = np.array([np.roll(src[q], (cy[q], cx[q]), (0, 1)) for q in range(9)], "f8")
        rho = f.sum(0)
        ux = np.tensordot(cx, f, 1) / rho
        uy = np.tensordot(cy, f, 1) / rho
        cu = np.multiply.outer(cx, ux) + np.multiply.outer(cy, uy)
        equilibrium = weights * rho * (1 + 3 * cu + 4.5 * cu**2 - 1.5 * (ux**2 + uy**2))
        return np.where(solid, f[opposite], f + omega * (equilibrium - f))

    gpuperf(
        step(ceil(nx * ny / 256), 256, (src, Out(src.shape, np.float32), solid, nx, ny, omega)),
        reference=reference,
        bytes_moved=2 * src.nbytes + solid.nbytes,
    )


def test_red_black_sor(gpuperf):
    nx, ny, dx, dy, omega, colour = 3001, 1501, 0.01, 0.015, 1.8, 0
    p, rhs = gpuperf.rng.standard_normal((2, ny, nx))
    mesh = {"nx": nx, "ny": ny, "dx": dx, "dy": dy}
    sor = Kernel("stencils/red_black_sor.cu", "red_black_sor")

    def reference():
        ax, ay = dx**-2, dy**-2
        neighbours = ndimage.correlate(p, [[0, ay, 0], [ax, 0, ax], [0, ay, 0]])
        target = (neighbours - rhs) / (2 * (ax + ay))
        j, i = np.ogrid[:ny, :nx]
        interior = np.pad(np.ones((ny - 2, nx - 2), bool), 1)
        return np.where(interior & ((i + j) % 2 == colour), p + omega * (target - p), p)

    gpuperf(
        sor((ceil((nx - 2) / 32), ceil((ny - 2) / 8)), (32, 8), (mesh, InOut(p), rhs, omega, colour)),
        reference=reference,
        bytes_moved=2 * p.nbytes,
    )
