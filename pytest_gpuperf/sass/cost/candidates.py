"""The legal layouts that are worth pricing."""

import math
from collections.abc import Iterator, Sequence
from itertools import permutations, product

from xdsl.dialects.func import FuncOp

from pytest_gpuperf.model.steps import Dim3
from pytest_gpuperf.model.targets import WARP
from pytest_gpuperf.sass.nest.memory import WIDEST_BYTES, accesses_in
from pytest_gpuperf.sass.nest.ops import parallel_of, volume
from pytest_gpuperf.sass.nest.size import size
from pytest_gpuperf.sass.restructure.idling import is_steered_by_inputs
from pytest_gpuperf.sass.restructure.launching import MOST_THREADS, ceil_div
from pytest_gpuperf.sass.restructure.operands import staged_loops
from pytest_gpuperf.sass.restructure.regrouping import RegroupThreads
from pytest_gpuperf.sass.restructure.spreading import SpreadLoops, spreadable_loops
from pytest_gpuperf.sass.restructure.staging import StageOperands

# Past this, ptxas takes seconds, and the code outgrows the instruction cache.
_MOST_INSTRUCTIONS = 2600
_MOST_COPIES = 32
_MOST_IDLE_SHARE = 1 / 16
# The sizes of blocks, by the threads that the launch has for each SM. Small blocks share a small launch out evenly.
_BLOCK_THREADS = ((2048, (128, 256)), (256, (64, 128)), (0, (32, 64)))

_LANES, _TRIPS_IN_ROUND = (2, 4, 8, 16, 32), (1, 2, 4, 8, 16)
_ROUND_COPIES = 4  # whole rounds, a last one, and a prefetch for each

_TILES = ((8, 8), (8, 4), (4, 8), (4, 4), (4, 2), (2, 4), (2, 2))
_TILE_THREADS = ((16, 16), (16, 8), (8, 16), (8, 8))
_TILE_DEPTHS = (8, 16)
_ROW_THREADS, _ROW_DEPTHS = (32, 64, 128), (16, 32)


def leads_of(kernel: FuncOp) -> list[int]:
    """The axes that a warp may run along: the first, and any other along which an access moves in small steps."""
    parallel, leads = parallel_of(kernel), {0}
    for access in accesses_in(parallel.steps):
        strides = [(abs(access.address.factor(index)), axis) for axis, index in enumerate(parallel.body.args)]
        moving = [(stride, axis) for stride, axis in strides if 0 < stride <= WIDEST_BYTES]
        if moving:
            leads.add(min(moving)[1])
    return sorted(leads)


def _block_sizes(threads: int, sm_count: int) -> tuple[int, ...]:
    return next(sizes for fewest, sizes in _BLOCK_THREADS if threads > fewest * sm_count)


def _padded(row: int) -> int:
    """To whole warps, if that leaves few lanes idle."""
    whole = ceil_div(row, WARP) * WARP
    return whole if whole - row <= _MOST_IDLE_SHARE * whole else row


def _block_shape(cells: Sequence[int], order: Sequence[int], threads: int, row: int) -> tuple[int, ...]:
    """With about `row` threads along the lead, or all of a short row. The other axes share the rest."""
    lead, *others = order
    shape = [1] * len(cells)
    is_short = row >= WARP and cells[lead] <= 2 * row
    shape[lead] = min(_padded(cells[lead]), threads if is_short else row)
    for axis in others * threads.bit_length():
        if 2 * math.prod(shape) <= threads:
            shape[axis] = min(2 * shape[axis], cells[axis])
    return tuple(shape)


def regroupings(kernel: FuncOp, copies: tuple[int, ...], lead: int, sm_count: int) -> Iterator[RegroupThreads]:
    """In blocks of long rows, of rows of a warp, and of narrow rows, which suit a kernel that transposes."""
    inner, count = parallel_of(RegroupThreads(copies, copies, lead).interior(kernel)), math.prod(copies)
    if count > _MOST_COPIES or (count > 1 and count * size(inner.steps) > _MOST_INSTRUCTIONS):
        return
    for interleaves in (False, True) if copies[lead] == count > 1 else (False,):
        sketch = RegroupThreads(copies, copies, lead, interleaves)
        cells = sketch.cells(inner.box)
        if not all(cells) or math.prod(cells) > MOST_THREADS // 2:
            continue
        shapes = []
        for threads in _block_sizes(math.prod(cells), sm_count):
            rows = (threads, WARP, WARP // 4) if cells[1:] else (threads,)
            shapes += [_block_shape(cells, sketch.order, threads, row) for row in rows]
        yield from (RegroupThreads(copies, shape, lead, interleaves) for shape in dict.fromkeys(shapes))


def as_launched(kernel: FuncOp, block: Dim3) -> RegroupThreads:
    """The nearest to the blocks that its author chose."""
    unmerged = (1,) * len(parallel_of(kernel).box)
    sketch = RegroupThreads(unmerged, unmerged)
    cells = sketch.cells(parallel_of(sketch.interior(kernel)).box)
    row = block[0] if cells[1:] else math.prod(block)
    return RegroupThreads(unmerged, _block_shape(cells, sketch.order, math.prod(block), row))


def spreadings(kernel: FuncOp, sm_count: int) -> Iterator[SpreadLoops]:
    loops, count = spreadable_loops(kernel), volume(parallel_of(kernel).box)
    if not loops or count * WARP > MOST_THREADS:
        return
    longest = max(size(loop.steps) for loop in loops)
    for lanes, trips in product(_LANES, _TRIPS_IN_ROUND):
        if _ROUND_COPIES * trips * longest <= _MOST_INSTRUCTIONS:
            yield SpreadLoops(lanes, trips, min(128, max(_block_sizes(count * lanes, sm_count))))


def _tilings(kernel: FuncOp) -> Iterator[StageOperands]:
    parallel, leads = parallel_of(kernel), leads_of(kernel)
    plain = size(parallel.steps)

    def along(axes: Sequence[int], sizes: Sequence[int]) -> tuple[int, ...]:
        given = dict(zip(axes, sizes, strict=True))
        return tuple(given.get(axis, 1) for axis in range(len(parallel.box)))

    for axes in permutations(range(len(parallel.box)), 2):
        for copies, threads, depth in product(_TILES, _TILE_THREADS, _TILE_DEPTHS):
            if axes[0] in leads and math.prod(copies) * plain <= 2 * _MOST_INSTRUCTIONS:
                yield StageOperands(along(axes, copies), along(axes, threads), depth, axes[0])
    if len(parallel.box) == 1:
        for row_threads, depth in product(_ROW_THREADS, _ROW_DEPTHS):
            yield StageOperands((1,), (row_threads,), depth)


def stagings(kernel: FuncOp) -> Iterator[StageOperands]:
    parallel = parallel_of(kernel)
    if not is_steered_by_inputs(parallel):
        return
    for layout in _tilings(kernel):
        is_half_filled = all(tile < 2 * len(indices) for tile, indices in zip(layout.tile, parallel.box, strict=True))
        if is_half_filled and staged_loops(kernel, layout.axes, layout.depth):
            yield layout
