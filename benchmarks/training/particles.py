"""One launch of each kernel in particles.cu."""

from pathlib import Path

import numpy as np

from pytest_gpuperf import InOut, Kernel, Out
from training.common import Launches, blocks, signed

SOURCE = Path(__file__).with_suffix(".cu")
LAUNCHES = Launches()


@LAUNCHES.register
def nbody(rng):
    n = 10_007
    bodies = rng.random((n, 4), dtype=np.float32)
    args = (bodies, Out((n, 3), np.float32), n, 1e-4)
    return Kernel(SOURCE, "nbody")(blocks(n, 256), 256, args)


@LAUNCHES.register
def lennard_jones(rng):
    # A jittered lattice keeps the atoms apart, as in a liquid.
    sites = np.indices((17, 17, 17)).reshape(3, -1).T
    positions = 1.1 * sites + rng.uniform(-0.1, 0.1, sites.shape)
    n = len(positions)
    args = (positions, Out((n, 3), np.float64), n, 2.5)
    return Kernel(SOURCE, "lennard_jones")(blocks(n, 128), 128, args)


@LAUNCHES.register
def kmeans_assign(rng):
    n, clusters, dim = 200_003, 25, 34
    args = (signed(rng, n, dim), signed(rng, clusters, dim), Out(n, np.int32), n, clusters, dim)
    return Kernel(SOURCE, "kmeans_assign")(blocks(n, 256), 256, args)


@LAUNCHES.register
def advance_particles(rng):
    n = 2_500_000
    particles = rng.random((n, 7), dtype=np.float32)
    particles[:, 3:6] -= 0.5  # Velocities point both ways.
    args = (InOut(particles), n, {"x": 0.0, "y": 0.0, "z": -9.81}, 0.02)
    return Kernel(SOURCE, "advance_particles")(blocks(n, 256), 256, args)


@LAUNCHES.register
def deposit_charge(rng):
    n, nx, ny = 2_000_029, 500, 301
    particles = signed(rng, n, 5)
    # Sixteenths of a cell and unit charges make the sums exact, so the order of the atomics does not show.
    particles[:, :2] = rng.integers(0, (16 * nx, 16 * ny), (n, 2)) / 16
    particles[:, 4] = rng.choice([-1, 1], n)
    args = (particles, InOut(np.zeros((ny, nx), np.float32)), n, nx, ny)
    return Kernel(SOURCE, "deposit_charge")(blocks(n, 256), 256, args)


@LAUNCHES.register
def sph_density(rng):
    n, cells = 400_009, 37
    particles = rng.random((n, 4), dtype=np.float32)
    particles[:, :3] *= cells - 1e-3  # Rounding must not put a particle on the far wall.
    cell = particles[:, :3].astype(np.int32) @ [1, cells, cells**2]
    order = cell.argsort()
    cell_start = np.searchsorted(cell[order], np.arange(cells**3 + 1)).astype(np.int32)
    args = (particles[order], cell_start, Out(n, np.float32), n, cells)
    return Kernel(SOURCE, "sph_density")(blocks(n, 128), 128, args)


@LAUNCHES.register
def boris_push(rng):
    n, cells = 1_500_007, 3000
    ux, uy, uz = rng.uniform(-1, 1, (3, n))
    species = {"x": InOut(rng.uniform(0, cells, n)), "ux": InOut(ux), "uy": InOut(uy), "uz": uz}
    species |= {"count": n, "charge_over_mass": -1.0}
    return Kernel(SOURCE, "boris_push")(blocks(n, 192), 192, (species, rng.uniform(-1, 1, cells), cells, 0.7, 0.4))
