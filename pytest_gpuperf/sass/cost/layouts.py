"""The work and the launch that each kind of layout comes to."""

import math
from collections.abc import Sequence
from dataclasses import replace

from xdsl.dialects.func import FuncOp

from pytest_gpuperf.model.steps import Dim3
from pytest_gpuperf.model.targets import WARP
from pytest_gpuperf.sass.cost.survey import Survey, chain_length, trips_of
from pytest_gpuperf.sass.cost.timing import Launch, Work
from pytest_gpuperf.sass.cost.traffic import Span, Spans
from pytest_gpuperf.sass.nest.ops import Loop, Repeat, parallel_of
from pytest_gpuperf.sass.restructure.indices import interior
from pytest_gpuperf.sass.restructure.launching import parts, words_of
from pytest_gpuperf.sass.restructure.operands import Operand, staged_loops
from pytest_gpuperf.sass.restructure.regrouping import RegroupThreads, volume
from pytest_gpuperf.sass.restructure.spreading import SpreadLoops, adjacent_trips, spreadable_loops
from pytest_gpuperf.sass.restructure.staging import StageOperands

Parts = list[tuple[Work, Launch]]

_VECTOR_WORDS = 4
_BROADCAST_CYCLES = 2  # of the L1 cache, for 16 bytes of shared memory to all lanes
_ROUND_INSTRUCTIONS = 12  # for its counter, addresses and synchronisation
_RIM_SETUP_INSTRUCTIONS = 30


