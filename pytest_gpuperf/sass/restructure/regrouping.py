"""Splits blocks, and merges threads: each new thread does the work of a small box of the old ones, in lock step.

Legal for any nest. The interior gets the merged code, with its tests for the edges folded away. The rim, with
whatever does not fill a box, gets the plain code in blocks of its own.
"""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import product

from xdsl.dialects.builtin import i1
from xdsl.dialects.func import FuncOp

from pytest_gpuperf.model.targets import WARP
from pytest_gpuperf.sass.dialect import Value, number
from pytest_gpuperf.sass.nest.copier import Copier
from pytest_gpuperf.sass.nest.emitter import Values
from pytest_gpuperf.sass.nest.memory import WIDEST_BYTES
from pytest_gpuperf.sass.nest.ops import parallel_of, volume
from pytest_gpuperf.sass.restructure.base import NestPass
from pytest_gpuperf.sass.restructure.indices import Box, interior
from pytest_gpuperf.sass.restructure.launching import block_name, ceil_div, coordinates, lead_first, with_launch
from pytest_gpuperf.sass.restructure.lock_step import LockStep, variation_of

_ROW_PER_IDLE_INDEX = 16  # in a shorter row, an idle lane costs more than alignment gains


def slabs_around(inner: Box, whole: Box) -> Iterator[Box]:
    """What the inner box leaves of the whole."""
    for axis, (own, kept) in enumerate(zip(whole, inner, strict=True)):
        for indices in (range(own.start, kept.start), range(kept.stop, own.stop)):
            if indices:
                yield (*whole[:axis], indices, *inner[axis + 1 :])


