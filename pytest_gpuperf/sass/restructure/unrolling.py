"""Unrolls loops: short ones whole, long ones by a factor. Legal always."""

from dataclasses import dataclass

from xdsl.dialects.func import FuncOp
from xdsl.ir import Operation

from pytest_gpuperf.sass.dialect import Value, flag
from pytest_gpuperf.sass.nest.copier import Copier
from pytest_gpuperf.sass.nest.emitter import Values
from pytest_gpuperf.sass.nest.memory import accesses_in
from pytest_gpuperf.sass.nest.ops import Loop, Nested, Repeat, While, within
from pytest_gpuperf.sass.nest.ranges import interval, known
from pytest_gpuperf.sass.nest.size import instructions, size
from pytest_gpuperf.sass.restructure.base import NestPass

_LARGEST_FACTOR = 32
# Beyond this, a trip's own branch and counter are too small a share to matter.
_MOST_INSTRUCTIONS_IN_TRIP = 256


def _unrolled_size(op: Operation, most_trips: int) -> int | None:
    """None if it has a loop that would stay."""
    if not isinstance(op, Nested):
        return instructions(op)
    if isinstance(op, While):
        return None
    trips = known(op.count) if isinstance(op, Repeat) else 1
    sizes = [_unrolled_size(inner, most_trips) for inner in op.steps]
    if trips is None or trips > most_trips or None in sizes:
        return None
    return trips * sum(filter(None, sizes))


def write_trips(copier: Copier, op: Repeat, first: Value, trips: int, carried: Values) -> Values:
    for trip in range(trips):
        carried = copier.trip(op, copier.e.add(first, trip), carried)
    return carried


@dataclass(frozen=True)
class UnrollShortLoops(NestPass):
    name = "unroll-short-loops"

    most_trips: int
    most_instructions: int

    def apply(self, kernel: FuncOp) -> FuncOp:
        return _Unroller(kernel, self).run()


class _Unroller(Copier):
    def __init__(self, kernel: FuncOp, limits: UnrollShortLoops) -> None:
        super().__init__(kernel)
        self._limits = limits

    def repeat(self, op: Repeat) -> Values:
        unrolled, trips = _unrolled_size(op, self._limits.most_trips), known(op.count)
        if unrolled is None or trips is None or unrolled > self._limits.most_instructions:
            return super().repeat(op)
        return write_trips(self, op, self.e.constant(0), trips, self.initial(op))


def unrolling_factor(loaded_words: float, trip_instructions: float, words_in_flight: int) -> int:
    factor = 1
    while factor < _LARGEST_FACTOR:
        if 2 * factor * loaded_words > words_in_flight or 2 * factor * trip_instructions > _MOST_INSTRUCTIONS_IN_TRIP:
            break
        factor *= 2
    return factor


class _Batcher(Copier):
    def __init__(self, kernel: FuncOp, words_in_flight: int) -> None:
        super().__init__(kernel)
        self._words_in_flight = words_in_flight

    def repeat(self, op: Repeat) -> Values:
        is_innermost = not any(isinstance(inner, Loop) for step in op.steps for inner in within(step))
        if not is_innermost or flag(op, "prefetches"):
            return super().repeat(op)
        e, count = self.e, self[op.count]
        words = sum(-(-access.size_bytes // 4) for access in accesses_in(op.steps) if not access.writes)
        factor = unrolling_factor(words, size(op.steps), self._words_in_flight)
        if factor == 1 or interval(count).low < 0:
            return super().repeat(op)
        batches, rest = e.divided(count, factor)
        done = e.mul(batches, factor)

        def batch(index: Value, carried: Values) -> Values:
            return write_trips(self, op, e.mul(index, factor), factor, carried)

        values = e.repeat(batches, self.initial(op), batch)
        if (trips := known(rest)) is not None:
            return write_trips(self, op, done, trips, values)
        return e.repeat(rest, values, lambda index, carried: self.trip(op, e.add(done, index), carried))


@dataclass(frozen=True)
class UnrollLongLoops(NestPass):
    """So that a thread has several loads in flight, and neighbouring ones can be joined."""

    name = "unroll-long-loops"

    words_in_flight: int

    def apply(self, kernel: FuncOp) -> FuncOp:
        return _Batcher(kernel, self.words_in_flight).run()
