"""Keeps sums in registers where a loop adds into memory.

Legal where no other access of the thread can touch the same bytes in between. Other threads cannot, or they would race.
"""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import islice

from xdsl.dialects.func import FuncOp
from xdsl.ir import Operation

from pytest_gpuperf.sass import dialect as sass
from pytest_gpuperf.sass.dialect import Value
from pytest_gpuperf.sass.nest.copier import Copier, own_attributes, tidied
from pytest_gpuperf.sass.nest.emitter import Values
from pytest_gpuperf.sass.nest.flow import cone
from pytest_gpuperf.sass.nest.memory import Access, accesses_in, defined_in, parameters_of
from pytest_gpuperf.sass.nest.ops import Loop, Nested, Numbers, Repeat, While, numbers
from pytest_gpuperf.sass.nest.ranges import interval
from pytest_gpuperf.sass.restructure.base import NestPass
from pytest_gpuperf.sass.restructure.forwarding import ForwardStores

_MOST_KEPT_WORDS = 160  # of a thread's 255 registers
_SUMMED = "summed_parameters"


def _cells(loop: Loop) -> list[list[Access]]:
    """The accesses to each place that every trip stores to, and that nothing else in the loop can touch."""
    if isinstance(loop, Repeat) and interval(loop.count).low < 1:
        return []
    changing = defined_in(loop)
    by_place: dict[object, list[Access]] = defaultdict(list)
    others = []
    for access in accesses_in(loop.steps):
        is_steady = access.op.parent is loop.body and changing.isdisjoint(access.address.terms)
        if is_steady and access.is_plain and not access.is_fixed:
            by_place[access.place].append(access)
        elif not access.is_fixed:
            others.append(access)
    cells = []
    for own in by_place.values():
        is_alone = not any(own[0].may_overlap(other[0]) for other in by_place.values() if other is not own)
        is_alone = is_alone and not any(own[0].may_overlap(other, changing) for other in others)
        if is_alone and any(access.writes for access in own):
            cells.append(own)
    return cells if sum(len(own[0].moved) for own in cells) <= _MOST_KEPT_WORDS else []


class _Keeper(Copier):
    def __init__(self, kernel: FuncOp) -> None:
        super().__init__(kernel)
        self._cell_of: dict[Operation, Access] = {}  # by each access, the first to its place
        self._held: dict[Access, Values] = {}

    def effect(self, op: Operation) -> Values:
        cell = self._cell_of.get(op)
        if cell is None:
            return super().effect(op)
        if isinstance(op, sass.Load):
            return self._held[cell]
        self._held[cell] = self.all(Access(op).moved)
        return ()

    def nested(self, op: Nested) -> Values:
        cells = _cells(op) if isinstance(op, Loop) else []
        if not (cells and isinstance(op, Loop)):
            return super().nested(op)
        self._cell_of |= {access.op: own[0] for own in cells for access in own}
        firsts = [own[0] for own in cells]
        self.steps(cone(op.steps, [first.op.operands[0] for first in firsts]))
        addresses = [self[first.op.operands[0]] for first in firsts]
        initial = self.initial(op)
        held = [value for first in firsts for value in self._value_before(first)]
        results = self._loop(op, [*initial, *held], firsts)
        self._hold(firsts, results[len(initial) :])
        for own, address in zip(cells, addresses, strict=True):
            store = next(access.op for access in own if access.writes)
            self.e.effect(sass.Store, [address, *self._held[own[0]]], (), own_attributes(store))
        return results[: len(initial)]

    def _value_before(self, first: Access) -> Values:
        if first.writes:
            return [self.e.zero(value.type) for value in first.moved]
        return super().effect(first.op)

    def _hold(self, firsts: Sequence[Access], values: Values) -> None:
        rest = iter(values)
        for first in firsts:
            self._held[first] = list(islice(rest, len(first.moved)))

    def _loop(self, op: Loop, initial: Values, firsts: Sequence[Access]) -> Values:
        own = self.kept(op, op.carried)

        def trip(carried: Values) -> Values:
            self.define(own, carried[: len(own)])
            self._hold(firsts, carried[len(own) :])
            yielded = self.region(op)
            return [*yielded, *(value for first in firsts for value in self._held[first])]

        if isinstance(op, While):
            return self.e.repeat_while(initial, lambda carried: (trip(carried), self[op.goes_on]))
        assert isinstance(op, Repeat)

        def counted_trip(index: Value, carried: Values) -> Values:
            self.values[op.index] = index
            return trip(carried)

        return self.e.repeat(self[op.count], initial, counted_trip)


@dataclass(frozen=True)
class KeepSums(NestPass):
    name = "keep-sums"

    def apply(self, kernel: FuncOp) -> FuncOp:
        while True:  # what leaves an inner loop may then leave the outer one
            kernel = ForwardStores().apply(kernel)
            keeper = _Keeper(kernel)
            loops = [op for op in kernel.walk() if isinstance(op, Loop) and op in keeper.needed]
            cells = [cell for loop in loops for cell in _cells(loop)]
            if not cells:
                return tidied(kernel)
            parameters = {*summed_parameters(kernel), *parameters_of(kernel, [cell[0] for cell in cells])}
            kernel = keeper.run()
            kernel.attributes |= sass.attributes(kept_sums=True)
            kernel.attributes[_SUMMED] = Numbers(tuple(sorted(parameters)))


def summed_parameters(kernel: FuncOp) -> tuple[int, ...]:
    """The positions of the arrays whose sums were kept."""
    return numbers(kernel, _SUMMED) if _SUMMED in kernel.attributes else ()
