"""Other values for a test's inputs, which keep what a kernel is likely to rely on."""

import numpy as np

from pytest_gpuperf.equivalence.tolerance import FLOAT_TYPES
from pytest_gpuperf.model.array_types import Bytes
from pytest_gpuperf.workload.arrays import Array, InOut, device_dtype, raw_bytes
from pytest_gpuperf.workload.binding import Workload

# Shrinking keeps signs, zeros and upper bounds, and cannot overflow.
_SMALLEST_FACTOR = 0.75
_CHUNK = 1 << 20


def _is_sorted(values: Array) -> bool:
    """As offsets and search keys are, though not an array of one value."""
    return bool(values[0] != values[-1] and ((values[:-1] <= values[1:]).all() or (values[:-1] >= values[1:]).all()))


def _shrunk(values: Array, rng: np.random.Generator) -> Array:
    common = np.float32(rng.uniform(_SMALLEST_FACTOR, 1)) if values.dtype.kind != "c" and _is_sorted(values) else None
    shrunk = np.empty_like(values)
    for start in range(0, values.size, _CHUNK):
        piece = values[start : start + _CHUNK]
        shrunk[start : start + _CHUNK] = piece * (common or 1 - (1 - _SMALLEST_FACTOR) * rng.random(piece.size, "f4"))
    return shrunk


def fresh_values(workload: Workload, rng: np.random.Generator) -> tuple[dict[str, Bytes], dict[str, Bytes]]:
    """Of the arrays of floats, each times a factor of its own; and of the others, which may be indices, rotated."""
    floats, others = {}, {}
    for name, given in workload.arrays.values():
        if not isinstance(given, np.ndarray | InOut) or not workload.contents[name].size:
            continue
        values = workload.contents[name].view(device_dtype(given.dtype))
        with np.errstate(all="ignore"):
            if values.dtype.kind == "c" or values.dtype.name in FLOAT_TYPES:
                floats[name] = raw_bytes(_shrunk(values, rng))
            elif values.size > 1 and not (values.dtype.kind in "iu" and _is_sorted(values)):
                others[name] = raw_bytes(np.roll(values, rng.integers(1, values.size)))

    def changed(contents: dict[str, Bytes]) -> dict[str, Bytes]:
        return {name: data for name, data in contents.items() if not np.array_equal(data, workload.contents[name])}

    return changed(floats), changed(others)
