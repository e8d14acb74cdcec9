from itertools import product
from math import ceil

import numpy as np
from scipy import spatial

from pytest_gpuperf import InOut, Kernel, Out


def test_gravity(gpuperf):
    n, softening = 7001, 0.05
    bodies = gpuperf.rng.standard_normal((n, 4), dtype=np.float32)
    bodies[:, 3] = gpuperf.rng.uniform(0.5, 1.5, n) / n
    gravity = Kernel("particles/gravity.cu", "gravity")

    def reference():
        position = bodies[:, :3].astype("f8")
        accelerations = []
        for chunk in np.array_split(position, 100):
            r2 = spatial.distance.cdist(chunk, position, "sqeuclidean") + softening**2
            strength = bodies[:, 3] / (r2 * np.sqrt(r2))
            accelerations.append(strength @ position - strength.sum(1, keepdims=True) * chunk)
        return np.concatenate(accelerations)

    gpuperf(
        gravity(ceil(n / 128), 128, (bodies, Out((n, 3), np.float32), n, softening)),
        reference=reference,
        flops=20 * n**2,
    )


def test_lennard_jones(gpuperf):
    """A perturbed lattice at a liquid's density."""
    cells, spacing, cutoff, skin, max_neighbours = (41, 37, 31), 1.06, 2.5, 0.3, 100
    box = spacing * np.array(cells)
    lattice = np.indices(cells).reshape(3, -1).T
    position = spacing * (lattice + gpuperf.rng.uniform(0.4, 0.6, lattice.shape))
    atoms = len(position)
    tree = spatial.KDTree(position, boxsize=box)
    _, nearest = tree.query(position, max_neighbours + 1, distance_upper_bound=cutoff + skin)
    neighbours = np.sort(nearest[:, 1:]).astype(np.int32)  # the nearest is the atom itself; unused slots hold `atoms`
    counts = (neighbours < atoms).sum(1, dtype=np.int32)
    force = Out(position.shape, np.float64)
    lennard_jones = Kernel("particles/lennard_jones.cu", "lennard_jones")

    def reference():
        i, slot = np.nonzero(neighbours < atoms)
        d = position[i] - position[neighbours[i, slot]]
        d -= box * np.rint(d / box)
        r2 = (d**2).sum(1)
        strength = np.where(r2 < cutoff**2, 48 / r2**7 - 24 / r2**4, 0)
        return np.stack([np.bincount(i, strength * component) for component in d.T], axis=1)

    arguments = (position, force, neighbours, counts, max_neighbours, atoms, tuple(box), cutoff)
    gpuperf(lennard_jones(ceil(atoms / 128), 128, arguments), reference=reference, flops=35 * int(counts.sum()))


def test_deposit_charge(gpuperf):
    particles, nx, ny, nz = 1_500_007, 150, 50, 45
    x, y, z = (size * gpuperf.rng.random(particles, dtype=np.float32) for size in (nx, ny, nz))
    charge = gpuperf.rng.uniform(0.5, 1.5, particles).astype(np.float32)
    density = np.zeros((nz, ny, nx), np.float32)
    deposit = Kernel("particles/deposit_charge.cu", "deposit_charge")

    def reference():
        fraction, whole = np.modf(np.array([z, y, x], "f8"))
        cell = np.ravel_multi_index(whole.astype(int), density.shape, mode="wrap")
        shares = (1 - fraction, fraction)
        total = np.zeros(density.shape)
        for dk, dj, di in product((0, 1), repeat=3):
            weight = shares[dk][0] * shares[dj][1] * shares[di][2]
            deposited = np.bincount(cell, weight * charge, density.size).reshape(density.shape)
            total += np.roll(deposited, (dk, dj, di), (0, 1, 2))
        return total

    gpuperf(
        deposit(1024, 256, (x, y, z, charge, particles, InOut(density), nx, ny, nz)),
        reference=reference,
        bytes_moved=4 * charge.nbytes + 2 * density.nbytes,
    )
