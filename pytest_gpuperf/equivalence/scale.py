"""The scale of an array's values. An element that cancels to nearly zero still has the rounding error of that scale."""

from dataclasses import dataclass

import numpy as np

from pytest_gpuperf.equivalence.arrays import Index, Mask, sample_of_nonzero
from pytest_gpuperf.workload.arrays import Array

_SAMPLE_SIZE = 65_537
# The typical magnitude is this quantile, which a few huge values cannot move.
_TYPICAL_QUANTILE = 0.75
# A mask is often added to the values, not put in their place, so its elements are only nearly equal.
_MASK_SPREAD = 0.01
_LEAST_MASKED = 8
_MASK_RATIO = 16
# A region has a scale of its own if it holds this share of the nonzero elements, and they are so many times smaller
# than is typical. By chance, about one normal value in 35 is that small.
_REGION_SHARE = 1 / 16
_REGION_RATIO = 32
# A flat array has no rows. Its regions show in runs of this length, or in the fields of so many records or more.
_RUN_LENGTH = 64
_LEAST_RECORDS = 32
# Values that vary this often are like independent draws, and the largest shows their scale. The tail of a smooth
# function, such as GELU on sorted inputs, does not: it may be what is left of subtracting much larger values.
_LEAST_TURNS = 8
# Below this fraction of the large values, a float64 reference holds only its own rounding error.
_NOISE_FRACTION = 1e-13
# But beside values as large as a mask, real ones are such a fraction too.
_LARGEST_NOISE = 1e-9


@dataclass(frozen=True)
class Scale:
    typical: float
    by_element: Array | None = None  # flat, if a region of the array is much smaller than is typical

    def at(self, index: Index) -> Array | float:
        return self.typical if self.by_element is None else self.by_element[index]


def scale_of(values: Array, where: Mask = None) -> Scale:
    sample = np.abs(values.reshape(-1)[sample_of_nonzero(values, where, _SAMPLE_SIZE)].astype(np.float64))
    sample = np.sort(sample[np.isfinite(sample)])
    if not sample.size:
        return Scale(0.0)
    noise = min(_NOISE_FRACTION * _quantile(sample, _TYPICAL_QUANTILE), _LARGEST_NOISE)
    masks_from = _smallest_mask(sample, noise)
    if masks_from < np.inf:
        sample = sample[(sample > noise) & (sample < masks_from)]
    typical = _quantile(sample, _TYPICAL_QUANTILE)
    if _quantile(sample, _REGION_SHARE) * _REGION_RATIO >= typical:
        return Scale(typical)

    magnitudes = np.abs(values.astype(np.float64))
    is_counted = (magnitudes > noise) & (magnitudes < masks_from)
    if where is not None:
        is_counted &= where
    magnitudes[~is_counted] = 0
    first = magnitudes.flat[:_SAMPLE_SIZE]
    is_small = (first > 0) & (first * _REGION_RATIO < typical)
    nearby = _largest_nearby(magnitudes, _period_of(is_small))
    smallest = float(np.quantile(nearby[is_counted], _REGION_SHARE, method="lower"))
    if smallest * _REGION_RATIO >= typical:
        return Scale(typical)
    return Scale(typical, nearby.clip(smallest, typical).reshape(-1))


def _quantile(ascending: Array, fraction: float) -> float:
    return float(ascending[int(fraction * (len(ascending) - 1))])


def _smallest_mask(ascending: Array, noise: float) -> float:
    """Masks are repeated values that stand far above all the others. Infinite if there is none."""
    rest = ascending[ascending > noise]
    while rest.size:
        candidate = _quantile(rest, _TYPICAL_QUANTILE)
        start, end = np.searchsorted(rest, [candidate * (1 - _MASK_SPREAD), candidate * (1 + _MASK_SPREAD)])
        if end - start < max(_LEAST_MASKED, len(rest) // 8):
            break
        if start and rest[start - 1] * _MASK_RATIO < candidate:
            return float(rest[start])
        rest = rest[:start]
    return np.inf


def _period_of(marks: Array) -> int:
    """The shift after which they are most like themselves: the length of a record, if there are records."""
    spectrum = np.fft.rfft(marks - marks.mean(), 2 * marks.size)
    shifts = np.arange(1, max(1, marks.size // _LEAST_RECORDS) + 1)
    likeness = np.fft.irfft(np.abs(spectrum) ** 2)[shifts] / (marks.size + 1 - shifts)
    return int(shifts[likeness.argmax()])


def _largest_nearby(magnitudes: Array, period: int) -> Array:
    """For each element, the largest magnitude in its row, column, run or field: whichever of those is least."""
    nearby = np.minimum(_largest_in_table(magnitudes, _RUN_LENGTH, 1), _largest_in_table(magnitudes, period, 0))
    for axis in range(magnitudes.ndim):
        np.minimum(nearby, _largest_along(magnitudes, axis), out=nearby)
    return nearby


def _largest_in_table(magnitudes: Array, columns: int, axis: int) -> Array:
    """For each element, along that axis of a table that is filled with them all."""
    table = np.pad(magnitudes.reshape(-1), (0, -magnitudes.size % columns)).reshape(-1, columns)
    largest = np.broadcast_to(_largest_along(table, axis), table.shape)
    return largest.reshape(-1)[: magnitudes.size].reshape(magnitudes.shape)


def _largest_along(magnitudes: Array, axis: int) -> Array:
    """Infinite for a line that is too short, too sparse or too smooth to show its scale."""
    rises = np.diff(magnitudes, axis=axis) > 0
    turns = np.count_nonzero(np.diff(rises, axis=axis), axis=axis, keepdims=True)
    return np.where(turns >= _LEAST_TURNS, magnitudes.max(axis, keepdims=True), np.inf)
