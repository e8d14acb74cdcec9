"""Unrolls a long loop by a factor, so that several loads are in flight and neighbours can be joined. Legal always."""

from dataclasses import dataclass

from xdsl.dialects.func import FuncOp

from pytest_gpuperf.sass.dialect import Value, flag
from pytest_gpuperf.sass.nest.copier import Copier
from pytest_gpuperf.sass.nest.emitter import Values
from pytest_gpuperf.sass.nest.flow import cone
from pytest_gpuperf.sass.nest.memory import accesses_in
from pytest_gpuperf.sass.nest.ops import Repeat, has_loop
from pytest_gpuperf.sass.nest.ranges import interval, known
from pytest_gpuperf.sass.nest.size import size
from pytest_gpuperf.sass.restructure.base import NestPass
from pytest_gpuperf.sass.restructure.unrolling import write_trips

_LARGEST_FACTOR = 32
# Beyond this, a trip's own branch and counter are too small a share to matter.
_MOST_INSTRUCTIONS_IN_TRIP = 256


def unrolling_factor(loaded_words: float, trip_instructions: float, words_in_flight: int) -> int:
    factor = 1
    while factor < _LARGEST_FACTOR:
        if 2 * factor * loaded_words > words_in_flight or 2 * factor * trip_instructions > _MOST_INSTRUCTIONS_IN_TRIP:
            break
        factor *= 2
    return factor


def _held_words(loop: Repeat) -> int:
    """The loaded words that a trip holds at once. A gathered word takes over the register of its index."""
    loads = [access for access in accesses_in(loop.steps) if not access.writes]
    addressing = set(cone(loop.steps, [load.op.operands[0] for load in loads]))
    return sum(load.words for load in loads if load.op not in addressing)


class _Batcher(Copier):
    def __init__(self, kernel: FuncOp, words_in_flight: int) -> None:
        super().__init__(kernel)
        self._words_in_flight = words_in_flight

    def repeat(self, op: Repeat) -> Values:
        if has_loop(op.steps) or flag(op, "prefetches"):
            return super().repeat(op)
        e, count = self.e, self[op.count]
        factor = unrolling_factor(_held_words(op), size(op.steps), self._words_in_flight)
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
    name = "unroll-long-loops"

    words_in_flight: int

    def apply(self, kernel: FuncOp) -> FuncOp:
        return _Batcher(kernel, self.words_in_flight).run()
