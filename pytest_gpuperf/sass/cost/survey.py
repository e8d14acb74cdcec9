"""Counts the work that a warp would do under a layout, without writing the code."""

import math
from collections import Counter, defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import lru_cache

from xdsl.dialects import arith
from xdsl.dialects.func import FuncOp
from xdsl.ir import Block, Operation

from pytest_gpuperf.sass import dialect as sass
from pytest_gpuperf.sass.cost.spans import Span, Spans
from pytest_gpuperf.sass.cost.timing import Work
from pytest_gpuperf.sass.cost.traffic import traffic_of
from pytest_gpuperf.sass.cost.trips import trips_of
from pytest_gpuperf.sass.dialect import Value, guard_of, integers, text
from pytest_gpuperf.sass.nest.flow import controls, inputs_of
from pytest_gpuperf.sass.nest.memory import Access, accesses_in, is_access, root_of
from pytest_gpuperf.sass.nest.ops import Loop, Nested, Repeat, Sum, When, has_loop, parallel_of
from pytest_gpuperf.sass.nest.size import instructions, is_double
from pytest_gpuperf.sass.restructure.batching import unrolling_factor
from pytest_gpuperf.sass.restructure.idling import may_run_idly
from pytest_gpuperf.sass.restructure.launching import words_of
from pytest_gpuperf.sass.restructure.lock_step import Axes, variation_of

# Guesses at what only the data can tell. A branch that touches no array is mostly a slow path.
_ARITHMETIC_BRANCH_SHARE, _BRANCH_SHARE = 0.15, 0.7
_LINK_CYCLES = 4  # from one instruction to the next that needs its result
PLAIN_REGISTERS = 20  # for indices and addresses
_TRIP_INSTRUCTIONS = 3  # for its counter and its branch
ROUND_INSTRUCTIONS = 12  # of a spread or a staged loop: for its counter, addresses and synchronisation
BROADCAST_CYCLES = 2  # of the L1 cache, for 16 bytes of shared memory to all lanes


@dataclass(frozen=True)
class Summary:
    """Of some steps, without those in their regions."""

    arithmetic: dict[Axes, tuple[int, int, int]]  # instructions, and the special and double ones among them
    groups: list[list[Access]]  # of one kind, a constant apart
    nested: list[Nested]
    load_depth: int  # the most loads that each need the one before


def _is_special(op: Operation) -> bool:
    is_conversion = isinstance(op, sass.Convert) and not {text(op, "source"), text(op, "target")} & {"bf16", "f16"}
    return is_conversion or isinstance(op, sass.Approximate) or text(op, "operation") == "div"


@lru_cache(maxsize=1024)
def summary_of(kernel: FuncOp, steps: tuple[Operation, ...]) -> Summary:
    counts: dict[Axes, Counter[str]] = defaultdict(Counter)
    groups: dict[object, list[Access]] = defaultdict(list)
    depths: dict[Value, int] = {}
    for op in steps:
        is_load = isinstance(op, sass.Load) and text(op, "space") in ("global", "generic")
        depth = max((depths.get(value, 0) for value in inputs_of(op)), default=0) + is_load
        depths.update(dict.fromkeys(op.results, depth))
        if is_access(op) and Access(op).space == "global":
            access = Access(op)
            groups[type(op), access.address.base, access.size_bytes, guard_of(op)].append(access)
        elif instructions(op):
            axes = (
                variation_of(kernel).of(*controls(op)) if isinstance(op, Nested) else variation_of(kernel).of_step(op)
            )
            counts[axes].update(all=instructions(op), special=_is_special(op), double=is_double(op))
    arithmetic = {axes: (own["all"], own["special"], own["double"]) for axes, own in counts.items()}
    nested = [op for op in steps if isinstance(op, Nested)]
    return Summary(arithmetic, list(groups.values()), nested, max(depths.values(), default=0))


@lru_cache(maxsize=256)
def chain_cycles(loop: Loop) -> int:
    """The longest way in a trip from a carried value to its next."""
    lengths: dict[Value, int] = dict.fromkeys(loop.carried, 0)
    for op in loop.steps:
        if before := [lengths[value] for value in inputs_of(op) if value in lengths]:
            lengths.update(dict.fromkeys(op.results, max(before) + instructions(op) * (1 + is_double(op))))
    return _LINK_CYCLES * max((lengths.get(value, 0) for value in loop.yielded), default=0)


@lru_cache(maxsize=256)
def _held_by(loop: Loop) -> list[Value]:
    """What stays in registers while it runs: its carried values, and the data that it is given."""
    given = [value for value in inputs_of(loop) if value not in loop.operands]
    return [*loop.results, *(value for value in given if not isinstance(value.owner, Sum | Block | arith.ConstantOp))]


