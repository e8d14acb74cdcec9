"""Says what is wrong with an output, from its values after the runs with each poison."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np

from pytest_gpuperf.equivalence import Mask, Mismatch, Tolerance, bits, find_mismatch, max_ulps, parts
from pytest_gpuperf.gate.expect import Expectation
from pytest_gpuperf.model.buffers import POISONS
from pytest_gpuperf.workload.arrays import Array, Out, Output


@dataclass(frozen=True)
class Diagnosis:
    problems: list[str]
    repeatable: bool
    ulps_from_vendor: int | None
    is_missed: bool  # whether a sample of blocks left nothing to look at


def _distinct(runs: Sequence[Array]) -> list[Array]:
    return list({id(run): run for run in runs}.values())


def _split(array: Array, expectation: Expectation) -> list[Array]:
    return [part for _, part in parts(array, expectation.output.dtype)]


def _mask_for(part: Array, output: Output) -> Mask:
    """An output's `where`, spread over the further axes of a field that is an array."""
    if not isinstance(output, Out) or output.where is None:
        return None
    further_axes = tuple(range(output.where.ndim, part.ndim))
    return np.broadcast_to(np.expand_dims(output.where, further_axes), part.shape).copy()


def _narrowed(where: Mask, reached: Array | None, index: int) -> Mask:
    if reached is None:
        return where
    touched: Array = bits(list(parts(reached))[index][1]) != 0
    return touched if where is None else where & touched


def diagnose(
    name: str,
    runs: Sequence[Array],
    expectation: Expectation,
    vendor: Array | None,
    reached: Array | None = None,
    vendor_reached: Array | None = None,
) -> Diagnosis:
    """Runs with equal bytes are one object. With no reference, the vendor build's output stands in.

    If only some blocks ran, `reached` is like the output, with some bit set in each number that they wrote.
    """
    output, reference = expectation.output, expectation.reference
    target, source = (vendor, "the vendor build") if reference is None else (reference, "the reference")
    split = {id(run): _split(run, expectation) for run in _distinct(runs)}
    problems: list[str] = []
    repeatable, ulps = True, 0
    is_missed = reached is not None or vendor_reached is not None
    for index, (suffix, first) in enumerate(parts(runs[0])):
        where = _mask_for(first, output)
        where = _narrowed(where, reached, index)
        compared = _narrowed(where, vendor_reached, index)
        where = compared if reference is None else where
        is_missed &= where is not None and not where.any()
        values = [split[id(run)][index] for run in runs]
        wanted = None if target is None else _split(target, expectation)[index]
        subject = _Subject(f"`{name}{suffix}`", values, where, expectation.tolerance, isinstance(output, Out))
        problems += list(subject.problems(wanted, source))
        repeatable &= not any(max_ulps(values[0], other, where) for other in _distinct(values)[1:])
        if vendor is not None and vendor is not runs[0]:
            ulps = max(ulps, max_ulps(first, _split(vendor, expectation)[index], compared))
    return Diagnosis(problems, repeatable, None if vendor is None else ulps, is_missed and runs[0].size > 0)


@dataclass(frozen=True)
class _Subject:
    label: str
    runs: list[Array]
    where: Mask
    tolerance: Tolerance
    is_poisoned: bool

    def _at(self, flat: int) -> str:
        shape = self.runs[0].shape
        return str(flat if len(shape) < 2 else tuple(map(int, np.unravel_index(flat, shape))))

    def problems(self, expected: Array | None, source: str) -> Iterator[str]:
        """The cause before the symptom: an element never written is also a wrong one."""
        unwritten = self._unwritten()
        written = self.where
        if unwritten is not None:
            written = ~unwritten if written is None else written & ~unwritten
        mismatches = (
            find_mismatch(run, expected, self.tolerance, written)
            for run in _distinct(self.runs)
            if expected is not None
        )
        mismatch = next(filter(None, mismatches), None)
        unstable = self._instability(written) if mismatch or expected is None else None
        if unstable:
            yield unstable
            return
        if unwritten is not None:
            count = int(unwritten.sum())
            more = f", nor were {count - 1} more" if count > 1 else ""
            yield (
                f"element {self._at(int(unwritten.argmax()))} of {self.label} was never written{more}. "
                "If that is meant, give Out a mask with where="
            )
        if mismatch:
            yield self._difference(mismatch, source)

    def _unwritten(self) -> Mask:
        first, second, _ = self.runs
        if not self.is_poisoned or first is second:
            return None
        patterns = [int.from_bytes(bytes([poison]) * first.itemsize) for poison in POISONS]
        unwritten: Array = (bits(first) == patterns[0]) & (bits(second) == patterns[1])
        if self.where is not None:
            unwritten &= self.where
        return unwritten if unwritten.any() else None

    def _instability(self, where: Mask) -> str | None:
        first, second, again = self.runs
        if again is not first and (varies := find_mismatch(again, first, self.tolerance, where)):
            return (
                f"{self.label} differs from run to run on the same inputs: element {self._at(varies.index)} was "
                f"{varies.expected:.9g}, then {varies.actual:.9g}. Look for a race, or for state kept between launches"
            )
        if second is not first and (depends := find_mismatch(second, first, self.tolerance, where)):
            memory = "what it held before, or on" if self.is_poisoned else "undefined memory, such as"
            advice = "Write it before reading it, or pass InOut" if self.is_poisoned else "Check the indexing"
            return (
                f"{self.label} depends on {memory} a Scratch with no fill or what lies outside the arrays: "
                f"element {self._at(depends.index)} was {depends.expected:.9g} with one poison pattern there, "
                f"and {depends.actual:.9g} with another. {advice}"
            )
        return None

    def _difference(self, worst: Mismatch, source: str) -> str:
        extent = f"{worst.count} of {self.runs[0].size} elements differ"
        if math.isnan(worst.actual):
            index = self._at(worst.index)
            return f"{self.label} has NaN at index {index}, where {source} has {worst.expected:.9g} ({extent})"
        got, expected = (
            f"{value:.9g}" if isinstance(value, float) else value for value in (worst.actual, worst.expected)
        )
        return (
            f"{self.label} differs from {source}, worst at index {self._at(worst.index)}: got {got}, expected "
            f"{expected}, an error of {worst.error:.3g} against a tolerance of {worst.allowed:.3g} "
            f"(rtol={worst.rtol:.3g}, atol={worst.atol:.3g}; {extent})"
        )
