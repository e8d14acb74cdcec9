"""The work of a kernel as it is launched, and with its threads regrouped."""

import math
from dataclasses import replace
from functools import lru_cache

from xdsl.dialects.func import FuncOp

from pytest_gpuperf.model.steps import Dim3
from pytest_gpuperf.sass.cost.spans import Span, in_flat_order, lanes_in
from pytest_gpuperf.sass.cost.survey import PLAIN_REGISTERS, Survey
from pytest_gpuperf.sass.cost.timing import Launch, Parts, Work
from pytest_gpuperf.sass.nest.ops import parallel_of
from pytest_gpuperf.sass.restructure.indices import Box, interior
from pytest_gpuperf.sass.restructure.launching import parts
from pytest_gpuperf.sass.restructure.regrouping import RegroupThreads, slabs_around, volume

_RIM_SETUP_INSTRUCTIONS = 30  # to find its slab
_COPY_REGISTERS = 3  # for the values that each copy is working on


def as_launched(kernel: FuncOp, block: Dim3, words_in_flight: int) -> Parts:
    box, threads = parallel_of(kernel).box, math.prod(block)
    spans = in_flat_order(box, threads)
    if block[0] < threads and len(box) > 1:
        shape = (block[0], threads // block[0], *[1] * (len(box) - 2))
        lanes = lanes_in(shape, range(len(box)))
        spans = [Span(lanes[axis], start=box[axis].start, extent=size) for axis, size in enumerate(shape)]
    return [(Survey(kernel, words_in_flight).of_kernel(spans), Launch(parts(volume(box), threads), threads))]


@lru_cache(maxsize=256)
def _rim_work(kernel: FuncOp, slab: Box, threads: int, lead: int, words_in_flight: int) -> Work:
    work = Survey(kernel, words_in_flight).of_kernel(in_flat_order(slab, threads, lead=lead))
    work.instructions += _RIM_SETUP_INSTRUCTIONS
    return work


def _rim(kernel: FuncOp, layout: RegroupThreads, registers: float, words_in_flight: int) -> Parts:
    """It is all taken to be like its largest slab."""
    covered, threads = layout.covered(parallel_of(interior(kernel)).box), math.prod(layout.threads)
    slabs = list(slabs_around(covered, parallel_of(kernel).box))
    if not slabs:
        return []
    work = _rim_work(kernel, max(slabs, key=volume), threads, layout.lead, words_in_flight)
    return [(replace(work, registers=registers), Launch(parts(sum(map(volume, slabs)), threads), threads))]


def regrouped(kernel: FuncOp, layout: RegroupThreads, words_in_flight: int) -> Parts:
    inner = interior(kernel)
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
    launch = Launch(math.prod(map(parts, layout.cells(box), layout.threads)), math.prod(layout.threads))
    return [(work, launch), *_rim(kernel, layout, work.registers, words_in_flight)]
