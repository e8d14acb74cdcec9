"""One launch of each kernel in graphs.cu."""

from pathlib import Path

import numpy as np

from pytest_gpuperf import InOut, Kernel, Out
from training.common import Launches, blocks, random_csr, signed

SOURCE = Path(__file__).with_suffix(".cu")
LAUNCHES = Launches()


@LAUNCHES.register
def pagerank(rng):
    nodes = 500_009
    offsets, sources = random_csr(rng, nodes, 14, np.int32)
    out_degree = np.bincount(sources, minlength=nodes).astype(np.int32)
    rank = rng.random(nodes, dtype=np.float32) / nodes
    args = (offsets, sources, out_degree, rank, Out(nodes, np.float32), nodes, 0.85)
    return Kernel(SOURCE, "pagerank")(blocks(nodes, 256), 256, args)


@LAUNCHES.register
def aggregate_neighbours(rng):
    nodes, dim = 60_001, 40
    offsets, neighbours = random_csr(rng, nodes, 8, np.int64)
    out = InOut(np.zeros((nodes, dim), np.float32))
    args = (offsets, neighbours, signed(rng, neighbours.size), signed(rng, nodes, dim), out, nodes, dim)
    return Kernel(SOURCE, "aggregate_neighbours")(blocks(nodes, 128), 128, args)


@LAUNCHES.register
def relax_distances(rng):
    nodes, slots = 777_777, 12
    sources = rng.integers(0, nodes, (slots, nodes), dtype=np.int32)
    degrees = rng.integers(3, slots + 1, nodes)
    sources[np.arange(slots)[:, None] >= degrees] = -1
    lengths = rng.random((slots, nodes), dtype=np.float32)
    distance = 10 * rng.random(nodes, dtype=np.float32)
    args = (sources, lengths, distance, Out(nodes, np.float32), nodes, slots)
    return Kernel(SOURCE, "relax_distances")(1024, 256, args)


@LAUNCHES.register
def expand_frontier(rng):
    nodes, level = 1_000_003, 5
    offsets, neighbours = random_csr(rng, nodes, 9, np.int32)
    depth = rng.choice(np.int32([-1, level - 1, level]), nodes, p=[0.85, 0.03, 0.12])
    frontier = rng.permutation(np.flatnonzero(depth == level)).astype(np.int32)
    args = (offsets, neighbours, frontier, frontier.size, InOut(depth), InOut(np.zeros(nodes, bool)), level)
    return Kernel(SOURCE, "expand_frontier")(blocks(frontier.size, 256), 256, args)


@LAUNCHES.register
def find_roots(rng):
    nodes = 2_000_003
    own = np.arange(nodes)
    # Parents come before their children, so there are no cycles.
    parent = np.where(rng.random(nodes) < 0.1, own, rng.integers(0, own + 1)).astype(np.uint32)
    return Kernel(SOURCE, "find_roots")(blocks(nodes, 512), 512, (parent, Out(nodes, np.uint32), nodes))
