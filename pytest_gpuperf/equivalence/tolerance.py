"""How far each element of an output may be from its expected value."""

from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

import numpy as np

from pytest_gpuperf.equivalence.arrays import Index, Mask, parts
from pytest_gpuperf.equivalence.scale import Scale, scale_of
from pytest_gpuperf.workload.arrays import Array


@dataclass(frozen=True)
class FloatType:
    epsilon: float  # the step from 1 to the next value
    smallest: float  # no result can be asked to be nearer than that
    rtol: float  # by default
    emulated_rtol: float = 0.0  # at least, where the CPU stands in for a GPU's special functions
    atol_factor: float = 1.0  # the default atol is this times rtol times the output's scale


def _float8(mantissa_bits: int, smallest: float) -> FloatType:
    """A value near a tie may round either way, so one step is allowed. Its sums are as exact as float16's."""
    step = 2.0**-mantissa_bits
    return FloatType(step, smallest, rtol=step, atol_factor=2e-3 / step)


# Float32 and float64 leave room for long sums in any order. The narrow types leave room for a few
# roundings, as their kernels accumulate in float32. Float32's still catches TF32 and dropped bits.
# A GPU's special functions are off by up to 2^-21, which can also tip a narrow type's rounding.
# Float64 gets no more for that: it would hide a float that has slipped into a kernel for doubles.
FLOAT_TYPES = {
    "float64": FloatType(2.0**-52, 2.0**-1074, rtol=1e-11),
    "float32": FloatType(2.0**-23, 2.0**-149, rtol=5e-5, emulated_rtol=2.0**-20),
    "float16": FloatType(2.0**-10, 2.0**-24, rtol=2e-3, emulated_rtol=2.0**-10),
    "bfloat16": FloatType(2.0**-7, 2.0**-133, rtol=1.6e-2, emulated_rtol=2.0**-7),
    "float8_e4m3fn": _float8(3, 2.0**-9),
    "float8_e4m3fnuz": _float8(3, 2.0**-10),
    "float8_e4m3": _float8(3, 2.0**-9),
    "float8_e5m2": _float8(2, 2.0**-16),
    "float8_e5m2fnuz": _float8(2, 2.0**-17),
}
_EXACT = FloatType(0.0, 0.0, rtol=0.0)
# A small region may be what is left of subtracting large values, as in GELU's tail or a filter's stop band.
# It then has so many of their roundings as its error.
_CANCELLING_ROUNDINGS = 16
# Nothing in the output tells that from a region that is simply small. But values beyond this seldom cancel to
# nothing, and their roundings would hide errors in ordinary values beside them.
_LARGEST_CANCELLING = 1e3
# An update in place may be off by this fraction of its size, and by so many roundings of the value:
# a stencil or a sum of atomics rounds it again and again.
_UPDATE_RTOL = 1 / 32
_UPDATE_ROUNDINGS = 64
# An element near zero has this many roundings of a typical one.
_NEAR_ZERO_ROUNDINGS = 4


@dataclass(frozen=True)
class Tolerance:
    """An element may be off by `atol + rtol * |expected|`. None takes the default."""

    rtol: float | None = None
    atol: float | None = None
    # Whether instructions that the hardware approximates were worked out otherwise.
    is_emulated: bool = field(default=False, repr=False)


def float_type(dtype: np.dtype[Any]) -> FloatType:
    return FLOAT_TYPES.get(dtype.name, _EXACT)


def loosened(tolerance: Tolerance, dtype: np.dtype[Any]) -> float | None:
    """The relative error that emulation allows, if that is more than `tolerance` does."""
    for _, part in parts(np.empty(0, dtype)):
        least = float_type(part.dtype).emulated_rtol
        if tolerance.rtol is not None and tolerance.rtol < least:
            return least
    return None


class Bounds:
    """The values that an output of plain numbers should have. Their scale is worked out only if it is needed.

    `before` is what an output that is updated in place held at the start.
    """

    def __init__(
        self, values: Array, dtype: np.dtype[Any], tolerance: Tolerance, where: Mask = None, before: Array | None = None
    ) -> None:
        self.values, self.dtype, self.where, self.before = values, dtype, where, before
        self.tolerance, self._type = tolerance, float_type(dtype)
        self.rtol = self._type.rtol if tolerance.rtol is None else tolerance.rtol
        if tolerance.is_emulated:
            self.rtol = max(self.rtol, self._type.emulated_rtol)

    def narrowed(self, where: Mask) -> "Bounds":
        if where is None or (self.where is not None and np.array_equal(where, self.where)):
            return self
        return Bounds(self.values, self.dtype, self.tolerance, where, self.before)

    @cached_property
    def _flat(self) -> Array:
        return self.values.reshape(-1)

    @cached_property
    def scale(self) -> Scale:
        return scale_of(self.values, self.where)

    def atol_per_rtol(self, index: Index) -> Array | float:
        """For the default atol."""
        return self._type.atol_factor * self.scale_at(index)

    def scale_at(self, index: Index) -> Array | float:
        if not self._type.rtol:
            return self.scale.at(index)
        cancelled = _CANCELLING_ROUNDINGS * self._working_epsilon * min(self.scale.typical, _LARGEST_CANCELLING)
        return np.maximum(self.scale.at(index), cancelled / (self._type.rtol * self._type.atol_factor))

    def atol(self, index: Index) -> Array | float:
        if self.tolerance.atol is not None:
            return self.tolerance.atol
        if not self.rtol:
            return 0.0
        return np.maximum(self.rtol * self.atol_per_rtol(index), self._type.smallest)

    def allowed_everywhere(self, index: Index) -> float:
        return 0.0 if self._update else float(np.min(self.atol(index)))

    def allowed_by_value(self, index: Index) -> Array:
        allowed: Array = self.atol(index) + self.rtol * np.abs(self._flat[index].astype(np.float64))
        return allowed

    def allowed(self, index: Index) -> Array:
        allowed = self.allowed_by_value(index)
        if self._update is None:
            return allowed
        changes, scale = self._update
        rounding = min(_UPDATE_ROUNDINGS * self._type.epsilon, self.rtol) * np.abs(self._flat[index].astype(np.float64))
        rounding += self._error_near_zero + self._type.smallest
        allowed_by_update = _UPDATE_RTOL * (np.abs(changes[index]) + scale.at(index)) + rounding
        return np.asarray(np.fmin(allowed, allowed_by_update))

    @property
    def _working_epsilon(self) -> float:
        """Narrow types are worked on in float32."""
        return min(self._type.epsilon, FLOAT_TYPES["float32"].epsilon)

    @property
    def _error_near_zero(self) -> float:
        return _NEAR_ZERO_ROUNDINGS * self._working_epsilon * self.scale.typical

    @cached_property
    def _update(self) -> tuple[Array, Scale] | None:
        """Each element's change, and their scale. None if the output is judged by its values alone."""
        is_loosened = self.tolerance.atol is not None or self.rtol > self._type.rtol
        if self.before is None or is_loosened or not self.rtol:
            return None
        changes = self.values.astype(np.float64) - self.before.astype(np.float64)
        scale = scale_of(changes, self.where)
        # A kernel may be meant to give back its input, as a round trip is.
        if scale.typical <= self._error_near_zero:
            return None
        return changes.reshape(-1), scale
