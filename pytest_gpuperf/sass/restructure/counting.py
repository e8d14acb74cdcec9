"""Turns a loop into one with a count, and its counters and walking pointers into sums of the trip's index.

Legal where the loop ends by comparing a counter with a limit, and the launch bounds both.
"""

from dataclasses import dataclass

from xdsl.dialects import arith
from xdsl.dialects.builtin import i1
from xdsl.dialects.func import FuncOp
from xdsl.ir import Block

from pytest_gpuperf.sass import dialect as sass
from pytest_gpuperf.sass.dialect import Value
from pytest_gpuperf.sass.folding import constant_of, made_by, relation_of
from pytest_gpuperf.sass.nest.affine import Affine, Interval
from pytest_gpuperf.sass.nest.copier import Copier
from pytest_gpuperf.sass.nest.emitter import Values
from pytest_gpuperf.sass.nest.flow import cone
from pytest_gpuperf.sass.nest.ops import While, block_of
from pytest_gpuperf.sass.nest.ranges import Form, as_signed, as_unsigned, bounds, form_of
from pytest_gpuperf.sass.restructure.base import NestPass
from pytest_gpuperf.sass.restructure.hoisting import invariant_steps

_OPPOSITES = {"eq": "ne", "ne": "eq", "lt": "ge", "ge": "lt", "gt": "le", "le": "gt"}
# Limits within this leave a 32-bit counter room for its last step, so that it cannot wrap.
_BOUNDED = Interval.of_signed(31)


@dataclass(frozen=True)
class _Test:
    """The loop goes on while `left` stands in this order to `right`."""

    order: str
    is_signed: bool
    left: Value
    right: Value


def _test_of(goes_on: Value) -> _Test | None:
    negated = made_by(goes_on, arith.XOrIOp)
    is_negated = bool(negated) and constant_of(negated[1]) == 1
    op = (negated[0] if is_negated else goes_on).owner
    if not isinstance(op, arith.CmpiOp) or op.lhs.type == i1:
        return None
    relation = relation_of(op.properties)
    order = _OPPOSITES[relation[-2:]] if is_negated else relation[-2:]
    return _Test(order, relation[0] != "u", op.lhs, op.rhs)


class _Probe:
    """One trip of a loop, written apart from the nest with its carried values unknown."""

    def __init__(self, outer: Copier, loop: While) -> None:
        self.e, self._block = outer.e, Block(arg_types=[value.type for value in loop.carried])
        kept = outer.kept(loop, loop.yielded)
        self.e.counters.update(self._block.args)
        trip = outer.fork(zip(loop.carried, self._block.args, strict=True))
        wanted = [value for value in kept if not isinstance(value.owner, arith.BitcastOp)]
        with self.e.inside(self._block):
            trip.steps(cone(loop.steps, [*wanted, loop.goes_on]))
        self.test = _test_of(trip[loop.goes_on])
        self.yielded = {position: trip[value] for position, value in enumerate(loop.yielded) if value in wanted}
        self.counters: dict[Value, tuple[Form, int]] = {}  # each one's first value, and its step
        for position, value in self.yielded.items():
            step = form_of(value) - Affine.of(self._block.args[position])
            if not step.terms and loop.results[position] in outer.needed:
                self.counters[self._block.args[position]] = form_of(outer[loop.initial[position]]), step.constant

    def counter_at(self, position: int) -> tuple[Form, int] | None:
        return self.counters.get(self._block.args[position])

    def progression(self, value: Value) -> tuple[Form, int] | None:
        """What it is on the first trip, and what each trip adds."""
        form = form_of(value)
        first: Form = Affine({}, form.constant)
        step = 0
        for unknown, factor in form.terms.items():
            if unknown in self.counters and sass.width(unknown.type) >= sass.width(value.type):
                first += self.counters[unknown][0] * factor
                step += self.counters[unknown][1] * factor
            elif block_of(unknown) is self._block:
                return None
            else:
                first += Affine.of(unknown) * factor
        return first, step

    def _gap(self, test: _Test) -> tuple[Form, int] | None:
        """The progression of `left` less `right`."""
        left, right = self.progression(test.left), self.progression(test.right)
        if not (left and right):
            return None
        step = left[1] - right[1]
        if test.order == "ne" or any(value.type == sass.POINTER for value in left[0].terms):
            return as_signed(self.e.sum(left[0] - right[0], test.left.type)), step
        exact = as_signed if test.is_signed else as_unsigned
        start, limit = (exact(self.e.sum(side[0], test.left.type)) for side in (left, right))
        if not (start and limit and _BOUNDED.holds(bounds(start)) and _BOUNDED.holds(bounds(limit))):
            return None
        may_wrap = not test.is_signed and min(left[1], right[1]) < -min(bounds(start).low, bounds(limit).low)
        return None if may_wrap else (start - limit, step)

    def count(self) -> Value | None:
        gap = self.test and self._gap(self.test)
        if not (self.test and gap):
            return None
        (first, step), order = gap, self.test.order
        if order in ("gt", "ge") or (order == "ne" and step < 0):
            first, step = first * -1, -step
        distance = first * -1 + (order in ("le", "ge"))
        if order == "eq" or not 0 < step < _BOUNDED.high or not _BOUNDED.holds(bounds(distance)):
            return None
        if order == "ne" and not distance.terms and (distance.constant < 0 or distance.constant % step):
            return None
        further, _ = self.e.divided(self.e.most(self.e.sum(distance + (step - 1)), 0), step)
        return self.e.add(further, 1)


class _Counter(Copier):
    def repeat_while(self, op: While) -> Values:
        self.steps(invariant_steps(op))
        probe = _Probe(self, op)
        count = probe.count()
        if count is None:
            return super().repeat_while(op)
        kept = [result.index for result in op.results if result in self.needed]
        data = [position for position in kept if not probe.counter_at(position)]

        def trip(index: Value, carried: Values) -> Values:
            self.define([op.carried[position] for position in data], carried)
            for position in kept:
                if counter := probe.counter_at(position):
                    self.values[op.carried[position]] = self._after(index, counter, op.carried[position])
            self.steps(op.steps)
            return [self[op.yielded[position]] for position in data]

        initial = [self[op.initial[position]] for position in data]
        results = dict(zip(data, self.e.repeat(count, initial, trip), strict=True))
        for position in kept:
            if position in probe.yielded and (progression := probe.progression(probe.yielded[position])):
                results[position] = self._after(self.e.sub(count, 1), progression, op.results[position])
        return [results[position] for position in kept]

    def _after(self, trips: Value, progression: tuple[Form, int], like: Value) -> Value:
        first, step = progression
        return self.e.sum(first + as_signed(trips) * step, like.type)


@dataclass(frozen=True)
class CountLoops(NestPass):
    name = "count-loops"

    def apply(self, kernel: FuncOp) -> FuncOp:
        return _Counter(kernel).run()
