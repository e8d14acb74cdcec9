"""The work of a kernel whose loops are spread over lanes."""

import math

from xdsl.dialects.func import FuncOp

from pytest_gpuperf.model.targets import WARP
from pytest_gpuperf.sass.cost.spans import Span, Spans, in_flat_order
from pytest_gpuperf.sass.cost.survey import BROADCAST_CYCLES, ROUND_INSTRUCTIONS, Survey, chain_cycles
from pytest_gpuperf.sass.cost.timing import Blocks, Parts
from pytest_gpuperf.sass.cost.trips import trips_of
from pytest_gpuperf.sass.nest.ops import Loop, Repeat, parallel_of, volume
from pytest_gpuperf.sass.nest.ranges import known
from pytest_gpuperf.sass.restructure.launching import VECTOR_WORDS, ceil_div
from pytest_gpuperf.sass.restructure.spreading import SpreadLoops, adjacent_trips, spreadable_loops

_TEAM_REGISTERS = 12  # for the lane, the team's shared memory and the chain's operands
_SYNCS_IN_ROUND = 2


class _SpreadSurvey(Survey):
    def __init__(self, kernel: FuncOp, layout: SpreadLoops, words_in_flight: int) -> None:
        super().__init__(kernel, words_in_flight)
        self.layout, self.loops = layout, spreadable_loops(kernel)

    def loop(self, op: Loop, runs: float, spans: Spans, held: int) -> None:
        if isinstance(op, Repeat) and op in self.loops:
            self._spread_loop(op, runs, spans, held)
        else:
            super().loop(op, runs, spans, held)

    def _turn_span(self, op: Repeat, adjacent: int) -> Span:
        layout = self.layout
        lanes = tuple(lane % layout.lanes * adjacent for lane in range(WARP))
        copies = tuple(turn // adjacent * adjacent * layout.lanes + turn % adjacent for turn in range(layout.trips))
        return Span(lanes, copies, adjacent, extent=trips_of(self.kernel, op))

    def _spread_loop(self, op: Repeat, runs: float, spans: Spans, held: int) -> None:
        work, layout, phases, trips = self.work, self.layout, self.loops[op], trips_of(self.kernel, op)
        rounds = runs * math.ceil(trips / layout.lanes / layout.trips)
        turns = runs * math.ceil(trips / layout.lanes)
        if known(op.count) is None:  # its last round costs as much as a whole one, and the warp waits for the longest
            rounds += runs
            turns = rounds * layout.trips
        adjacent, waits_before = adjacent_trips(self.kernel, op, layout.trips), work.waits
        turn_spans = {**spans, op.index: self._turn_span(op, adjacent)}
        self.steps([*phases.ahead, *phases.behind], turns, turn_spans, layout.trips, held)
        waits = max(work.waits - waits_before, rounds)
        work.instructions += rounds * ROUND_INSTRUCTIONS
        if not op.carried:
            work.waits = waits_before + waits
            return
        work.waits = waits_before + runs
        work.prefetched_waits += waits - runs
        work.syncs += _SYNCS_IN_ROUND * rounds
        self.steps(phases.chain, runs * trips, {**spans, op.index: Span(extent=trips)}, held=held)
        broadcasts = runs * trips / VECTOR_WORDS
        work.instructions += phases.words * (turns / adjacent + broadcasts)
        work.wavefronts += phases.words * (turns + broadcasts * BROADCAST_CYCLES)
        work.chain_cycles += runs * trips * chain_cycles(op)


def spread(kernel: FuncOp, layout: SpreadLoops, words_in_flight: int) -> Parts:
    survey, box = _SpreadSurvey(kernel, layout, words_in_flight), parallel_of(kernel).box
    work = survey.of_kernel(in_flat_order(box, layout.threads, layout.lanes))
    work.registers += _TEAM_REGISTERS
    blocks = ceil_div(volume(box), layout.threads // layout.lanes)
    shared_bytes = layout.shared_bytes(max(phases.words for phases in survey.loops.values()))
    return [(work, Blocks(blocks, layout.threads, shared_bytes))]
