"""Unrolls short loops whole, triangular ones too. Legal always."""

from collections.abc import Sequence
from dataclasses import dataclass

from xdsl.dialects.func import FuncOp
from xdsl.ir import Operation

from pytest_gpuperf.sass import dialect as sass
from pytest_gpuperf.sass.dialect import Value
from pytest_gpuperf.sass.graph import closure
from pytest_gpuperf.sass.nest.copier import Copier
from pytest_gpuperf.sass.nest.emitter import Values
from pytest_gpuperf.sass.nest.ops import Loop, Nested, Repeat, When, While
from pytest_gpuperf.sass.nest.ranges import interval, known
from pytest_gpuperf.sass.nest.size import instructions
from pytest_gpuperf.sass.restructure.base import NestPass

_TRIANGULAR_SHARE = 0.4  # of a loop or a branch that outer indices decide, about so much is left


def _sources(value: Value) -> Sequence[Value]:
    op = value.owner
    if isinstance(op, When):
        return [op.operands[0], op.yielded[op.results.index(value)]]
    return op.operands if isinstance(op, Operation) and not isinstance(op, Loop | sass.Effect) else ()


def _follows_from(value: Value, indices: Sequence[Value]) -> bool:
    """Whether it is known once they are."""
    leaves = [source for source in closure([value], _sources) if not _sources(source)]
    return all(leaf in indices or known(leaf) is not None for leaf in leaves)


def _unrolled_size(op: Operation, most_trips: int, outer: Sequence[Value] = ()) -> float | None:
    """None if it has a loop that would stay. `outer` are the indices of the loops that are unrolled with it."""
    if not isinstance(op, Nested):
        return instructions(op)
    if isinstance(op, While):
        return None
    is_triangular = known(op.operands[0]) is None and _follows_from(op.operands[0], outer)
    share = _TRIANGULAR_SHARE if is_triangular else 1
    if isinstance(op, Repeat):
        most = interval(op.count).high
        if most > most_trips or not _follows_from(op.count, outer):
            return None
        share, outer = share * most, [*outer, op.index]
    sizes = [_unrolled_size(inner, most_trips, outer) for inner in op.steps]
    return None if None in sizes else share * sum(filter(None, sizes))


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
        self._limits, self._is_inside = limits, False

    def repeat(self, op: Repeat) -> Values:
        trips = known(self[op.count])
        if trips is None or not (self._is_inside or self._is_short(op)):
            return super().repeat(op)
        inner = self.fork()
        inner._is_inside = True
        return write_trips(inner, op, self.e.constant(0), trips, self.initial(op))

    def _is_short(self, op: Repeat) -> bool:
        unrolled = _unrolled_size(op, self._limits.most_trips)
        return unrolled is not None and unrolled <= self._limits.most_instructions
