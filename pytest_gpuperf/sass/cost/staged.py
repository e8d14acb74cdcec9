"""The work of a kernel whose operands are staged through shared memory."""

import math
from dataclasses import replace

from xdsl.dialects.func import FuncOp

from pytest_gpuperf.model.targets import WARP
from pytest_gpuperf.sass.cost.spans import Span, Spans, lanes_in
from pytest_gpuperf.sass.cost.survey import BROADCAST_CYCLES, ROUND_INSTRUCTIONS, Survey, chain_cycles
from pytest_gpuperf.sass.cost.timing import Blocks, Parts
from pytest_gpuperf.sass.cost.trips import trips_of
from pytest_gpuperf.sass.nest.ops import Loop, Repeat, parallel_of
from pytest_gpuperf.sass.restructure.launching import VECTOR_WORDS, ceil_div, lead_first, words_of
from pytest_gpuperf.sass.restructure.operands import Operand, staged_loops
from pytest_gpuperf.sass.restructure.staging import StageOperands

_FILL_INSTRUCTIONS = 1.5  # for each element that is put in shared memory, with its share of the addresses
_TRANSPOSING_WAVEFRONTS = 2  # the padding leaves a store two words in some banks


class _StagingSurvey(Survey):
    def __init__(self, kernel: FuncOp, layout: StageOperands, words_in_flight: int) -> None:
        super().__init__(kernel, words_in_flight)
        self.layout, self.loops = layout, staged_loops(kernel, layout.axes, layout.depth)

    def loop(self, op: Loop, runs: float, spans: Spans, held: int) -> None:
        if isinstance(op, Repeat) and op in self.loops:
            self._staged_loop(op, runs, spans, held)
        else:
            super().loop(op, runs, spans, held)

    def _fill(self, op: Repeat, operand: Operand, rounds: float, spans: Spans) -> int:
        """Gives the words that a thread holds for the next round."""
        layout, index, work = self.layout, self.indices[operand.axis], self.work
        length = layout.tile[operand.axis]
        count = ceil_div(length * layout.depth, math.prod(layout.threads))
        walks_row, run = layout.fetching(self.kernel, op, operand)
        near, far = (op.index, index) if walks_row else (index, op.index)
        across = (layout.depth if walks_row else length) // run
        own = {each: replace(span, lanes=(0,) * WARP, copies=(0,)) for each, span in spans.items()}
        own[op.index] = Span(extent=trips_of(self.kernel, op))
        near_lanes = tuple(lane % across * run for lane in range(WARP))
        own[near] = replace(own[near], lanes=near_lanes, copies=tuple(range(run)), step=run, start=0)
        own[far] = replace(own[far], lanes=tuple(lane // across for lane in range(WARP)))
        waits_before = work.waits
        self.steps([step for step in operand.steps if step.parent is op.body], rounds * count / run, own)
        work.waits = waits_before
        work.instructions += rounds * count * _FILL_INSTRUCTIONS
        work.wavefronts += rounds * count * (_TRANSPOSING_WAVEFRONTS if walks_row else 1)
        return count * words_of(operand.value.type)

    def _read(self, operand: Operand, trips: float, spans: Spans) -> int:
        """Gives the words that a thread reads in a trip."""
        copies = self.layout.copies[operand.axis]
        words = copies * words_of(operand.value.type)
        vector = VECTOR_WORDS if copies == 1 else min(words, VECTOR_WORDS)
        places = len(set(spans[self.indices[operand.axis]].lanes))
        cycles = max(places * vector / WARP, BROADCAST_CYCLES if vector == VECTOR_WORDS else 1)
        self.work.instructions += trips * words / vector
        self.work.wavefronts += trips * words / vector * cycles
        return words

    def _staged_loop(self, op: Repeat, runs: float, spans: Spans, held: int) -> None:
        work, staged = self.work, self.loops[op]
        whole_rounds, rest = divmod(int(trips_of(self.kernel, op)), self.layout.depth)
        rounds, trips = runs * whole_rounds, runs * whole_rounds * self.layout.depth
        held += self.held_words(op, spans)
        if rest:
            self.steps(op.steps, runs * rest, {**spans, op.index: Span(extent=rest)}, held=held)
        for operand in staged.operands:
            held += self._fill(op, operand, rounds, spans) + self._read(operand, trips, spans)
        work.instructions += rounds * ROUND_INSTRUCTIONS
        work.prefetched_waits += rounds - runs
        work.waits += runs
        work.syncs += rounds
        work.chain_cycles += trips * chain_cycles(op)
        round_span = Span(
            copies=tuple(range(self.layout.depth)), step=self.layout.depth, extent=trips_of(self.kernel, op)
        )
        self.steps(staged.rest, trips, {**spans, op.index: round_span}, self.layout.depth, held)


def staged(kernel: FuncOp, layout: StageOperands, words_in_flight: int) -> Parts:
    box = parallel_of(kernel).box
    lanes = lanes_in(layout.threads, lead_first(layout.lead, len(box)))
    spans = []
    for axis, (indices, copies) in enumerate(zip(box, layout.copies, strict=True)):
        run = min(copies, VECTOR_WORDS)
        own_lanes = tuple(lane * run for lane in lanes[axis])
        own_copies = tuple(copy // run * run * layout.threads[axis] + copy % run for copy in range(copies))
        spans.append(Span(own_lanes, own_copies, math.gcd(run, len(indices)), indices.start, layout.tile[axis]))
    survey = _StagingSurvey(kernel, layout, words_in_flight)
    blocks = math.prod(map(ceil_div, map(len, box), layout.tile))
    return [(survey.of_kernel(spans), Blocks(blocks, math.prod(layout.threads), layout.shared_bytes(survey.loops)))]
