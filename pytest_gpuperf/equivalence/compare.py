"""Finds the elements of an output that are outside their tolerance."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from pytest_gpuperf.equivalence.arrays import Mask, chunks, sample_of_nonzero
from pytest_gpuperf.equivalence.tolerance import Bounds
from pytest_gpuperf.workload.arrays import Array

# Gives a share to within about two percent.
_SHARE_SAMPLE_SIZE = 2048
# A difference of these is rounded too finely to matter.
_WIDE_FLOATS = (np.float32, np.float64)


@dataclass(frozen=True)
class Mismatch:
    """The worst of the `count` elements that are outside the tolerance."""

    index: int
    actual: float
    expected: float
    error: float
    allowed: float
    rtol: float
    atol: float
    count: int
    before: float | None = None  # what it held, if only the size of its update makes it wrong
    is_in_small_region: bool = False  # whether its atol comes from a region that is much smaller than the rest


@np.errstate(all="ignore")
def find_mismatch(actual: Array, bounds: Bounds) -> Mismatch | None:
    """NaN agrees only with NaN; by default, integers must be equal."""
    worst_index, worst_excess, count = 0, -np.inf, 0
    for span, got, wanted, mask in chunks(actual, bounds.values, bounds.where):
        if got.dtype == wanted.dtype and np.array_equal(got, wanted):
            continue
        # Most right results are within their atol alone, which takes a fraction of the time to see.
        if got.dtype in _WIDE_FLOATS and _largest_error(got, wanted, mask) <= bounds.allowed_everywhere(span):
            continue
        excess, outside = _outside(got, wanted, bounds.allowed(span))
        failing = np.flatnonzero(outside if mask is None else outside & mask)
        if not failing.size:
            continue
        count += failing.size
        excess = np.nan_to_num(excess[failing], nan=np.inf, posinf=np.inf)
        if excess.max() > worst_excess:
            worst_index, worst_excess = span.start + int(failing[excess.argmax()]), excess.max()
    return _mismatch_at(worst_index, actual, bounds, count) if count else None


def _largest_error(got: Array, wanted: Array, mask: Mask) -> float:
    """NaN if any error is."""
    errors = np.abs(got - wanted)
    if mask is not None:
        errors[~mask] = 0
    return float(errors.max())


def _mismatch_at(index: int, actual: Array, bounds: Bounds, count: int) -> Mismatch:
    at = slice(index, index + 1)
    got, wanted = actual.flat[index].item(), bounds.values.flat[index].item()
    error = abs(float(got) - float(wanted))
    allowed, atol = bounds.allowed(at).item(), np.asarray(bounds.atol(at)).item()
    before = None
    if bounds.before is not None and allowed < error <= bounds.allowed_by_value(at).item():
        before = bounds.before.flat[index].item()
    has_default_atol = bounds.tolerance.atol is None and bounds.rtol > 0
    is_in_small_region = has_default_atol and bool(np.all(bounds.scale.at(at) < bounds.scale.typical))
    return Mismatch(index, got, wanted, error, allowed, bounds.rtol, atol, count, before, is_in_small_region)


def _outside(got: Array, wanted: Array, allowed: Array) -> tuple[Array, NDArray[np.bool_]]:
    """By how much each element exceeds its tolerance, and which are wrong."""
    wide = wanted.astype(np.float64)
    excess = np.abs(got.astype(np.float64) - wide) - allowed
    if got.dtype.kind in "iub":
        # Float64 cannot tell large 64-bit integers apart.
        is_exact = wanted.dtype.kind in "iub" and not allowed.any()
        return excess, got != wanted if is_exact else ~(excess <= 0)
    outside = ~(excess <= 0) | np.isinf(wide)
    if outside.any():
        # The nearest value that the type has is right, even where that is an infinity.
        outside &= (got != wide.astype(got.dtype)) & ~(np.isnan(got) & np.isnan(wide))
    return excess, outside


@np.errstate(all="ignore")
def share_passing_untouched(bounds: Bounds, least: float) -> float | None:
    """Of the elements that should differ from zero, or from their input: the share that would pass if they did not.

    It is 1 if none should differ, and None if it is under `least`.
    """
    changes = bounds.values if bounds.before is None else bounds.values != bounds.before
    picks = sample_of_nonzero(changes, bounds.where, _SHARE_SAMPLE_SIZE)
    if not len(picks):
        return 1.0
    wanted = bounds.values.reshape(-1)[picks]
    before = None if bounds.before is None else bounds.before.reshape(-1)[picks]
    untouched = np.zeros(len(picks), bounds.dtype) if before is None else before

    def share_within(allowed: Array) -> float:
        return 1 - float(_outside(untouched, wanted, allowed)[1].mean())

    # The sample's own scale costs next to nothing, and rules out most outputs.
    rough = Bounds(wanted, bounds.dtype, bounds.tolerance, before=before)
    if share_within(rough.allowed(slice(None))) < least / 2:
        return None
    share = share_within(bounds.allowed(picks))
    return share if share >= least else None
