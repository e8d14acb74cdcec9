"""Turns a loop into one with a count, and its counters and walking pointers into sums of the trip's index.

Legal where the loop ends by comparing a counter with a steady limit. The counter is taken to reach that without
wrapping around, and in fewer than 2^31 trips, which alone would take a thread many seconds.
"""

from dataclasses import dataclass

from xdsl.dialects import arith
from xdsl.dialects.builtin import i1, i32, i64
from xdsl.dialects.func import FuncOp
from xdsl.ir import Attribute, Block

from pytest_gpuperf.sass import dialect as sass
from pytest_gpuperf.sass.dialect import Value
from pytest_gpuperf.sass.folding import constant_of, made_by, relation_of
from pytest_gpuperf.sass.nest.affine import Affine, Interval
from pytest_gpuperf.sass.nest.copier import Copier
from pytest_gpuperf.sass.nest.emitter import Values
from pytest_gpuperf.sass.nest.flow import cone
from pytest_gpuperf.sass.nest.ops import MOST_TRIPS, While, block_of
from pytest_gpuperf.sass.nest.ranges import Form, as_signed, as_unsigned, bounds, form_of, interval
from pytest_gpuperf.sass.restructure.base import NestPass
from pytest_gpuperf.sass.restructure.hoisting import invariant_steps

_OPPOSITES = {"eq": "ne", "ne": "eq", "lt": "ge", "ge": "lt", "gt": "le", "le": "gt"}
_WORD, _SMALL = Interval.of_signed(32), Interval.of_signed(31)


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

    def _exactly(self, form: Form, kind: Attribute, *, is_signed: bool) -> Form:
        """The number that a register holds. No long counter comes near its sign bit."""
        value = self.e.sum(form, kind)
        if is_signed or sass.width(kind) > 32:
            return as_signed(value)
        return as_unsigned(value) or as_signed(self.e.resize(value, i64))

    def _distance(self, test: _Test) -> tuple[Form, int] | None:
        """How far the counter is from its limit after the first trip, and how much nearer each trip brings it."""
        left, right, kind = self.progression(test.left), self.progression(test.right), test.left.type
        if not (left and right) or test.order == "eq":
            return None
        if test.order in ("gt", "ge") or (test.order == "ne" and left[1] < right[1]):
            left, right = right, left
        step, is_inclusive = left[1] - right[1], test.order in ("le", "ge")
        if test.order == "ne" or any(value.type == sass.POINTER for value in left[0].terms):
            gap = right[0] - left[0]
            is_small = _SMALL.holds(interval(self.e.sum(gap, kind)))  # then it is negative only where no trip runs
            return self._exactly(gap, kind, is_signed=is_small) + is_inclusive, step
        low, high = (self._exactly(side[0], kind, is_signed=test.is_signed) for side in (left, right))
        may_pass_zero = not test.is_signed and min(left[1], right[1]) < -min(bounds(low).low, bounds(high).low)
        return None if may_pass_zero else (high - low + is_inclusive, step)

    def count(self) -> Value | None:
        e, found = self.e, self.test and self._distance(self.test)
        if not (self.test and found):
            return None
        distance, step = found
        misses_limit = self.test.order == "ne" and not distance.terms and distance.constant % max(step, 1)
        if not 0 < step <= MOST_TRIPS or misses_limit:
            return None
        rounded = distance + (step - 1)
        further, _ = e.divided(e.most(e.sum(rounded, i32 if _WORD.holds(bounds(rounded)) else i64), 0), step)
        return e.add(e.resize(e.least(further, MOST_TRIPS - 1), i32), 1)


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
