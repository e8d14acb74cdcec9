"""Spreads a thread's loops over several lanes, which load and compute side by side, then replay the chain in order.

Legal for a loop that has `phases`. Outside those loops all lanes compute the same, and the first one stores it.
"""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import lru_cache

from xdsl.dialects.func import FuncOp
from xdsl.ir import Operation

from pytest_gpuperf.model.targets import WARP
from pytest_gpuperf.sass import dialect as sass
from pytest_gpuperf.sass.dialect import Value
from pytest_gpuperf.sass.folding import constant_of
from pytest_gpuperf.sass.nest.copier import Copier
from pytest_gpuperf.sass.nest.emitter import Values
from pytest_gpuperf.sass.nest.flow import controls, has_effect
from pytest_gpuperf.sass.nest.memory import accesses_in, alignment_bytes
from pytest_gpuperf.sass.nest.ops import Nested, Repeat, parallel_of, volume, within
from pytest_gpuperf.sass.nest.ranges import interval
from pytest_gpuperf.sass.restructure.base import NestPass
from pytest_gpuperf.sass.restructure.launching import (
    BANKS,
    VECTOR_WORDS,
    WORD_BYTES,
    SharedArray,
    ceil_div,
    coordinates,
    with_launch,
    words_of,
)
from pytest_gpuperf.sass.restructure.lock_step import variation_of
from pytest_gpuperf.sass.restructure.phases import Phases, phases_of

_FEWEST_TRIPS = 8


def _spreadable(steps: Sequence[Operation]) -> Iterator[tuple[Repeat, Phases]]:
    for op in steps:
        if not isinstance(op, Nested):
            continue
        inner = list(_spreadable(op.steps))
        is_long = isinstance(op, Repeat) and interval(op.count).high >= _FEWEST_TRIPS and interval(op.count).low >= 0
        if not inner and is_long and isinstance(op, Repeat) and (phases := phases_of(op)):
            yield op, phases
        yield from inner


@lru_cache(maxsize=16)
def spreadable_loops(kernel: FuncOp) -> dict[Repeat, Phases]:
    """In each nest of loops, the innermost that can be spread."""
    return dict(_spreadable(parallel_of(kernel).steps))


