"""From blocks and branches to a nest. This is legal if no thread can tell where, or when, the others run."""

from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass, replace

from xdsl.dialects import cf
from xdsl.dialects.builtin import i1
from xdsl.dialects.func import FuncOp
from xdsl.ir import Block, Operation

from pytest_gpuperf.errors import LiftError
from pytest_gpuperf.model.facts import LaunchFacts
from pytest_gpuperf.sass import dialect as sass
from pytest_gpuperf.sass.dialect import Value, flag, text
from pytest_gpuperf.sass.folding import constant_of
from pytest_gpuperf.sass.graph import blocks_of, entry_of, loops, operations, successors, terminator
from pytest_gpuperf.sass.nest.copier import Copier
from pytest_gpuperf.sass.nest.emitter import Values
from pytest_gpuperf.sass.nest.ops import steps_of

_AXES = "xyz"
_POSITIONS = {f"{name}.{axis}" for name in ("tid", "ctaid") for axis in _AXES}
_MOST_INDICES = 1 << 31
_EFFECTS: dict[type[Operation], str] = {
    sass.Call: "it calls printf or assert",
    sass.Trap: "it may trap",
    sass.Prefetch: "it prefetches",
    sass.Order: "it has a fence or a sleep",
    sass.FastPath: "one of its divisions was not recognised",
}


def _why_not_independent(op: Operation) -> str | None:
    if text(op, "space") == "shared":
        return "its threads share memory"
    if isinstance(op, sass.AddressOf | sass.IsIn) and not flag(op, "variable"):
        return "it takes the address of local memory"
    if isinstance(op, sass.Special) and text(op, "register") not in _POSITIONS:
        return f"it reads %{text(op, 'register')}"
    if isinstance(op, sass.Atomic):
        return "it uses the result of an atomic" if op.results[0].first_use else None
    if isinstance(op, sass.Load | sass.Store):
        return "it has volatile accesses" if flag(op, "scope") else None
    if isinstance(op, sass.Effect) and not flag(op, "unasked"):
        return _EFFECTS.get(type(op), "its threads work together")
    return None


def _live_values(function: FuncOp) -> dict[Block, list[Value]]:
    """What each block, or one after it, uses of the values from before it. Its own arguments come first."""
    blocks = blocks_of(function)
    live: dict[Block, dict[Value, None]] = {block: {} for block in blocks}
    size = -1
    while size != (size := sum(map(len, live.values()))):
        for block in reversed(blocks):
            used = [operand for op in block.ops for operand in op.operands]
            used += (value for successor in successors(block) for value in live[successor])
            for value in used:
                is_own = value.owner is block or (isinstance(value.owner, Operation) and value.owner.parent is block)
                if not is_own and constant_of(value) is None:
                    live[block][value] = None
    return {block: [*block.args, *live[block]] for block in blocks}


@dataclass(frozen=True)
class _Arrival:
    """One or more edges into a block."""

    condition: Value
    values: Values  # for the block's live values
    edges: int = 1


_Arrivals = dict[Block | None, _Arrival]  # None stands for the kernel's end