def _lanes(sizes: Sequence[int], order: Sequence[int], per_thread: int = 1) -> dict[int, list[int]]:
    """For each axis, where a warp's lanes lie in a block of these sizes."""
    found, stride = {}, per_thread
    for axis in order:
        found[axis] = [lane // stride % sizes[axis] for lane in range(WARP)]
        stride *= sizes[axis]
    return found


def _in_flat_order(kernel: FuncOp, threads: int, lanes_each: int = 1) -> list[Span]:
    """For threads that are simply numbered through the box."""
    box = parallel_of(kernel).box
    lanes = _lanes(list(map(len, box)), range(len(box)), lanes_each)
    spans, left = [], threads / lanes_each
    for axis, indices in enumerate(box):
        spans.append(Span(tuple(lanes[axis]), start=indices.start, extent=max(1, min(left, len(indices)))))
        left /= len(indices)
    return spans


def as_launched(kernel: FuncOp, block: Dim3, words_in_flight: int) -> Parts:
    box, threads = parallel_of(kernel).box, math.prod(block)
    spans = _in_flat_order(kernel, threads)
    if block[0] < threads and len(box) > 1:
        shape = (block[0], threads // block[0], *[1] * (len(box) - 2))
        lanes = _lanes(shape, range(len(box)))
        spans = [Span(tuple(lanes[axis]), start=box[axis].start, extent=size) for axis, size in enumerate(shape)]
    return [(Survey(kernel, words_in_flight).of_kernel(spans), Launch(parts(volume(box), threads), threads))]


def regrouped(kernel: FuncOp, layout: RegroupThreads, words_in_flight: int) -> Parts:
    inner = interior(kernel)
    covered, lanes = layout.covered(parallel_of(inner).box), _lanes(layout.threads, layout.order)
    spans, cells = [], []
    for axis, (indices, copies, threads) in enumerate(zip(covered, layout.copies, layout.threads, strict=True)):
        spacing = layout.spacing(axis)
        step = copies if spacing == 1 else 1
        own_lanes = tuple(lane * step for lane in lanes[axis])
        own_copies = tuple(copy * spacing for copy in range(copies))
        spans.append(Span(own_lanes, own_copies, step, indices.start, min(copies * threads, len(indices))))
        cells.append(len(indices) // copies)
    threads = math.prod(layout.threads)
    work = Survey(inner, words_in_flight).of_kernel(spans)
    found = [(work, Launch(math.prod(map(parts, cells, layout.threads)), threads))]
    if rim := volume(parallel_of(kernel).box) - volume(covered):
        rim_work = Survey(kernel, words_in_flight).of_kernel(_rim_spans(kernel, threads))
        rim_work.instructions += _RIM_SETUP_INSTRUCTIONS
        rim_work.registers = work.registers
        found.append((rim_work, Launch(parts(rim, threads), threads)))
    return found


def _rim_spans(kernel: FuncOp, threads: int) -> list[Span]:
    """At the ends of rows, a warp has a few indices of each of many."""
    first, *others = _in_flat_order(kernel, threads)
    if not others:
        return [first]
    across = Span(tuple(lane % 4 for lane in range(WARP)), extent=4)
    return [across, Span(tuple(lane // 4 for lane in range(WARP)), extent=threads / 4), *others[1:]]


class _SpreadSurvey(Survey):
    def __init__(self, kernel: FuncOp, layout: SpreadLoops, words_in_flight: int) -> None:
        super().__init__(kernel, words_in_flight)
        self.layout, self.loops = layout, spreadable_loops(kernel)

    def loop(self, op: Loop, runs: float, spans: Spans, held: int) -> None:
        if not isinstance(op, Repeat) or op not in self.loops:
            return super().loop(op, runs, spans, held)
        work, layout, phases, trips = self.work, self.layout, self.loops[op], trips_of(op)
        adjacent = adjacent_trips(self.kernel, op, layout.trips)
        lanes = tuple(lane % layout.lanes * adjacent for lane in range(WARP))
        copies = tuple(turn // adjacent * adjacent * layout.lanes + turn % adjacent for turn in range(layout.trips))
        own = {**spans, op.index: Span(lanes, copies, adjacent, extent=trips)}
        turns = runs * math.ceil(trips / layout.lanes)
        rounds = runs * math.ceil(trips / layout.lanes / layout.trips)
        waits = work.waits
        self.steps([*phases.ahead, *phases.behind], turns, own, layout.trips, held)
        work.waits, waited = waits, max(work.waits - waits, rounds)
        work.instructions += rounds * _ROUND_INSTRUCTIONS
        if not op.carried:
            work.waits += waited
            return None
        work.prefetched_waits += waited - runs
        work.waits += runs
        work.syncs += 2 * rounds
        self.steps(phases.chain, runs * trips, {**spans, op.index: Span(extent=trips)}, held=held)
        shared_accesses = phases.words * (turns / adjacent + runs * trips / _VECTOR_WORDS)
        work.instructions += shared_accesses
        work.wavefronts += phases.words * (turns + runs * trips / _VECTOR_WORDS * _BROADCAST_CYCLES)
        work.chain_cycles += runs * trips * chain_length(op) * 4
        return None


def spread(kernel: FuncOp, layout: SpreadLoops, words_in_flight: int) -> Parts:
    survey = _SpreadSurvey(kernel, layout, words_in_flight)
    work = survey.of_kernel(_in_flat_order(kernel, layout.threads, layout.lanes))
    work.registers += 12
    blocks = parts(volume(parallel_of(kernel).box), layout.threads // layout.lanes)
    shared_bytes = layout.shared_bytes(max(phases.words for phases in survey.loops.values()))
    return [(work, Launch(blocks, layout.threads, shared_bytes))]


class _StagingSurvey(Survey):
    def __init__(self, kernel: FuncOp, layout: StageOperands, words_in_flight: int) -> None:
        super().__init__(kernel, words_in_flight)
        self.layout, self.loops = layout, staged_loops(kernel, layout.axes, layout.depth)

    def _fetch(self, op: Repeat, operand: Operand, rounds: float, spans: Spans) -> int:
        """Gives the words that a thread holds for the next round."""
        layout, index = self.layout, self.indices[operand.axis]
        length, threads = layout.tile[operand.axis], math.prod(layout.threads)
        count = parts(length * layout.depth, threads)
        walks_row, run = layout.fetching(self.kernel, op, operand)
        near, far = (op.index, index) if walks_row else (index, op.index)
        across = (layout.depth if walks_row else length) // run
        own = {each: replace(span, lanes=(0,) * WARP, copies=(0,)) for each, span in spans.items()}
        own[op.index] = Span(extent=trips_of(op))
        own[near] = replace(own[near], lanes=tuple(n % across * run for n in range(WARP)), step=run, start=0)
        own[far] = replace(own[far], lanes=tuple(n // across for n in range(WARP)))
        own[near] = replace(own[near], copies=tuple(range(run)))
        waits = self.work.waits
        self.steps([step for step in operand.steps if step.parent is op.body], rounds * count / run, own)
        self.work.waits = waits
        self.work.instructions += rounds * count * 1.5
        self.work.wavefronts += rounds * count * (2 if walks_row else 1)
        return count * words_of(operand.value.type)

    def loop(self, op: Loop, runs: float, spans: Spans, held: int) -> None:
        if not isinstance(op, Repeat) or op not in self.loops:
            return super().loop(op, runs, spans, held)
        work, layout, staged, trips = self.work, self.layout, self.loops[op], trips_of(op)
        rounds = runs * (trips // layout.depth)
        held += self.carried_words(op, spans)
        for operand in staged.operands:
            words = layout.copies[operand.axis] * words_of(operand.value.type)
            held += self._fetch(op, operand, rounds, spans) + words
            lanes = len(set(spans[self.indices[operand.axis]].lanes))
            vector = _VECTOR_WORDS if layout.copies[operand.axis] == 1 else min(words, _VECTOR_WORDS)
            work.instructions += runs * trips * words / vector
            cycles = max(lanes * vector / WARP, _BROADCAST_CYCLES if vector == _VECTOR_WORDS else 1)
            work.wavefronts += runs * trips * words / vector * cycles
        work.instructions += rounds * _ROUND_INSTRUCTIONS
        work.prefetched_waits += rounds - runs
        work.waits += runs + runs * (trips % layout.depth) / 2
        work.syncs += rounds
        work.chain_cycles += runs * trips * chain_length(op) * 4
        self.steps(staged.rest, runs * trips, {**spans, op.index: Span(extent=trips)}, held=held)
        return None


def staged(kernel: FuncOp, layout: StageOperands, words_in_flight: int) -> Parts:
    box = parallel_of(kernel).box
    lanes = _lanes(layout.threads, sorted(range(len(box)), key=lambda axis: axis != layout.lead))
    spans = []
    for axis, (indices, copies) in enumerate(zip(box, layout.copies, strict=True)):
        run = min(copies, _VECTOR_WORDS)
        own_copies = tuple(copy // run * run * layout.threads[axis] + copy % run for copy in range(copies))
        step = math.gcd(run, len(indices))
        spans.append(Span(tuple(n * run for n in lanes[axis]), own_copies, step, indices.start, layout.tile[axis]))
    survey = _StagingSurvey(kernel, layout, words_in_flight)
    blocks = math.prod(map(parts, map(len, box), layout.tile))
    return [(survey.of_kernel(spans), Launch(blocks, math.prod(layout.threads), layout.shared_bytes(survey.loops)))]