def adjacent_trips(kernel: FuncOp, loop: Repeat, most: int) -> int:
    """How many trips in a row a lane takes: as many as make one aligned vector of every row that the loop walks."""
    found = most
    is_walking = False
    for access in accesses_in(loop.steps):
        if access.address.factor(loop.index) == access.size_bytes:
            aligned = math.gcd(alignment_bytes(kernel, access.address.without(loop.index)), access.address.constant)
            found, is_walking = min(found, max(1, aligned // access.size_bytes)), True
    return found if is_walking else 1


@dataclass(frozen=True)
class SpreadLoops(NestPass):
    name = "spread-loops"

    lanes: int  # for each old thread
    trips: int  # that a lane takes in a round
    threads: int = 128  # in a block

    def __str__(self) -> str:
        return f"spread over {self.lanes} lanes by {self.trips} in blocks of {self.threads}"

    def team_words(self, words_per_trip: int) -> int:
        """The lanes of a warp's teams then store to different banks."""
        words = ceil_div(words_per_trip * self.lanes * self.trips, BANKS) * BANKS
        return words and words + max(self.lanes, VECTOR_WORDS) % BANKS

    def shared_bytes(self, words_per_trip: int) -> int:
        return self.threads // self.lanes * self.team_words(words_per_trip) * WORD_BYTES

    def apply(self, kernel: FuncOp) -> FuncOp:
        return _Spreader(kernel, self).run()


@dataclass(frozen=True)
class _Turn:
    """One trip that this lane takes in a round."""

    copy: Copier
    slot: Value  # its number in the round
    is_real: Value


class _Spreader(Copier):
    def __init__(self, kernel: FuncOp, layout: SpreadLoops) -> None:
        super().__init__(kernel)
        e = self.e
        self._layout, self._loops = layout, spreadable_loops(kernel)
        self._words = max(phases.words for phases in self._loops.values())
        self._is_in_turn = False
        self._team, self._lane = e.divided(e.position("tid.x", layout.threads), layout.lanes)
        self._start = e.mul(self._team, layout.team_words(self._words) * WORD_BYTES)
        self._accesses = [access for access in accesses_in(parallel_of(kernel).steps) if not access.is_fixed]
        self._mates = self._lanes_to_wait_for()
        self.mask = e.compare("eq", self._lane, 0)

    def _lanes_to_wait_for(self) -> Value:
        """The whole warp, unless its teams can part ways."""
        e, lanes, variation = self.e, self._layout.lanes, variation_of(self.kernel)
        branches = [op for op in within(parallel_of(self.kernel)) if variation.of(*controls(op))]
        may_part = any(inner in self._loops or has_effect(inner) for op in branches for inner in within(op))
        if lanes == WARP or not may_part:
            return e.constant(-1)
        _, team_in_warp = e.divided(self._team, WARP // lanes)
        return e.shl((1 << lanes) - 1, e.mul(team_in_warp, lanes))

    def run(self) -> FuncOp:
        e, layout, parallel = self.e, self._layout, parallel_of(self.kernel)
        teams = layout.threads // layout.lanes
        blocks = ceil_div(volume(parallel.box), teams)
        position = e.linear((e.position("ctaid.x", blocks), teams), (self._team, 1))

        def thread() -> Values:
            offsets = coordinates(e, e.least(position, volume(parallel.box) - 1), list(map(len, parallel.box)))
            self.thread(parallel, [e.add(offset, own.start) for offset, own in zip(offsets, parallel.box, strict=True)])
            return ()

        e.when(e.compare("slt", position, volume(parallel.box)), thread)
        return with_launch(self, blocks, layout.threads, shared_bytes=layout.shared_bytes(self._words))

    def _wait(self) -> None:
        self.e.effect(sass.SyncWarp, [self._mates], (), {})

    def _wait_if_shared(self, op: Operation) -> None:
        """Another lane may touch what this writes, before or after."""
        writes = [access for access in accesses_in([op]) if access.writes and access.space != "local"]
        others = [access for access in self._accesses if access.op is not op]
        is_in_loop = isinstance(op, Repeat) and op.parent is not parallel_of(self.kernel).body
        if not is_in_loop:
            own = set(within(op))
            others = [access for access in others if access.op not in own]
        if any(write.may_share_buffer(other) for write in writes for other in others):
            self._wait()

    def effect(self, op: Operation) -> Values:
        if self._is_in_turn or not has_effect(op):
            return super().effect(op)
        self._wait_if_shared(op)
        results = super().effect(op)
        self._wait_if_shared(op)
        return results

    def repeat(self, op: Repeat) -> Values:
        if op not in self._loops:
            return super().repeat(op)
        e, layout = self.e, self._layout
        length = layout.lanes * layout.trips
        rounds, rest = e.divided(self[op.count], length)
        adjacent = adjacent_trips(self.kernel, op, layout.trips)

        def whole_round(number: Value, carried: Values) -> Values:
            return self._round(op, e.mul(number, length), e.constant(length), adjacent, carried)

        self._wait_if_shared(op)
        values = e.repeat(rounds, self.initial(op), whole_round, prefetches=True)
        if constant_of(rest) != 0:
            values = self._round(op, e.mul(rounds, length), rest, 1, values)
        if self._loops[op].out_of_chain:  # which a slow lane may still be reading when the next loop fills the arrays
            self._wait()
        self._wait_if_shared(op)
        return values

    def _turns(self, op: Repeat, first: Value, count: Value, adjacent: int) -> Iterator[_Turn]:
        e = self.e
        for number in range(self._layout.trips):
            vector, part = divmod(number, adjacent)
            slot = e.linear((self._lane, adjacent), plus=vector * adjacent * self._layout.lanes + part)
            copy = self.fork({op.index: e.add(first, slot)})
            copy.mask, copy._is_in_turn = None, True
            if constant_of(is_real := e.compare("slt", slot, count)) != 0:
                yield _Turn(copy, slot, is_real)

    def _arrays(self, phases: Phases) -> dict[Value, SharedArray]:
        arrays, offset = {}, 0
        for value in (*phases.into_chain, *phases.out_of_chain):
            arrays[value] = SharedArray(self.e, self.e.add(self._start, offset), value.type)
            offset += words_of(value.type) * WORD_BYTES * self._layout.lanes * self._layout.trips
        return arrays

    def _round(self, op: Repeat, first: Value, count: Value, adjacent: int, carried: Values) -> Values:
        phases, turns = self._loops[op], list(self._turns(op, first, count, adjacent))
        arrays = self._arrays(phases)
        self._side_by_side(turns, phases.ahead)
        if not op.carried:
            return ()
        for value in phases.into_chain:
            for turn in turns:
                arrays[value].put(turn.slot, turn.copy[value])
        self._wait()

        def link(slot: Value, before: Values) -> Values:
            copy = self.fork(zip([op.index, *op.carried], [self.e.add(first, slot), *before], strict=True))
            copy.define(phases.into_chain, [arrays[value].get(slot) for value in phases.into_chain])
            copy.steps(phases.chain)
            for value in phases.out_of_chain:
                arrays[value].put(slot, copy[value])
            return copy.all(op.yielded)

        after = self.e.repeat(count, carried, link)
        self._wait()
        for turn in turns:
            turn.copy.define(phases.out_of_chain, [arrays[value].get(turn.slot) for value in phases.out_of_chain])
        self._side_by_side(turns, phases.behind)
        return after

    def _side_by_side(self, turns: Sequence[_Turn], steps: Sequence[Operation]) -> None:
        """In a last round, a trip past the end does its arithmetic on undefined values, and touches no memory."""
        for op in steps:
            for turn in turns:
                if isinstance(op, Nested | sass.Effect):
                    turn.copy.define(op.results, self.e.when(turn.is_real, lambda: _step(turn.copy, op)))  # noqa: B023
                else:
                    turn.copy.steps([op])


def _step(copy: Copier, op: Operation) -> Values:
    copy.step(op)
    return copy.all(op.results)
