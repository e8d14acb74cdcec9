"""Writes several of a kernel's threads as one, step by step. What does not differ between them is done once."""

from collections import defaultdict
from collections.abc import Collection, Iterable, Mapping, Sequence
from functools import lru_cache

from xdsl.dialects import arith
from xdsl.dialects.builtin import i1
from xdsl.dialects.func import FuncOp
from xdsl.ir import Operation

from pytest_gpuperf.sass.dialect import Value, text
from pytest_gpuperf.sass.folding import constant_of
from pytest_gpuperf.sass.nest.copier import Copier
from pytest_gpuperf.sass.nest.emitter import Values
from pytest_gpuperf.sass.nest.flow import controls, dependents, has_effect, inputs_of, own_to_thread
from pytest_gpuperf.sass.nest.ops import Loop, Nested, Repeat, When, While, parallel_of, within
from pytest_gpuperf.sass.restructure.idling import may_run_idly

Place = tuple[int, ...]  # of a copy, along each axis
Axes = frozenset[int]


class Variation:
    """Along which axes a kernel's values differ."""

    def __init__(self, kernel: FuncOp) -> None:
        parallel = parallel_of(kernel)
        private = own_to_thread(parallel)
        self._varying = [dependents([index, *private]) for index in parallel.body.args]
        self.all_axes = frozenset(range(len(self._varying)))

    def of(self, *values: Value) -> Axes:
        return frozenset(axis for axis, varying in enumerate(self._varying) if not varying.isdisjoint(values))

    def of_step(self, op: Operation) -> Axes:
        """Along which it has to be repeated."""
        if any(has_effect(inner) or text(inner, "space") == "local" for inner in within(op)):
            return self.all_axes
        return self.of(*inputs_of(op))


variation_of = lru_cache(maxsize=16)(Variation)


class LockStep:
    def __init__(self, variation: Variation, copies: Mapping[Place, Copier]) -> None:
        self.variation, self.copies = variation, copies
        self.first = next(iter(copies.values()))
        self.e = self.first.e
        self._teams: dict[Axes, list[list[Copier]]] = {}

    def teams(self, axes: Axes) -> list[list[Copier]]:
        """The copies, in groups that have the same place along these axes."""
        if axes not in self._teams:
            by_place: dict[Place, list[Copier]] = defaultdict(list)
            for place, copy in self.copies.items():
                by_place[tuple(place[axis] for axis in sorted(axes))].append(copy)
            self._teams[axes] = list(by_place.values())
        return self._teams[axes]

    def steps(self, ops: Iterable[Operation]) -> None:
        for op in ops:
            if isinstance(op, arith.ConstantOp):
                continue
            if isinstance(op, Nested) and self.goes_one_way(op):
                self.give(op.results, self.nested(op))
                continue
            if isinstance(op, When) and may_run_idly(self.first.kernel, op):
                self.give(op.results, self._with_idle_copies(op))
                continue
            for leader, *others in self.teams(self.variation.of_step(op)):
                leader.step(op)
                made = leader.all(op.results)
                for other in others:
                    other.define(op.results, made)

    def goes_one_way(self, op: Nested) -> bool:
        """Whether its region runs equally often for all that have to keep in step."""
        return len(self.teams(self.variation.of(*controls(op)))) == 1

    def anywhere(self, condition: Value) -> Value:
        """Whether it holds in any of the threads that have to go the same way as this one."""
        return condition

    def _with_idle_copies(self, op: When) -> Values:
        """All copies run the branch if one has to, so that they can still share its loops' loads."""
        e, masks = self.e, [copy.mask for copy in self.copies.values()]
        is_taken = e.constant(0, i1)
        for copy in self.copies.values():
            own = copy[op.operands[0]]
            copy.mask = own if copy.mask is None else e.both(copy.mask, own)
            is_taken = e.or_(is_taken, copy.mask)
        results = e.when(self.anywhere(is_taken), lambda: self.region(op))
        for copy, mask in zip(self.copies.values(), masks, strict=True):
            copy.mask = mask
        return results

    def take(self, olds: Sequence[Value], like: Sequence[Value]) -> list[Value]:
        """Each old value once for each team. The teams are those of its counterpart in `like`."""
        pairs = zip(olds, like, strict=True)
        return [team[0][old] for old, model in pairs for team in self.teams(self.variation.of(model))]

    def give(self, olds: Collection[Value], news: Values) -> None:
        """The inverse of `take`."""
        rest = iter(news)
        for old in olds:
            for team in self.teams(self.variation.of(old)):
                new = next(rest)
                for copy in team:
                    copy.values[old] = new

    def region(self, op: Nested) -> list[Value]:
        self.steps(op.steps)
        return self.take(op.yielded, op.results)

    def trip(self, op: Repeat, index: Value, carried: Values) -> Values:
        self.give([op.index, *op.carried], [index, *carried])
        return self.region(op)

    def nested(self, op: Nested) -> Values:
        """For one whose region all copies run equally often."""
        if isinstance(op, When):
            condition = self.first[op.operands[0]]
            if constant_of(condition) == 0:
                return [self.e.zero(old.type) for old in op.results for _ in self.teams(self.variation.of(old))]
            return self.e.when(condition, lambda: self.region(op))
        assert isinstance(op, Loop)
        initial = self.take(op.initial, op.results)
        if isinstance(op, Repeat):
            return self.e.repeat(self.first[op.count], initial, lambda index, carried: self.trip(op, index, carried))
        assert isinstance(op, While)

        def trip(carried: Values) -> tuple[Values, Value]:
            self.give(op.carried, carried)
            return self.region(op), self.first[op.goes_on]

        return self.e.repeat_while(initial, trip)
