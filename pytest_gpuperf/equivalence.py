"""Whether two arrays agree, and how far apart they are."""

from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any

import numpy as np
from numpy.typing import NDArray

from pytest_gpuperf.workload.arrays import Array

Mask = NDArray[np.bool_] | None

# Float32 and float64 leave room for long sums in any order. The narrow types leave room for a few
# roundings, as their kernels accumulate in float32. Float32's still catches TF32 and dropped bits.
DEFAULT_RTOL = {"float64": 1e-11, "float32": 5e-5, "float16": 2e-3, "bfloat16": 1.6e-2}
# A GPU's special functions are off by up to 2^-21, which can also tip a narrow type's rounding.
# Float64 gets no more: that would hide a float that has slipped into a kernel for doubles.
EMULATED_RTOL = {"float32": 2.0**-20, "float16": 2.0**-10, "bfloat16": 2.0**-7}
# The smallest step of each type: no result can be asked to be nearer than that.
_SMALLEST = {"float64": 5e-324, "float32": 2.0**-149, "float16": 2.0**-24, "bfloat16": 2.0**-133}
# An output's scale is this quantile of its magnitudes, which a few huge values cannot move.
_SCALE_QUANTILE = 0.75
_SCALE_SAMPLE = 65_537
# Elements compared at a time, so that temporaries stay in the processor's cache.
_CHUNK = 1 << 16


@dataclass(frozen=True)
class Tolerance:
    """An element may be off by `atol + rtol * |expected|`. None takes the default."""

    rtol: float | None = None
    atol: float | None = None
    # Whether instructions that the hardware approximates were worked out otherwise.
    is_emulated: bool = field(default=False, repr=False)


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


def loosened(tolerance: Tolerance, dtype: np.dtype[Any]) -> float | None:
    """The relative error that emulation allows, if that is more than `tolerance` does."""
    for name in (part.dtype.name for _, part in parts(np.empty(0, dtype)) if part.dtype.name in EMULATED_RTOL):
        if tolerance.rtol is not None and tolerance.rtol < EMULATED_RTOL[name]:
            return EMULATED_RTOL[name]
    return None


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


def _chunks(first: Array, second: Array, where: Mask) -> Iterator[tuple[int, Array, Array, Mask]]:
    first, second = first.reshape(-1), second.reshape(-1)
    mask = None if where is None else where.reshape(-1)
    for start in range(0, first.size, _CHUNK):
        span = slice(start, start + _CHUNK)
        yield start, first[span], second[span], None if mask is None else mask[span]


def _scale(expected: Array, where: Mask) -> float:
    values, mask = expected.reshape(-1), None if where is None else where.reshape(-1)
    if values.size > _SCALE_SAMPLE:
        # Evenly spaced picks could all fall in one column.
        at = np.random.default_rng(0).integers(values.size, size=_SCALE_SAMPLE)
        picks = values[at if mask is None else at[mask[at]]]
        # A mask that hides most of the output leaves too few.
        if picks.any() and len(picks) >= _SCALE_SAMPLE // 16:
            values, mask = picks, None
    values = values[values != 0 if mask is None else mask]
    magnitudes = np.abs(values.astype(np.float64))
    magnitudes = magnitudes[np.isfinite(magnitudes) & (magnitudes > 0)]
    return float(np.quantile(magnitudes, _SCALE_QUANTILE, method="lower")) if magnitudes.size else 0.0


def find_mismatch(actual: Array, expected: Array, tolerance: Tolerance, where: Mask = None) -> Mismatch | None:
    """Compare arrays of one shape. NaN agrees only with NaN; by default, integers must be equal."""
    with np.errstate(all="ignore"):
        rtol = DEFAULT_RTOL.get(actual.dtype.name, 0.0) if tolerance.rtol is None else tolerance.rtol
        rtol = max(rtol, EMULATED_RTOL.get(actual.dtype.name, 0.0)) if tolerance.is_emulated else rtol
        atol = tolerance.atol
        if atol is None:
            atol = max(rtol * _scale(expected, where), _SMALLEST.get(actual.dtype.name, 0.0)) if rtol else 0.0
        worst: tuple[float, int, float, float] | None = None
        count = 0
        for start, got, wanted, mask in _chunks(actual, expected, where):
            if got.dtype == wanted.dtype and np.array_equal(got, wanted):
                continue
            error, allowed, outside = _outside(got, wanted, rtol, atol)
            failing = np.flatnonzero(outside if mask is None else outside & mask)
            if not failing.size:
                continue
            count += failing.size
            excess = np.nan_to_num(error[failing] - allowed[failing], nan=np.inf, posinf=np.inf)
            at = int(failing[excess.argmax()])
            if worst is None or excess.max() > worst[0]:
                worst = float(excess.max()), start + at, float(error[at]), float(allowed[at])
    if worst is None:
        return None
    _, index, worst_error, worst_allowed = worst
    got_value, wanted_value = actual.flat[index].item(), expected.flat[index].item()
    return Mismatch(index, got_value, wanted_value, worst_error, worst_allowed, rtol, atol, count)


def _outside(got: Array, wanted: Array, rtol: float, atol: float) -> tuple[Array, Array, NDArray[np.bool_]]:
    wide = wanted.astype(np.float64)
    error, allowed = np.abs(got.astype(np.float64) - wide), atol + rtol * np.abs(wide)
    if got.dtype.kind in "iub":
        # Float64 cannot tell large 64-bit integers apart.
        exact = wanted.dtype.kind in "iub" and not rtol and not atol
        return error, allowed, got != wanted if exact else ~(error <= allowed)
    outside = ~(error <= allowed) | np.isinf(wide)
    if outside.any():
        # The nearest value that the type has is right, even where that is an infinity.
        outside &= (got != wide.astype(got.dtype)) & ~(np.isnan(got) & np.isnan(wide))
    return error, allowed, outside


def max_ulps(first: Array, second: Array, where: Mask = None) -> int:
    """How many representable values lie between two arrays of one dtype, at most. 0 is bit-identical."""
    largest = 0
    for _, one, other, mask in _chunks(first, second, where):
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
