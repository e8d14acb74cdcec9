"""Restructures one kernel: lifts it, finds its nest, prices the layouts, and writes the one that is asked for."""

import math
from collections.abc import Iterator
from dataclasses import asdict
from pathlib import Path

import msgspec
from xdsl.dialects.builtin import ModuleOp
from xdsl.dialects.func import FuncOp

from pytest_gpuperf.errors import LiftError
from pytest_gpuperf.model.targets import target_of
from pytest_gpuperf.sass import dialect as sass
from pytest_gpuperf.sass.cost.choice import chosen
from pytest_gpuperf.sass.cost.options import Option, Pricer, launched_option, options_for
from pytest_gpuperf.sass.cost.timing import Card
from pytest_gpuperf.sass.dialect import flag, number
from pytest_gpuperf.sass.graph import kernels
from pytest_gpuperf.sass.lifter import lift
from pytest_gpuperf.sass.llvm.backend import to_ptx
from pytest_gpuperf.sass.llvm.gpu import for_gpu
from pytest_gpuperf.sass.nest.flatten import flattened
from pytest_gpuperf.sass.nest.memory import root_of
from pytest_gpuperf.sass.passes.pipeline import RECOVERY, run_passes
from pytest_gpuperf.sass.plans import Change, Done, Offer, Original, Plan, Restructured, Stay
from pytest_gpuperf.sass.restructure.operands import staged_loops
from pytest_gpuperf.sass.restructure.pipeline import LAYOUTS, PARALLEL_LOOPS, UNROLLED, LoopForms, laid_out, nest_of
from pytest_gpuperf.sass.restructure.regrouping import RegroupThreads
from pytest_gpuperf.sass.restructure.spreading import SpreadLoops
from pytest_gpuperf.toolchain.cubin import read_cubin

_FEWEST_BLOCKS_PER_SM = 2  # with fewer, many SMs have half as much to do as others, or nothing


class Restructurer:
    """Raises LiftError, saying why the kernel must stay as it is."""

    def __init__(self, original: Original, cache_dir: Path) -> None:
        self._original = original
        self._sm = read_cubin(original.cubin).sm
        limits = target_of(f"sm_{self._sm}").sm
        assert limits, "every architecture that lifts has its limits in the table"
        self.card = Card(original.sm_count, limits)
        self._lifted = lift(original.cubin, [original.entry], cache_dir)
        run_passes(self._lifted, {original.entry: original.launch}, RECOVERY)
        (function,) = kernels(self._lifted)
        self.nest = nest_of(function, original.launch)
        self.forms = LoopForms(self.nest)

    def plan(self) -> Plan:
        launched = self.launched()
        options = options_for(self.forms, launched, self.card)
        offers = tuple(map(_offer, options))
        choice = chosen(options, launched, self.card.rates)
        return Plan(offers, why_not=choice) if isinstance(choice, Stay) else Plan(offers, _offer(choice))

    def launched(self) -> Option:
        assert self._original.launch.block
        return launched_option(self.forms, self._original.launch.block, self.card)

    def option(self, offer: Offer) -> Option:
        layout = msgspec.convert(offer.settings, LAYOUTS[offer.kind])
        option = Pricer(self.forms, offer.form, self.card).priced(layout)
        if option is None:
            raise LiftError(f"it cannot be laid out as `{offer.name}`")
        return option

    def kernel(self, option: Option) -> FuncOp:
        """Laid over threads, and still a nest."""
        return laid_out(option.kernel, option.layout, option.words_in_flight)

    def module(self, kernel: FuncOp) -> ModuleOp:
        data = [op.clone() for op in self._lifted.ops if isinstance(op, sass.Data)]
        return ModuleOp([*data, flattened(kernel)])

    def build(self, offer: Offer) -> Restructured:
        option = self.option(offer)
        kernel = self.kernel(option)
        ptx = to_ptx(for_gpu(self.module(kernel)), self._sm)
        done = tuple(self._done(option, kernel))
        return Restructured(ptx, number(kernel, "blocks"), number(kernel, "threads"), option.registers, done)

    @property
    def _left_sms_idle(self) -> bool:
        return math.prod(self._original.launch.grid or ()) < _FEWEST_BLOCKS_PER_SM * self.card.sm_count

    def _done(self, option: Option, kernel: FuncOp) -> Iterator[Done]:
        layout = option.layout
        if PARALLEL_LOOPS in option.form:
            yield Done(Change.PARALLEL_LOOPS)
        if isinstance(layout, SpreadLoops):
            yield Done(Change.SPREAD, (layout.lanes,))
        elif not isinstance(layout, RegroupThreads):
            tile = tuple(copies for copies, size in zip(layout.copies, layout.tile, strict=True) if size > 1)
            yield Done(Change.STAGED, tile, _staged_parameters(option))
        elif math.prod(layout.copies) > 1:
            yield Done(Change.MERGED, tuple(copies for copies in layout.copies if copies > 1))
        elif self._left_sms_idle and math.prod(layout.threads) < (self._original.launch.max_threads or 0):
            yield Done(Change.SPLIT, (math.prod(layout.threads),))
        if UNROLLED in option.form:
            yield Done(Change.UNROLLED)
        if flag(kernel, "kept_sums"):
            yield Done(Change.KEPT_SUMS, parameters=_position(number(kernel, "sums_parameter", -1)))
        if flag(kernel, "joined_bytes"):
            yield Done(Change.JOINED, (number(kernel, "joined_bytes"),))
        if flag(kernel, "folded_division"):
            yield Done(Change.FOLDED_DIVISION)


def _offer(option: Option) -> Offer:
    return Offer(option.name, option.cycles, option.form, option.layout.name, asdict(option.layout))


def _position(position: int) -> tuple[int, ...]:
    return (position,) if position >= 0 else ()


def _staged_parameters(option: Option) -> tuple[int, ...]:
    layout, positions = option.layout, set()
    assert not isinstance(layout, RegroupThreads | SpreadLoops)
    for loop in staged_loops(option.kernel, layout.axes, layout.depth).values():
        for operand in loop.operands:
            if root := root_of(option.kernel, operand.load.address):
                positions.add(root.index)
    return tuple(sorted(positions))
