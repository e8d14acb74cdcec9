"""The layouts that are legal for a kernel, best first by the cost model."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import permutations, product

from xdsl.dialects.func import FuncOp

from pytest_gpuperf.model.targets import WARP
from pytest_gpuperf.sass.cost import layouts
from pytest_gpuperf.sass.cost.survey import variation_of
from pytest_gpuperf.sass.cost.timing import Card
from pytest_gpuperf.sass.nest.memory import accesses_in
from pytest_gpuperf.sass.nest.ops import parallel_of
from pytest_gpuperf.sass.nest.size import size
from pytest_gpuperf.sass.restructure.idling import is_steered_by_inputs
from pytest_gpuperf.sass.restructure.indices import interior
from pytest_gpuperf.sass.restructure.launching import MOST_SHARED_BYTES, parts
from pytest_gpuperf.sass.restructure.operands import staged_loops
from pytest_gpuperf.sass.restructure.pipeline import Variant
from pytest_gpuperf.sass.restructure.regrouping import RegroupThreads, volume
from pytest_gpuperf.sass.restructure.spreading import SpreadLoops, spreadable_loops
from pytest_gpuperf.sass.restructure.staging import StageOperands

Layout = RegroupThreads | SpreadLoops | StageOperands

# Past this, ptxas takes seconds, and the code outgrows the instruction cache.
_MOST_INSTRUCTIONS = 2600
_MOST_COPIES, _MOST_REGISTERS = 32, 200
_BEAM = 2  # the merges that are made larger at each step
_TILES = ((8, 8), (8, 4), (4, 8), (4, 4), (4, 2), (2, 4), (2, 2))
_TILE_THREADS = ((16, 16), (16, 8), (8, 16), (8, 8))
# With fewer threads than this for each SM, each needs more loads in flight, and has the registers for them.
_FEW_THREADS = 512


@dataclass(frozen=True)
class Option:
    variant: Variant
    layout: Layout
    cycles: float
    registers: int
    words_in_flight: int

    @property
    def name(self) -> str:
        return ", ".join([*self.variant.words, str(self.layout)])


def _block_shapes(cells: Sequence[int], order: Sequence[int], threads: int) -> Iterator[tuple[int, ...]]:
    """Long rows, rows of a warp, and narrow rows, which suit a kernel that transposes."""
    lead, *others = order
    for most in (threads, WARP, WARP // 4) if others else (threads,):
        shape = [1] * len(cells)
        shape[lead] = min(most, cells[lead]) if cells[lead] > 2 * most or most < WARP else min(threads, cells[lead])
        for axis in others * threads.bit_length():
            if 2 * math.prod(shape) <= threads and shape[axis] < cells[axis]:
                shape[axis] = min(2 * shape[axis], cells[axis])
        yield tuple(shape)


class Chooser:
    def __init__(self, variant: Variant, card: Card) -> None:
        self._variant, self._kernel, self._card = variant, variant.kernel, card
        self._box = parallel_of(self._kernel).box

    @cached_property
    def _inner(self) -> FuncOp:
        return interior(self._kernel)

    def _words_in_flight(self, threads: int) -> int:
        return 64 if threads < _FEW_THREADS * self._card.sm_count else 32

    def priced(self, layout: Layout) -> Option | None:
        """None if it is not legal, or does not fit."""
        kernel, rates, threads = self._kernel, self._card.rates, volume(self._box)
        if isinstance(layout, RegroupThreads):
            in_flight = self._words_in_flight(threads // math.prod(layout.copies))
            found = layouts.regrouped(kernel, self._inner, layout, rates, in_flight)
        elif isinstance(layout, SpreadLoops):
            in_flight = 32
            found = layouts.spread(kernel, spreadable_loops(kernel), layout, rates, in_flight)
        else:
            in_flight = 32
            loops = staged_loops(kernel, variation_of(kernel), frozenset(layout.axes), layout.depth)
            if not loops:
                return None
            found = layouts.staged(kernel, loops, layout, rates, in_flight)
        work, launch = found[0]
        if launch.shared_bytes > MOST_SHARED_BYTES or work.registers > _MOST_REGISTERS:
            return None
        return Option(self._variant, layout, self._card.cycles(*found), math.ceil(work.registers), in_flight)

    def _leads(self) -> list[int]:
        """The first axis, and any other along which an access moves in smaller steps."""
        indices = parallel_of(self._kernel).body.args
        leads = {0: None}
        for access in accesses_in(parallel_of(self._kernel).steps):
            strides = {axis: abs(access.address.factor(index)) for axis, index in enumerate(indices)}
            nearest = min((axis for axis in strides if strides[axis]), key=strides.__getitem__, default=0)
            if strides[nearest] <= 16:
                leads[nearest] = None
        return list(leads)

    def _regroupings(self, copies: tuple[int, ...], lead: int, *, interleaves: bool = False) -> list[Option]:
        sketch = RegroupThreads(copies, copies, lead, interleaves)
        covered = sketch.covered(parallel_of(self._inner).box)
        cells = [len(indices) // own for indices, own in zip(covered, copies, strict=True)]
        is_too_large = math.prod(copies) * size(parallel_of(self._inner).steps) > _MOST_INSTRUCTIONS
        if math.prod(copies) > 1 and (is_too_large or math.prod(copies) > _MOST_COPIES) or not all(cells):
            return []
        threads_per_sm = math.prod(cells) / self._card.sm_count
        sizes = (128, 256) if threads_per_sm > 2048 else (64, 128) if threads_per_sm > 256 else (32, 64)
        shapes = dict.fromkeys(shape for threads in sizes for shape in _block_shapes(cells, sketch.order, threads))
        return list(filter(None, (self.priced(RegroupThreads(copies, shape, lead, interleaves)) for shape in shapes)))

    def regroupings(self) -> Iterator[Option]:
        """From no merge at all, the best are doubled along each axis in turn."""
        for lead in self._leads():
            frontier = [(1,) * len(self._box)]
            while frontier:
                best: dict[tuple[int, ...], float] = {}
                for copies in frontier:
                    options = self._regroupings(copies, lead)
                    if copies[lead] == math.prod(copies) > 1:
                        options += self._regroupings(copies, lead, interleaves=True)
                    yield from options
                    best |= {copies: min(option.cycles for option in options)} if options else {}
                leaders = sorted(best, key=best.__getitem__)[:_BEAM]
                doubled = ((*own[:at], 2 * own[at], *own[at + 1 :]) for own in leaders for at in range(len(own)))
                frontier = list(dict.fromkeys(doubled))

    def spreadings(self) -> Iterator[Option]:
        if not spreadable_loops(self._kernel) or volume(self._box) * WARP >= 1 << 31:
            return
        longest = max(size(loop.steps) for loop in spreadable_loops(self._kernel))
        for lanes, trips in product((2, 4, 8, 16, 32), (2, 4, 8, 16)):
            threads = 128 if parts(volume(self._box) * lanes, 128) > 4 * self._card.sm_count else 64
            option = self.priced(SpreadLoops(lanes, trips, threads)) if trips * longest <= _MOST_INSTRUCTIONS // 4 else None
            if option:
                yield option

    def _along(self, axes: Sequence[int], sizes: Sequence[int]) -> tuple[int, ...]:
        given = dict(zip(axes, sizes, strict=True))
        return tuple(given.get(axis, 1) for axis in range(len(self._box)))

    def stagings(self) -> Iterator[Option]:
        if not is_steered_by_inputs(parallel_of(self._kernel)):
            return
        found, plain = [], size(parallel_of(self._kernel).steps)
        for axes in permutations(range(len(self._box)), 2):
            for copies, threads, depth in product(_TILES, _TILE_THREADS, (8, 16)):
                layout = StageOperands(self._along(axes, copies), self._along(axes, threads), depth, axes[0])
                is_filled = all(tile < 2 * len(indices) for tile, indices in zip(layout.tile, self._box, strict=True))
                if axes[0] in self._leads() and is_filled and math.prod(copies) * plain <= 2 * _MOST_INSTRUCTIONS:
                    found.append(layout)
        if len(self._box) == 1:
            found += [StageOperands((1,), (threads,), depth) for threads, depth in product((32, 64, 128), (16, 32))]
        yield from filter(None, map(self.priced, found))


def options_for(variants: Sequence[Variant], card: Card) -> list[Option]:
    found: list[Option] = []
    for variant in variants:
        chooser = Chooser(variant, card)
        if variant.is_for_merging:
            found += chooser.regroupings()
        if variant.is_for_staging:
            found += chooser.stagings()
        if variant.is_for_spreading:
            found += chooser.spreadings()
    return sorted(found, key=lambda option: option.cycles)
