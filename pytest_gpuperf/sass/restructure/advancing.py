"""Moves loads from written memory ahead of the stores before them, so that a thread waits for several at once.

ptxas does that only for memory that nothing writes. It is legal past stores that cannot touch the same bytes.
"""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field

from xdsl.dialects.func import FuncOp
from xdsl.ir import Operation

from pytest_gpuperf.sass import dialect as sass
from pytest_gpuperf.sass.dialect import Value
from pytest_gpuperf.sass.nest.copier import Copier
from pytest_gpuperf.sass.nest.flow import cone, has_effect
from pytest_gpuperf.sass.nest.memory import Access, accesses_in, is_access
from pytest_gpuperf.sass.nest.ops import Loop, Nested, within
from pytest_gpuperf.sass.restructure.base import NestPass


@dataclass
class _Stretch:
    """Steps whose loads can all come first."""

    steps: list[Operation] = field(default_factory=list)
    loads: list[Access] = field(default_factory=list)
    writes: list[Access] = field(default_factory=list)
    late: set[Value] = field(default_factory=set)  # what needs one of its loads or branches

    def has_room_for(self, load: Access, most_words: int) -> bool:
        words = sum(each.words for each in (*self.loads, load))
        return words <= most_words and not any(map(load.may_overlap, self.writes))

    def add(self, op: Operation) -> None:
        self.steps.append(op)
        self.writes += [access for access in accesses_in([op]) if access.writes]
        if isinstance(op, sass.Effect | Nested) or not self.late.isdisjoint(op.operands):
            self.late.update(op.results)

    def reordered(self) -> list[Operation]:
        if all(load.is_fixed for load in self.loads):
            return self.steps
        first = cone(self.steps, [result for load in self.loads for result in load.op.results])
        return list(dict.fromkeys([*first, *self.steps]))


def _is_passable(op: Operation) -> bool:
    return not any(isinstance(inner, Loop) or (has_effect(inner) and not is_access(inner)) for inner in within(op))


def _stretches(steps: Sequence[Operation], most_words: int) -> Iterator[_Stretch]:
    stretch = _Stretch()
    for op in steps:
        if isinstance(op, sass.Load) and (load := Access(op)).space == "global":
            if not stretch.has_room_for(load, most_words):
                yield stretch
                stretch = _Stretch()
            if stretch.late.isdisjoint(op.operands):
                stretch.loads.append(load)
        stretch.add(op)
        if not _is_passable(op):
            yield stretch
            stretch = _Stretch()
    yield stretch


class _Advancer(Copier):
    def __init__(self, kernel: FuncOp, most_words: int) -> None:
        super().__init__(kernel)
        self._most_words = most_words

    def steps(self, ops: Iterable[Operation]) -> None:
        for stretch in _stretches([op for op in ops if op in self.needed], self._most_words):
            super().steps(stretch.reordered())


@dataclass(frozen=True)
class AdvanceLoads(NestPass):
    name = "advance-loads"

    words_in_flight: int

    def apply(self, kernel: FuncOp) -> FuncOp:
        loads = [access for access in accesses_in([kernel]) if access.space == "global" and not access.writes]
        if all(load.is_fixed for load in loads):
            return kernel
        return _Advancer(kernel, self.words_in_flight).run()
