"""Turns a loop into one with a count, and its counters and walking pointers into sums of the trip's index.

Legal where the loop ends by comparing a counter with a steady limit, and `trip_count` can tell when.
"""

from dataclasses import dataclass

from xdsl.dialects import arith
from xdsl.dialects.builtin import i1
from xdsl.dialects.func import FuncOp
from xdsl.ir import Block

from pytest_gpuperf.sass import dialect as sass
from pytest_gpuperf.sass.dialect import Value
from pytest_gpuperf.sass.folding import constant_of, made_by, relation_of
from pytest_gpuperf.sass.nest.affine import Affine
from pytest_gpuperf.sass.nest.copier import Copier
from pytest_gpuperf.sass.nest.emitter import Values
from pytest_gpuperf.sass.nest.flow import cone
from pytest_gpuperf.sass.nest.ops import While, block_of
from pytest_gpuperf.sass.nest.ranges import Form, as_signed, form_of
from pytest_gpuperf.sass.restructure.base import NestPass
from pytest_gpuperf.sass.restructure.hoisting import invariant_steps
from pytest_gpuperf.sass.restructure.trip_counts import LoopTest, Progression, trip_count

_OPPOSITES = {"eq": "ne", "ne": "eq", "lt": "ge", "ge": "lt", "gt": "le", "le": "gt"}
_MIRRORED = {"gt": "lt", "ge": "le", "ne": "ne"}


class _Probe:
    """One trip of a loop, written apart from the nest with its carried values unknown."""

    def __init__(self, outer: Copier, loop: While) -> None:
        self._block = Block(arg_types=[value.type for value in loop.carried])
        kept = outer.kept(loop, loop.yielded)
        outer.e.counters.update(self._block.args)
        trip = outer.fork(zip(loop.carried, self._block.args, strict=True))
        wanted = [value for value in kept if not isinstance(value.owner, arith.BitcastOp)]
        with outer.e.inside(self._block):
            trip.steps(cone(loop.steps, [*wanted, loop.goes_on]))
        self._goes_on = trip[loop.goes_on]
        self.yielded = {position: trip[value] for position, value in enumerate(loop.yielded) if value in wanted}
        self._counters: dict[Value, Progression] = {}
        for position, value in self.yielded.items():
            step = form_of(value) - Affine.of(self._block.args[position])
            if not step.terms and loop.results[position] in outer.needed:
                first = form_of(outer[loop.initial[position]])
                self._counters[self._block.args[position]] = Progression(first, step.constant)

    def counter_at(self, position: int) -> Progression | None:
        return self._counters.get(self._block.args[position])

    def progression(self, value: Value) -> Progression | None:
        form = form_of(value)
        first: Form = Affine({}, form.constant)
        step = 0
        for unknown, factor in form.terms.items():
            if unknown in self._counters and sass.width(unknown.type) >= sass.width(value.type):
                first += self._counters[unknown].first * factor
                step += self._counters[unknown].step * factor
            elif block_of(unknown) is self._block:
                return None
            else:
                first += Affine.of(unknown) * factor
        return Progression(first, step)

    def test(self) -> LoopTest | None:
        negated = made_by(self._goes_on, arith.XOrIOp)
        is_negated = bool(negated) and constant_of(negated[1]) == 1
        op = (negated[0] if is_negated else self._goes_on).owner
        if not isinstance(op, arith.CmpiOp) or op.lhs.type == i1:
            return None
        relation = relation_of(op.properties)
        order = _OPPOSITES[relation[-2:]] if is_negated else relation[-2:]
        left, right = self.progression(op.lhs), self.progression(op.rhs)
        if not (left and right) or order == "eq":
            return None
        if order in ("gt", "ge") or (order == "ne" and left.step < right.step):
            left, order, right = right, _MIRRORED[order], left
        return LoopTest(left, order, right, op.lhs.type, is_signed=relation[0] != "u")


class _Counter(Copier):
    def repeat_while(self, op: While) -> Values:
        self.steps(invariant_steps(op))
        probe = _Probe(self, op)
        test = probe.test()
        count = trip_count(self.e, test) if test else None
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

    def _after(self, trips: Value, progression: Progression, like: Value) -> Value:
        return self.e.sum(progression.first + as_signed(trips) * progression.step, like.type)


@dataclass(frozen=True)
class CountLoops(NestPass):
    name = "count-loops"

    def apply(self, kernel: FuncOp) -> FuncOp:
        return _Counter(kernel).run()
