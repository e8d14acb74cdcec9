"""The work of a kernel whose threads are regrouped."""

import math
from dataclasses import replace
from functools import lru_cache

from xdsl.dialects.func import FuncOp

from pytest_gpuperf.sass.cost.spans import Span, in_flat_order, lanes_in
from pytest_gpuperf.sass.cost.survey import PLAIN_REGISTERS, Survey
from pytest_gpuperf.sass.cost.timing import Blocks, Parts, Work
from pytest_gpuperf.sass.nest.ops import parallel_of, volume
from pytest_gpuperf.sass.restructure.indices import Box
from pytest_gpuperf.sass.restructure.launching import ceil_div
from pytest_gpuperf.sass.restructure.regrouping import RegroupThreads, slabs_around

_RIM_SETUP_INSTRUCTIONS = 30  # to find its slab
_COPY_REGISTERS = 3  # for the values that each copy is working on


@lru_cache(maxsize=256)
def _rim_work(kernel: FuncOp, slab: Box, threads: int, lead: int, words_in_flight: int) -> Work:
    work = Survey(kernel, words_in_flight).of_kernel(in_flat_order(slab, threads, lead=lead))
    work.instructions += _RIM_SETUP_INSTRUCTIONS
    return work


def _rim(kernel: FuncOp, layout: RegroupThreads, registers: float, words_in_flight: int) -> Parts:
    """It is all taken to be like its largest slab."""
    covered, threads = layout.covered(parallel_of(layout.interior(kernel)).box), math.prod(layout.threads)
    slabs = list(slabs_around(covered, parallel_of(kernel).box))
    if not slabs:
        return []
    work = _rim_work(kernel, max(slabs, key=volume), threads, layout.lead, words_in_flight)
    return [(replace(work, registers=registers), Blocks(ceil_div(sum(map(volume, slabs)), threads), threads))]


def regrouped(kernel: FuncOp, layout: RegroupThreads, words_in_flight: int) -> Parts:
    inner = layout.interior(kernel)
    box, lanes = parallel_of(inner).box, lanes_in(layout.threads, layout.order)
    spans = []
    for axis, indices in enumerate(layout.covered(box)):
        copies, spacing = layout.copies[axis], layout.spacing(axis)
        step = copies if spacing == 1 else 1
        own_lanes = tuple(lane * step for lane in lanes[axis])
        own_copies = tuple(copy * spacing for copy in range(copies))
        extent = min(copies * layout.threads[axis], len(indices))
        spans.append(Span(own_lanes, own_copies, step, indices.start - layout.idle_cells(box, axis) * copies, extent))
    work = Survey(inner, words_in_flight).of_kernel(spans)
    work.registers = max(work.registers, PLAIN_REGISTERS + _COPY_REGISTERS * math.prod(layout.copies))
    launch = Blocks(math.prod(map(ceil_div, layout.cells(box), layout.threads)), math.prod(layout.threads))
    return [(work, launch), *_rim(kernel, layout, work.registers, words_in_flight)]