@dataclass(frozen=True)
class RegroupThreads(NestPass):
    name = "regroup-threads"

    copies: tuple[int, ...]  # of the old thread in a new one, along each axis
    threads: tuple[int, ...]  # in a block, likewise
    lead: int = 0  # the axis that a warp runs along first
    interleaves: bool = False  # whether the copies along that axis lie a warp apart, and not side by side

    def __str__(self) -> str:
        block = block_name(self.threads, self.lead)
        if math.prod(self.copies) == 1:
            return f"blocks of {block}"
        return f"{'interleave' if self.interleaves else 'merge'} {'x'.join(map(str, self.copies))} in blocks of {block}"

    @property
    def order(self) -> list[int]:
        return lead_first(self.lead, len(self.copies))

    def spacing(self, axis: int) -> int:
        return WARP if self.interleaves and axis == self.lead else 1

    def interior(self, kernel: FuncOp) -> FuncOp:
        """The ends of rows are costly to visit apart from the rest. That pays only where it lets a row be merged."""
        keeps_rows = self.copies[self.lead] == 1 and len(self.copies) > 1
        return interior(kernel, self.lead if keeps_rows else None)

    def covered(self, inner: Box) -> Box:
        """The part that whole boxes fill. Along the lead it starts where the first of a row's vectors would."""
        found = []
        for axis, (indices, copies) in enumerate(zip(inner, self.copies, strict=True)):
            step = copies * self.spacing(axis)
            start = ceil_div(indices.start, copies) * copies if axis == self.lead else indices.start
            found.append(range(start, start + (indices.stop - start) // step * step))
        return tuple(found)

    def idle_cells(self, inner: Box, axis: int) -> int:
        """The new threads ahead of a long row's first, which keep each warp's accesses as aligned as the row is."""
        indices, copies = self.covered(inner)[axis], self.copies[axis]
        idle = indices.start // copies % WARP
        is_affordable = idle * copies * _ROW_PER_IDLE_INDEX <= len(indices)
        return idle if axis == self.lead and not self.interleaves and is_affordable else 0

    def cells(self, inner: Box) -> list[int]:
        """The new threads along each axis."""
        covered = self.covered(inner)
        return [self.idle_cells(inner, axis) + len(covered[axis]) // own for axis, own in enumerate(self.copies)]

    def apply(self, kernel: FuncOp) -> FuncOp:
        return _Regrouper(kernel, self).run()


class _Regrouper(Copier):
    def __init__(self, kernel: FuncOp, layout: RegroupThreads) -> None:
        super().__init__(kernel)
        self._layout, self._inner = layout, layout.interior(kernel)
        self._covered = layout.covered(parallel_of(self._inner).box)
        self._cells = layout.cells(parallel_of(self._inner).box)
        self._frame_bytes = ceil_div(number(kernel, "local_bytes"), WIDEST_BYTES) * WIDEST_BYTES

    def run(self) -> FuncOp:
        e, layout = self.e, self._layout
        slabs = list(slabs_around(self._covered, parallel_of(self.kernel).box))
        threads, tiles = math.prod(layout.threads), math.prod(map(ceil_div, self._cells, layout.threads))
        rim_blocks = ceil_div(sum(map(volume, slabs)), threads)
        block, thread = e.position("ctaid.x", rim_blocks + tiles), e.position("tid.x", threads)
        # The rim's blocks are the slowest, so they start first.
        is_rim = e.compare("slt", block, rim_blocks)
        if slabs:
            e.when(is_rim, lambda: self._rim(slabs, e.linear((block, threads), (thread, 1))))
        e.when(e.not_(is_rim), lambda: self._tile(e.most(e.sub(block, rim_blocks), 0), thread))
        local_bytes = self._frame_bytes * math.prod(layout.copies)
        return with_launch(self, rim_blocks + tiles, threads, local_bytes=local_bytes)

    def _in_order(self, position: Value, sizes: Sequence[int]) -> list[Value]:
        order = self._layout.order
        found = coordinates(self.e, position, [sizes[axis] for axis in order])
        return [found[order.index(axis)] for axis in range(len(sizes))]

    def _rim(self, slabs: Sequence[Box], position: Value) -> Values:
        e, first = self.e, 0
        indices: list[Value] = []
        for slab in slabs:
            offsets = self._in_order(e.most(e.sub(position, first), 0), list(map(len, slab)))
            own = [e.add(index, span.start) for index, span in zip(offsets, slab, strict=True)]
            is_reached = e.compare("sge", position, first)
            indices = [e.select(is_reached, new, old) for new, old in zip(own, indices or own, strict=True)]
            first += volume(slab)

        def thread() -> Values:
            self.thread(parallel_of(self.kernel), indices)
            return ()

        return e.when(e.compare("slt", position, first), thread)

    def _tile(self, tile: Value, thread: Value) -> Values:
        e, layout = self.e, self._layout
        tiles = self._in_order(tile, list(map(ceil_div, self._cells, layout.threads)))
        threads = self._in_order(thread, layout.threads)
        is_inside, firsts = e.constant(1, i1), []
        for axis, cells in enumerate(self._cells):
            cell = e.linear((tiles[axis], layout.threads[axis]), (threads[axis], 1))
            idle = layout.idle_cells(parallel_of(self._inner).box, axis)
            is_inside = e.and_(is_inside, e.and_(e.compare("sge", cell, idle), e.compare("slt", cell, cells)))
            clamped = e.most(e.least(cell, cells - 1), idle)  # which shows its range
            group, lane = e.divided(clamped, layout.spacing(axis))
            step = layout.copies[axis] * layout.spacing(axis)
            firsts.append(e.linear((group, step), (lane, 1), plus=self._covered[axis].start - idle * step))
        return e.when(is_inside, lambda: self._merged(firsts))

    def _merged(self, firsts: Values) -> Values:
        layout, parallel = self._layout, parallel_of(self._inner)
        inner, copies = self.over(self._inner), {}
        for position, reversed_place in enumerate(product(*map(range, reversed(layout.copies)))):
            place = reversed_place[::-1]
            indices = [self.e.add(first, place[axis] * layout.spacing(axis)) for axis, first in enumerate(firsts)]
            copies[place] = inner.fork(zip(parallel.body.args, indices, strict=True))
            copies[place].local_offset = position * self._frame_bytes
        LockStep(variation_of(self._inner), copies).steps(parallel.steps)
        return ()
