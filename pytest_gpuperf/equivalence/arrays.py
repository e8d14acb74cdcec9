"""Takes arrays apart: into plain numbers, into their bits, and into pieces."""

from collections.abc import Iterator
from typing import Any

import numpy as np
from numpy.typing import NDArray

from pytest_gpuperf.workload.arrays import Array

Mask = NDArray[np.bool_] | None
Index = slice | NDArray[np.intp]  # into a flattened array

# Elements compared at a time, so that temporaries stay in the processor's cache.
_CHUNK = 1 << 16


def parts(array: Array, like: np.dtype[Any] | None = None) -> Iterator[tuple[str, Array]]:
    """Split into arrays of plain numbers, as the dtype `like` splits: fields, real and imaginary parts."""
    dtype = array.dtype if like is None else like
    if dtype.names:
        for name in dtype.names:
            for suffix, part in parts(array[name], dtype[name].base):
                yield f".{name}{suffix}", part
    elif dtype.kind == "c":
        yield ".real", array.real
        yield ".imag", array.imag
    else:
        yield "", array


def bits(array: Array) -> Array:
    return array.view(f"u{array.itemsize}")


def chunks(first: Array, second: Array, where: Mask) -> Iterator[tuple[slice, Array, Array, Mask]]:
    first, second = first.reshape(-1), second.reshape(-1)
    mask = None if where is None else where.reshape(-1)
    for start in range(0, first.size, _CHUNK):
        span = slice(start, start + _CHUNK)
        yield span, first[span], second[span], None if mask is None else mask[span]


def sample_of_nonzero(values: Array, where: Mask, size: int) -> NDArray[np.intp]:
    """The flat indices of some nonzero elements, the same in every run. Of a small or sparse array, all of them."""
    flat = values.reshape(-1)
    if flat.size > size:
        # Evenly spaced picks could all fall in one column.
        picks = np.random.default_rng(0).integers(flat.size, size=size, dtype=np.intp)
        if where is not None:
            picks = picks[where.reshape(-1)[picks]]
        picks = picks[flat[picks] != 0]
        if len(picks) >= size // 16:
            return np.asarray(picks)
    return np.flatnonzero(values != 0 if where is None else (values != 0) & where)
