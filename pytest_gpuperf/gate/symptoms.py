"""Tells the causes of a wrong output apart, and puts each into words."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from pytest_gpuperf.equivalence.arrays import Mask, bits
from pytest_gpuperf.equivalence.compare import Mismatch, find_mismatch
from pytest_gpuperf.equivalence.distance import least_rtol
from pytest_gpuperf.equivalence.tolerance import Bounds, Tolerance, float_type
from pytest_gpuperf.workload.arrays import Array

# Later runs will add in other orders than the few that were seen.
_RTOL_MARGIN = 2
# A tolerance above this would let plainly wrong results pass.
_LARGEST_ADVISED_RTOL = 0.25


def distinct(runs: Sequence[Array]) -> list[Array]:
    return list({id(run): run for run in runs}.values())


def _shown(value: float) -> str:
    """An integer keeps all its digits."""
    return f"{value:.9g}" if isinstance(value, float) else str(value)


def _rounded_up(value: float) -> float:
    """To one significant digit."""
    unit = 10.0 ** math.floor(math.log10(value))
    return math.ceil(value / unit) * unit


@dataclass(frozen=True)
class Runs:
    """An array of plain numbers, after the run with each poison. The last run has the first's again."""

    label: str
    values: list[Array]
    where: Mask
    tolerance: Tolerance
    poisons: Sequence[bytes] | None  # the word that filled it before each run, if one did

    def problems(self, expected: Bounds | None, source: str) -> list[str]:
        """The cause before the symptom: an element never written is also a wrong one."""
        unwritten = self._unwritten()
        written = self.where
        if unwritten is not None:
            written = ~unwritten if written is None else written & ~unwritten
        bounds, mismatch = None, None
        if expected is not None:
            bounds = expected.narrowed(written)
            mismatches = (find_mismatch(run, bounds) for run in distinct(self.values))
            mismatch = next(filter(None, mismatches), None)
        if (mismatch or bounds is None) and (unstable := self._instability(written, bounds)):
            return [unstable]
        problems = self._never_written(unwritten)
        if mismatch:
            problems.append(self._difference(mismatch, source) + self._atomics_advice(written, bounds))
        return problems

    def unwritten_problems(self) -> list[str]:
        return self._never_written(self._unwritten())

    def _never_written(self, unwritten: Mask) -> list[str]:
        if unwritten is None:
            return []
        count = int(unwritten.sum())
        more = f", nor were {count - 1} more" if count > 1 else ""
        return [
            f"element {self._at(int(unwritten.argmax()))} of {self.label} was never written{more}. "
            "If that is meant, give Out a mask with where="
        ]

    def _bounds(self, values: Array, where: Mask) -> Bounds:
        return Bounds(values, self.values[0].dtype, self.tolerance, where)

    def _at(self, flat: int) -> str:
        shape = self.values[0].shape
        return str(flat if len(shape) < 2 else tuple(map(int, np.unravel_index(flat, shape))))

    def _unwritten(self) -> Mask:
        first, second, *_ = self.values
        if not self.poisons or first is second:
            return None
        unwritten = np.ones(first.shape, np.bool_) if self.where is None else self.where.copy()
        for run, poison in zip(self.values, self.poisons, strict=True):
            unwritten &= bits(run) == int.from_bytes(poison * (run.itemsize // len(poison)), "little")
        return unwritten if unwritten.any() else None

    def _instability(self, where: Mask, expected: Bounds | None) -> str | None:
        first, *_, again = self.values
        like_first = self._bounds(first, where)
        if again is not first and (varies := find_mismatch(again, like_first)):
            advice = self._atomics_advice(where, expected) or ". Look for a race, or for state kept between launches"
            return (
                f"{self.label} differs from run to run on the same inputs: element {self._at(varies.index)} was "
                f"{_shown(varies.expected)}, then {_shown(varies.actual)}{advice}"
            )
        _, *others = distinct(self.values[:-1])
        mismatches = (find_mismatch(other, like_first) for other in others)
        if not (depends := next(filter(None, mismatches), None)):
            return None
        values = f"element {self._at(depends.index)} was {_shown(depends.expected)}"
        if advice := self._atomics_advice(where, expected):
            values += f", then {_shown(depends.actual)}"
            return f"{self.label} differs from run to run on the same inputs: {values}{advice}"
        memory = "what it held before, or on" if self.poisons else "undefined memory, such as"
        advice = "Check the indexing"
        if self.poisons:
            advice += ". To read it before writing it, pass InOut"
        return (
            f"{self.label} depends on {memory} a Scratch with no fill or what lies outside the arrays: "
            f"{values} with one poison pattern there, and {_shown(depends.actual)} with another. {advice}"
        )

    def _atomics_advice(self, where: Mask, expected: Bounds | None) -> str:
        """Empty unless runs with the same poison differ, and nothing differs by more than rounding could explain."""
        first, *_, again = self.values
        like_first = self._bounds(first, where)
        if again is first or not least_rtol(again, like_first):
            return ""
        needed = max(least_rtol(run, expected or like_first) for run in distinct(self.values))
        # Rounding in a long sum costs up to about half of a type's digits.
        if not 0 < needed <= min(math.sqrt(float_type(first.dtype).epsilon), _LARGEST_ADVISED_RTOL / _RTOL_MARGIN):
            return ""
        return (
            ". The runs differ only by rounding, as they do when atomics add in varying order. "
            f"If so, rtol={_rounded_up(_RTOL_MARGIN * needed):.1g} is a tolerance that passes; if not, look for a race"
        )

    def _difference(self, worst: Mismatch, source: str) -> str:
        extent = f"{worst.count} of {self.values[0].size} elements differ"
        if math.isnan(worst.actual):
            index = self._at(worst.index)
            return f"{self.label} has NaN at index {index}, where {source} has {worst.expected:.9g} ({extent})"
        got, expected = _shown(worst.actual), _shown(worst.expected)
        difference = (
            f"{self.label} differs from {source}, worst at index {self._at(worst.index)}: got {got}, expected "
            f"{expected}, an error of {worst.error:.3g} against a tolerance of {worst.allowed:.3g}"
        )
        if worst.before is not None:
            return (
                f"{difference} ({extent}). It held {worst.before:.9g} before, and an update in place is judged by "
                "the size of its change. To judge only the values, give atol="
            )
        difference += f" (rtol={worst.rtol:.3g}, atol={worst.atol:.3g}; {extent})"
        if worst.is_in_small_region:
            difference += (
                ". That atol comes from this region of the output, which is much smaller than the rest. "
                "If it is what is left when larger values cancel, give atol="
            )
        return difference
