"""Stages a loop's operands through shared memory, with a tile of results in each thread's registers.

Legal for a loop that all threads run equally often, and operands from memory that nothing writes. Where a tile
reaches past the last index, it computes that one again, and does not store it.
"""

import math
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from itertools import product

from xdsl.dialects.builtin import i1, i32
from xdsl.dialects.func import FuncOp

from pytest_gpuperf.sass import dialect as sass
from pytest_gpuperf.sass.dialect import Value
from pytest_gpuperf.sass.nest.copier import Copier
from pytest_gpuperf.sass.nest.emitter import Values
from pytest_gpuperf.sass.nest.flow import controls
from pytest_gpuperf.sass.nest.memory import alignment_bytes
from pytest_gpuperf.sass.nest.ops import Nested, Repeat, parallel_of, within
from pytest_gpuperf.sass.nest.ranges import known
from pytest_gpuperf.sass.restructure.base import NestPass
from pytest_gpuperf.sass.restructure.launching import (
    VECTOR_WORDS,
    WORD_BYTES,
    SharedArray,
    block_name,
    ceil_div,
    coordinates,
    lead_first,
    with_launch,
    words_of,
)
from pytest_gpuperf.sass.restructure.lock_step import Axes, LockStep, Place, variation_of
from pytest_gpuperf.sass.restructure.operands import Operand, StagedLoop, staged_loops

_SIDES = 2  # one is filled while the other is read, so a round needs one barrier


@dataclass(frozen=True)
class _Shelf:
    """Where one side of an operand's tile lies in shared memory, counted in its elements."""

    index_stride: int
    trip_stride: int
    size: int