class _Structurer(Copier):
    def __init__(self, kernel: FuncOp, launch: LaunchFacts) -> None:
        super().__init__(kernel)
        assert launch.grid and launch.block
        self._grid, self._block = launch.grid, launch.block
        self._order = {block: position for position, block in enumerate(blocks_of(kernel))}
        self._live = _live_values(kernel)
        self._loops: dict[Block, set[Block]] = {}
        self._edges_ahead = Counter[Block]()
        bodies = loops(kernel)
        for block in self._order:
            for successor in successors(block):
                if self._order[successor] > self._order[block]:
                    self._edges_ahead[successor] += 1
                else:
                    self._loops.setdefault(successor, set()).update(bodies[block])
        self._positions: dict[str, Value] = {}
        self._true = self.e.constant(1, i1)

    def find_needed(self) -> set[Value | Operation]:
        return set(operations(self.kernel))

    def run(self) -> FuncOp:
        box = [range(blocks * threads) for blocks, threads in zip(self._grid, self._block, strict=True)]
        if max(map(len, box)) >= _MOST_INDICES:
            raise LiftError("its indices do not fit in 32 bits")
        self.e.parallel(box, self._thread)
        return self.finished()

    def _thread(self, indices: Values) -> None:
        for axis, index, threads in zip(_AXES, indices, self._block, strict=True):
            self._positions[f"ctaid.{axis}"], self._positions[f"tid.{axis}"] = self.e.divided(index, threads)
        left = self._from(entry_of(self.kernel), self.entry.args, None)
        if left.keys() - {None}:
            raise LiftError("one of its loops has two entries")

    def step(self, op: Operation) -> None:
        if isinstance(op, sass.Special):
            self.values[op.results[0]] = self._positions[text(op, "register")]
        elif not flag(op, "unasked"):
            super().step(op)

    def _edges_from(self, block: Block) -> Iterator[tuple[Block | None, _Arrival]]:
        last = terminator(block)
        if isinstance(last, cf.ConditionalBranchOp):
            taken = self[last.cond]
            for target, condition in ((last.then_block, taken), (last.else_block, self.e.not_(taken))):
                yield target, _Arrival(condition, self.all(self._live[target]))
        elif isinstance(last, cf.BranchOp):
            passed = [*last.operands, *self._live[last.successor][len(last.operands) :]]
            yield last.successor, _Arrival(self._true, self.all(passed))
        else:
            yield None, _Arrival(self._true, ())

    def _from(self, block: Block, values: Values, header: Block | None) -> _Arrivals:
        """Writes the block and those that it dominates, within the loop at `header`. Gives the edges out of them."""
        if block in self._loops and block is not header:
            pending = self._loop(block, values)
        else:
            self.define(self._live[block], values)
            self.steps(steps_of(block))
            pending = dict(self._edges_from(block))
        while following := self._next_block(pending, header):
            arrival = pending.pop(following)
            condition = arrival.condition if pending else self._true
            for target, onward in self._under(condition, following, arrival.values, header).items():
                pending[target] = self._joined(pending[target], onward) if target in pending else onward
        return pending

    def _next_block(self, pending: _Arrivals, header: Block | None) -> Block | None:
        ready = []
        for block, arrival in pending.items():
            if block is None or block is header or arrival.edges < self._edges_ahead[block]:
                continue
            if header is None or block in self._loops[header]:
                ready.append(block)
        return min(ready, key=self._order.__getitem__, default=None)

    def _under(self, condition: Value, block: Block, values: Values, header: Block | None) -> _Arrivals:
        inner: _Arrivals = {}

        def write() -> Values:
            inner.update(self._from(block, values, header))
            if len(inner) == 1:
                inner.update({target: replace(only, condition=self._true) for target, only in inner.items()})
            return _values_in(inner)

        results = self.e.when(condition, write)
        outer = _with_values(inner, dict(zip(_values_in(inner), results, strict=True)))
        return {target: replace(own, condition=self.e.both(condition, own.condition)) for target, own in outer.items()}

    def _joined(self, first: _Arrival, second: _Arrival) -> _Arrival:
        choices = zip(second.values, first.values, strict=True)
        values = [self.e.select(second.condition, *choice) for choice in choices]
        return _Arrival(self.e.either(first.condition, second.condition), values, first.edges + second.edges)

    def _loop(self, header: Block, values: Values) -> _Arrivals:
        count = len(header.args)
        exits: _Arrivals = {}
        yielded: list[Value] = []

        def trip(carried: Values) -> tuple[Values, Value]:
            exits.update(self._from(header, [*carried, *values[count:]], header))
            if header not in exits:
                raise LiftError("one of its loops has two entries")
            again = exits.pop(header)
            if len(exits) == 1:
                exits.update({target: replace(only, condition=self._true) for target, only in exits.items()})
            yielded.extend([*again.values[:count], *_values_in(exits)])
            return yielded, again.condition

        results = self.e.repeat_while(values[:count], trip)
        return _with_values(exits, dict(zip(yielded, results, strict=True)))


def _values_in(arrivals: _Arrivals) -> list[Value]:
    return list(dict.fromkeys(value for own in arrivals.values() for value in (own.condition, *own.values)))


def _with_values(arrivals: _Arrivals, instead: dict[Value, Value]) -> _Arrivals:
    return {
        target: _Arrival(instead[own.condition], [instead[value] for value in own.values], own.edges)
        for target, own in arrivals.items()
    }


def structured(function: FuncOp, launch: LaunchFacts) -> FuncOp:
    """Raises LiftError, saying why the kernel's threads must stay as they are."""
    if not (launch.grid and launch.block):
        raise LiftError("its launches differ in their grid or block")
    for op in operations(function):
        if reason := _why_not_independent(op):
            raise LiftError(reason)
    return _Structurer(function, launch).run()
