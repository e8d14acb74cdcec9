"""Says what is wrong with an output, from its values after the runs with each poison."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

from pytest_gpuperf.equivalence.arrays import Mask, bits, parts
from pytest_gpuperf.equivalence.distance import least_rtol, max_ulps
from pytest_gpuperf.equivalence.tolerance import Tolerance
from pytest_gpuperf.gate.expect import Expectation
from pytest_gpuperf.gate.own_check import own_check_problems
from pytest_gpuperf.gate.symptoms import Runs, distinct
from pytest_gpuperf.model.poisons import POISONS, Poison
from pytest_gpuperf.workload.arrays import Array, Out, Output, dtype_name


@dataclass(frozen=True)
class Diagnosis:
    problems: list[str]
    repeatable: bool
    ulps_from_vendor: int | None
    rtol_from_vendor: float  # the least that covers the difference
    is_missed: bool  # whether a sample of blocks left nothing to look at


def _narrowed(where: Mask, reached: Array | None, index: int) -> Mask:
    if reached is None:
        return where
    touched: Array = bits(list(parts(reached))[index][1]) != 0
    return touched if where is None else where & touched


def _poisons_in(output: Output, poisons: Sequence[Poison]) -> list[bytes] | None:
    if not isinstance(output, Out):
        return None
    dtype = dtype_name(output.dtype)
    return [poison.word_for(dtype) for poison in poisons]


def diagnose(
    name: str,
    runs: Sequence[Array],
    expectation: Expectation,
    vendor: Array | None,
    reached: Array | None = None,
    vendor_reached: Array | None = None,
    poisons: Sequence[Poison] = POISONS,
    *,
    is_emulated: bool = False,
) -> Diagnosis:
    """Runs with equal bytes are one object. With no reference, the vendor build's output stands in.

    If only some blocks ran, `reached` is like the output, with some bit set in each number that they wrote.
    """
    reference = expectation.reference
    wanted, source = (vendor, "the vendor build") if reference is None else (reference, "the reference")
    tolerance = replace(expectation.tolerance, is_emulated=is_emulated)
    poison_words = _poisons_in(expectation.output, poisons)
    problems: list[str] = []
    repeatable, ulps, rtol = True, 0, 0.0
    is_missed = reached is not None or vendor_reached is not None
    for index, (label, values) in enumerate(_split(name, runs, expectation)):
        where = _narrowed(expectation.where(index), reached, index)
        compared = _narrowed(where, vendor_reached, index)
        where = compared if reference is None else where
        is_missed &= where is not None and not where.any()
        part = Runs(label, values, where, tolerance, poison_words)
        if expectation.check:
            problems += part.unwritten_problems()
            continue
        expected = None if wanted is None else expectation.bounds(wanted, index, tolerance)
        problems += part.problems(expected, source)
        repeatable &= not any(max_ulps(values[0], other, where) for other in distinct(values)[1:])
        if vendor is not None and vendor is not runs[0]:
            like_vendor = expectation.bounds(vendor, index, Tolerance()).narrowed(compared)
            if apart := max_ulps(values[0], like_vendor.values, compared):
                ulps = max(ulps, apart)
                rtol = max(rtol, least_rtol(values[0], like_vendor))
    if expectation.check and not problems:
        problems += own_check_problems(name, distinct(runs), expectation.check)
    return Diagnosis(problems, repeatable, None if vendor is None else ulps, rtol, is_missed and runs[0].size > 0)


def _split(name: str, runs: Sequence[Array], expectation: Expectation) -> list[tuple[str, list[Array]]]:
    """Each part's label, and its values in each run. Equal runs stay one object."""
    split = []
    for index, (suffix, _) in enumerate(parts(runs[0])):
        values = {id(run): expectation.part(run, index) for run in runs}
        split.append((f"`{name}{suffix}`", [values[id(run)] for run in runs]))
    return split