@dataclass(frozen=True)
class StageOperands(NestPass):
    name = "stage-operands"

    copies: tuple[int, ...]  # of the old thread in a new one, along each axis
    threads: tuple[int, ...]  # in a block, likewise
    depth: int  # the trips in a round
    lead: int = 0  # the axis that a warp runs along first

    def __str__(self) -> str:
        block = block_name(self.threads, self.lead)
        return f"stage {self.depth} trips for {'x'.join(map(str, self.copies))} in blocks of {block}"

    @property
    def tile(self) -> list[int]:
        return [copies * threads for copies, threads in zip(self.copies, self.threads, strict=True)]

    @property
    def axes(self) -> Axes:
        return frozenset(axis for axis, size in enumerate(self.tile) if size > 1)

    def fetching(self, kernel: FuncOp, loop: Repeat, operand: Operand) -> tuple[bool, int]:
        """Whether neighbours in memory are the operand's trips, and not its indices; and how many make a vector."""
        length, load = self.tile[operand.axis], operand.load
        walks_row = abs(load.address.factor(loop.index)) == load.size_bytes
        along = loop.index if walks_row else parallel_of(kernel).body.args[operand.axis]
        aligned = math.gcd(alignment_bytes(kernel, load.address.without(along)), load.address.constant)
        count = ceil_div(length * self.depth, math.prod(self.threads))
        return walks_row, math.gcd(count, max(1, aligned // load.size_bytes), self.depth if walks_row else length)

    def shelf(self, operand: Operand) -> _Shelf:
        """What a thread reads together lies side by side. The padding keeps a transposing store off one bank."""
        length = self.tile[operand.axis]
        if self.copies[operand.axis] == 1:
            return _Shelf(self.depth + VECTOR_WORDS, 1, length * (self.depth + VECTOR_WORDS))
        return _Shelf(1, length + VECTOR_WORDS, self.depth * (length + VECTOR_WORDS))

    def operand_bytes(self, operand: Operand) -> int:
        return _SIDES * self.shelf(operand).size * words_of(operand.value.type) * WORD_BYTES

    def shared_bytes(self, loops: Mapping[Repeat, StagedLoop]) -> int:
        return sum(self.operand_bytes(operand) for loop in loops.values() for operand in loop.operands)

    def apply(self, kernel: FuncOp) -> FuncOp:
        return _Stager(kernel, self).run()


class _Tiling:
    """Which indices a block and its threads have."""

    def __init__(self, copier: Copier, layout: StageOperands) -> None:
        self.e = e = copier.e
        self.layout, self.box = layout, parallel_of(copier.kernel).box
        tiles = [ceil_div(len(indices), size) for indices, size in zip(self.box, layout.tile, strict=True)]
        self.blocks, self.threads = math.prod(tiles), math.prod(layout.threads)
        self.thread = e.position("tid.x", self.threads)
        self._tile = coordinates(e, e.position("ctaid.x", self.blocks), tiles)
        order = lead_first(layout.lead, len(tiles))
        self._in_block = dict(zip(order, coordinates(e, self.thread, [layout.threads[a] for a in order]), strict=True))

    def offset(self, axis: int, copy: int) -> Value:
        """In the tile. A thread's copies lie in runs of a vector each, and a warp's runs side by side."""
        run = min(self.layout.copies[axis], VECTOR_WORDS)
        vector, part = divmod(copy, run)
        return self.e.linear((self._in_block[axis], run), plus=vector * run * self.layout.threads[axis] + part)

    def _wanted(self, axis: int, offset: Value) -> Value:
        return self.e.linear((self._tile[axis], self.layout.tile[axis]), (offset, 1))

    def is_real(self, axis: int, offset: Value) -> Value:
        run = math.gcd(len(self.box[axis]), VECTOR_WORDS)
        return self.e.compare("slt", self.e.divided(self._wanted(axis, offset), run)[0], len(self.box[axis]) // run)

    def index(self, axis: int, offset: Value) -> Value:
        """Whole runs are clamped where that will do, so that they can still be moved as vectors."""
        e, indices = self.e, self.box[axis]
        run = math.gcd(len(indices), VECTOR_WORDS)
        vector, part = e.divided(self._wanted(axis, offset), run)
        return e.linear((e.least(vector, len(indices) // run - 1), run), (part, 1), plus=indices.start)


class _StagingLockStep(LockStep):
    def __init__(self, copier: Copier, tiling: _Tiling, copies: Mapping[Place, Copier]) -> None:
        super().__init__(variation_of(copier.kernel), copies)
        self._copier, self._tiling, self._layout = copier, tiling, tiling.layout
        self.loops = staged_loops(copier.kernel, self._layout.axes, self._layout.depth)
        self._used_bytes = 0

    def goes_one_way(self, op: Nested) -> bool:
        """Around a staged loop, that is the whole block."""
        if any(inner in self.loops for inner in within(op)):
            return self.variation.of(*controls(op)).isdisjoint(self._layout.axes)
        return super().goes_one_way(op)

    def anywhere(self, condition: Value) -> Value:
        e = self.e
        (count,) = e.effect(sass.Barrier, [e.constant(0), condition], [i32], sass.attributes(reduction="or"))
        return e.compare("ne", count, 0)

    def nested(self, op: Nested) -> Values:
        if not isinstance(op, Repeat) or op not in self.loops:
            return super().nested(op)
        e, depth, staged = self.e, self._layout.depth, self.loops[op]
        rounds, rest = divmod(known(op.count) or 0, depth)
        starts = []
        for operand in staged.operands:
            starts.append(self._used_bytes)
            self._used_bytes += self._layout.operand_bytes(operand)

        def one_round(number: Value, carried: Values) -> Values:
            _, side = e.divided(number, _SIDES)
            arrays = []
            for operand, start in zip(staged.operands, starts, strict=True):
                address = e.linear((side, self._layout.operand_bytes(operand) // _SIDES), plus=start)
                arrays.append(SharedArray(e, address, operand.value.type))
                self._fill(op, operand, arrays[-1], e.mul(number, depth))
            e.effect(sass.Barrier, [e.constant(0)], (), {})
            for trip in range(depth):
                self.give([op.index, *op.carried], [e.linear((number, depth), plus=trip), *carried])
                for operand, array in zip(staged.operands, arrays, strict=True):
                    self._read(operand, array, trip)
                self.steps(staged.rest)
                carried = self.take(op.yielded, op.results)
            return carried

        def plain_trip(index: Value, carried: Values) -> Values:
            return self.trip(op, e.add(index, rounds * depth), carried)

        values = e.repeat(e.constant(rounds), self.take(op.initial, op.results), one_round, prefetches=True)
        return e.repeat(e.constant(rest), values, plain_trip)

    def _read(self, operand: Operand, array: SharedArray, trip: int) -> None:
        shelf, copies = self._layout.shelf(operand), self._layout.copies[operand.axis]
        offsets = [self._tiling.offset(operand.axis, copy) for copy in range(copies)]
        positions = [self.e.linear((offset, shelf.index_stride), plus=trip * shelf.trip_stride) for offset in offsets]
        self.give([operand.value], list(map(array.get, positions)))

    def _elements(self, loop: Repeat, operand: Operand) -> Iterator[tuple[Value, Value]]:
        """The offset in the tile and the trip of each that this thread fetches. A warp's lie side by side in memory."""
        e, tiling, depth = self.e, self._tiling, self._layout.depth
        length = self._layout.tile[operand.axis]
        walks_row, run = self._layout.fetching(self._copier.kernel, loop, operand)
        for number in range(ceil_div(length * depth, tiling.threads)):
            vector, part = divmod(number, run)
            position = e.linear((tiling.thread, run), plus=vector * run * tiling.threads + part)
            # With more threads than elements, several fetch the same.
            first, second = coordinates(e, position, (depth, length) if walks_row else (length, depth))
            yield (second, first) if walks_row else (first, second)

    def _fill(self, loop: Repeat, operand: Operand, array: SharedArray, first_trip: Value) -> None:
        e, shelf = self.e, self._layout.shelf(operand)
        indices = parallel_of(self._copier.kernel).body.args
        fetched = []
        for offset, trip in self._elements(loop, operand):
            given = {
                indices[operand.axis]: self._tiling.index(operand.axis, offset),
                loop.index: e.add(first_trip, trip),
            }
            copy = self.first.fork(given)
            copy.steps(operand.steps)
            fetched.append((e.linear((offset, shelf.index_stride), (trip, shelf.trip_stride)), copy[operand.value]))
        for position, value in fetched:
            array.put(position, value)


class _Stager(Copier):
    def __init__(self, kernel: FuncOp, layout: StageOperands) -> None:
        super().__init__(kernel)
        self._layout = layout

    def run(self) -> FuncOp:
        e, layout, parallel = self.e, self._layout, parallel_of(self.kernel)
        tiling, copies = _Tiling(self, layout), {}
        for reversed_place in product(*map(range, reversed(layout.copies))):
            place = reversed_place[::-1]
            copy = copies[place] = self.fork()
            copy.mask = e.constant(1, i1)
            for axis, index in enumerate(parallel.body.args):
                offset = tiling.offset(axis, place[axis])
                copy.values[index] = tiling.index(axis, offset)
                copy.mask = e.and_(copy.mask, tiling.is_real(axis, offset))
        lock_step = _StagingLockStep(self, tiling, copies)
        lock_step.steps(parallel.steps)
        return with_launch(self, tiling.blocks, tiling.threads, shared_bytes=layout.shared_bytes(lock_step.loops))
