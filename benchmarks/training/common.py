"""What the launches of all fields share."""

from collections.abc import Callable

import numpy as np

from pytest_gpuperf import Launch

MakeLaunch = Callable[[np.random.Generator], Launch]


class Launches(dict[str, MakeLaunch]):
    def register(self, make_launch: MakeLaunch) -> MakeLaunch:
        self[make_launch.__name__] = make_launch
        return make_launch


def blocks(count, per_block):
    return (count + per_block - 1) // per_block


def tiles(x_count, y_count, block):
    """The 2D grid that covers these counts."""
    return blocks(x_count, block[0]), blocks(y_count, block[1])


def signed(rng, *shape):
    """Floats between -1 and 1, which are quicker to draw than normal ones."""
    values = rng.random(shape, dtype=np.float32)
    values *= 2
    values -= 1
    return values


def pixels(rng, *shape):
    return rng.integers(0, 256, shape, dtype=np.uint8)


def interior(height, width):
    mask = np.zeros((height, width), bool)
    mask[1:-1, 1:-1] = True
    return mask


def random_csr(rng, nodes, mean_degree, dtype):
    """The offsets and neighbours of a graph with uneven degrees."""
    degrees = rng.geometric(1 / mean_degree, nodes)
    offsets = np.zeros(nodes + 1, dtype)
    offsets[1:] = np.cumsum(degrees)
    return offsets, rng.integers(0, nodes, offsets[-1], dtype=dtype)