@lru_cache(maxsize=1024)
def _share_taken(branch: Nested) -> float:
    of_arrays = [access for access in accesses_in(branch.steps) if access.buffer is not None or access.writes]
    return _BRANCH_SHARE if any(access.space == "global" for access in of_arrays) else _ARITHMETIC_BRANCH_SHARE


class Survey:
    def __init__(self, kernel: FuncOp, words_in_flight: int) -> None:
        self.kernel, self.words_in_flight = kernel, words_in_flight
        self.indices, self.variation = parallel_of(kernel).body.args, variation_of(kernel)
        self.work = Work(registers=PLAIN_REGISTERS)

    def of_kernel(self, spans: Sequence[Span]) -> Work:
        self.steps(parallel_of(self.kernel).steps, 1, dict(zip(self.indices, spans, strict=True)))
        return self.work

    def copies(self, axes: Axes, spans: Spans) -> int:
        return math.prod(len(spans[self.indices[axis]].copies) for axis in axes)

    def needs_registers(self, words: float) -> None:
        self.work.registers = max(self.work.registers, PLAIN_REGISTERS + words)

    def held_words(self, loop: Loop, spans: Spans) -> int:
        return sum(words_of(value.type) * self.copies(self.variation.of(value), spans) for value in _held_by(loop))

    def steps(self, steps: Sequence[Operation], runs: float, spans: Spans, batch: int = 1, held: int = 0) -> None:
        """`batch` of the runs are unrolled into one, and `held` words stay in registers meanwhile."""
        work, summary = self.work, summary_of(self.kernel, tuple(steps))
        for axes, (plain, special, double) in summary.arithmetic.items():
            times = runs * self.copies(axes, spans)
            work.instructions += times * plain
            work.code += batch * self.copies(axes, spans) * plain
            work.specials += times * special
            work.doubles += times * double
        words = sum(self.accesses(group, runs / batch, spans) for group in summary.groups)
        work.waits += runs / batch * summary.load_depth * math.ceil(words / (2 * self.words_in_flight))
        self.needs_registers(held + min(words, self.words_in_flight))
        for op in summary.nested:
            self.nested(op, runs, spans, held)

    def accesses(self, group: Sequence[Access], runs: float, spans: Spans) -> int:
        """Gives the words that a thread loads."""
        work, first = self.work, group[0]
        traffic = traffic_of(self.kernel, group, spans)
        work.instructions += runs * traffic.requests
        work.code += traffic.requests
        work.wavefronts += runs * traffic.wavefronts
        if first.writes:
            work.stored_lines += runs * traffic.lines
            work.partial_sectors += runs * traffic.partial_sectors
        else:
            work.loaded_bytes += traffic.block_bytes
            work.loaded_sectors += runs * traffic.sectors
        root = root_of(self.kernel, first.address)
        size = integers(self.kernel, "buffer_bytes")[root.index] if root else 0
        position = root.index if root else -1
        work.walks[size or math.inf, position * 2 + first.writes].append(traffic.block_bytes)
        return 0 if first.writes else traffic.words

    def nested(self, op: Nested, runs: float, spans: Spans, held: int) -> None:
        is_together = self.copies(self.variation.of(*controls(op)), spans) == 1
        if isinstance(op, When) and not is_together:
            is_together = may_run_idly(self.kernel, op)
        if is_together:
            self._region(op, runs, spans, held)
            return
        before = self.work.instructions
        alone = {index: replace(span, copies=(0,)) for index, span in spans.items()}
        self._region(op, runs * self.copies(self.variation.of_step(op), spans), alone, held)
        self.work.parted_instructions += self.work.instructions - before

    def _region(self, op: Nested, runs: float, spans: Spans, held: int) -> None:
        if isinstance(op, Loop):
            self.loop(op, runs, spans, held)
        else:
            self.steps(op.steps, runs * _share_taken(op), spans, held=held)

    def batch(self, loop: Repeat, spans: Spans) -> int:
        """The factor by which it will be unrolled."""
        if has_loop(loop.steps):
            return 1
        trip = Survey(self.kernel, self.words_in_flight)
        summary = summary_of(self.kernel, tuple(loop.steps))
        words = sum(trip.accesses(group, 1, spans) for group in summary.groups)
        size = sum(plain * self.copies(axes, spans) for axes, (plain, _, _) in summary.arithmetic.items())
        return unrolling_factor(words, size + words, self.words_in_flight)

    def loop(self, op: Loop, runs: float, spans: Spans, held: int) -> None:
        trips, batch = trips_of(self.kernel, op), 1
        if isinstance(op, Repeat):
            batch = min(self.batch(op, spans), max(1, int(trips)))
            spans = {**spans, op.index: Span(copies=tuple(range(batch)), step=batch, extent=trips)}
        self.work.instructions += runs * trips / batch * _TRIP_INSTRUCTIONS
        self.work.chain_cycles += runs * trips * chain_cycles(op)
        self.steps(op.steps, runs * trips, spans, batch, held + self.held_words(op, spans))
