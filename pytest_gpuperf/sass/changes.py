"""What restructuring did to a kernel, in the terms that its advice needs."""

import math
from collections.abc import Iterator

from xdsl.dialects.func import FuncOp

from pytest_gpuperf.sass.cost.options import Option
from pytest_gpuperf.sass.dialect import flag, number
from pytest_gpuperf.sass.nest.memory import Access, accesses_in, parameters_of
from pytest_gpuperf.sass.nest.ops import Loop
from pytest_gpuperf.sass.plans import Change, Done, Original
from pytest_gpuperf.sass.restructure.operands import staged_loops
from pytest_gpuperf.sass.restructure.pipeline import PARALLEL_LOOPS, UNROLLED
from pytest_gpuperf.sass.restructure.spreading import SpreadLoops
from pytest_gpuperf.sass.restructure.staging import StageOperands
from pytest_gpuperf.sass.restructure.sums import summed_parameters

_FEWEST_BLOCKS_PER_SM = 2  # with fewer, many SMs have half as much to do as others, or nothing


def _staging(kernel: FuncOp, layout: StageOperands) -> Done:
    tile = tuple(copies for copies, size in zip(layout.copies, layout.tile, strict=True) if size > 1)
    loops = staged_loops(kernel, layout.axes, layout.depth).values()
    loads = [operand.load for loop in loops for operand in loop.operands]
    return Done(Change.STAGED, tile, parameters_of(kernel, loads))


def _layout_change(original: Original, option: Option) -> Done | None:
    layout = option.layout
    if isinstance(layout, SpreadLoops):
        return Done(Change.SPREAD, (layout.lanes,))
    if isinstance(layout, StageOperands):
        return _staging(option.kernel, layout)
    if math.prod(layout.copies) > 1:
        return Done(Change.MERGED, tuple(copies for copies in layout.copies if copies > 1))
    threads = math.prod(layout.threads)
    left_sms_idle = math.prod(original.launch.grid or ()) < _FEWEST_BLOCKS_PER_SM * original.sm_count
    if left_sms_idle and threads < (original.launch.max_threads or 0):
        return Done(Change.SPLIT, (threads,))
    return None


def _freed_parameters(nest: FuncOp) -> tuple[int, ...]:
    """The arrays of each load that had to wait for a store to another array, and of that store."""
    orders = [accesses_in([nest])]
    for loop in nest.walk():
        if isinstance(loop, Loop):
            orders.append(accesses_in(loop.steps) * 2)  # a trip's loads come after the last one's stores
    freed: list[Access] = []
    for order in orders:
        stores: dict[int, Access] = {}
        for access in order:
            if access.buffer is None:
                continue
            if access.writes:
                stores[access.buffer] = access
            elif passed := [store for buffer, store in stores.items() if buffer != access.buffer]:
                freed += [access, *passed]
    return parameters_of(nest, freed)


def changes_to(original: Original, option: Option, result: FuncOp) -> Iterator[Done]:
    if PARALLEL_LOOPS in option.form:
        yield Done(Change.PARALLEL_LOOPS)
    if layout_change := _layout_change(original, option):
        yield layout_change
    if UNROLLED in option.form:
        yield Done(Change.UNROLLED)
    if flag(result, "kept_sums"):
        yield Done(Change.KEPT_SUMS, parameters=summed_parameters(result))
    if freed := _freed_parameters(option.kernel):
        yield Done(Change.FREED_LOADS, parameters=freed)
    if flag(result, "joined_bytes"):
        yield Done(Change.JOINED, (number(result, "joined_bytes"),))
    if flag(result, "folded_division"):
        yield Done(Change.FOLDED_DIVISION)
