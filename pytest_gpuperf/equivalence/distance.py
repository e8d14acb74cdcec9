"""How far apart two arrays are."""

import numpy as np

from pytest_gpuperf.equivalence.arrays import Mask, bits, chunks
from pytest_gpuperf.equivalence.tolerance import Bounds
from pytest_gpuperf.workload.arrays import Array


@np.errstate(all="ignore")
def least_rtol(actual: Array, bounds: Bounds) -> float:
    """The smallest `rtol=` under which `actual` passes. Infinite if none would do."""
    least = 0.0
    for span, got, wanted, mask in chunks(actual, bounds.values, bounds.where):
        got, wanted = got.astype(np.float64), wanted.astype(np.float64)
        differ = (got != wanted) & ~(np.isnan(got) & np.isnan(wanted))
        if mask is not None:
            differ &= mask
        if not differ.any():
            continue
        error = np.abs(got - wanted)
        if bounds.tolerance.atol is None:
            needed = error / (np.abs(wanted) + bounds.atol_per_rtol(span))
        else:
            needed = (error - bounds.tolerance.atol) / np.abs(wanted)
        least = max(least, float(np.nan_to_num(needed[differ], nan=np.inf, posinf=np.inf).max()))
    return least


def max_ulps(first: Array, second: Array, where: Mask = None) -> int:
    """How many representable values lie between two arrays of one dtype, at most. 0 is bit-identical."""
    largest = 0
    for _, one, other, mask in chunks(first, second, where):
        differ = bits(one) != bits(other)
        if mask is not None:
            differ &= mask
        if differ.any():
            a, b = _in_order(one[differ]), _in_order(other[differ])
            largest = max(largest, int((np.maximum(a, b) - np.minimum(a, b)).max()))
    return largest


def _in_order(values: Array) -> Array:
    """Unsigned integers that sort as the values do, neighbours being 1 apart."""
    raw = bits(values)
    sign = raw.dtype.type(1 << (8 * raw.itemsize - 1))
    if values.dtype.kind in "ub":
        return raw
    return raw ^ sign if values.dtype.kind == "i" else np.where(raw & sign, ~raw, raw | sign)
