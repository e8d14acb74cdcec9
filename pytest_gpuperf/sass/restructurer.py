"""Restructures one kernel: lifts it, finds its nest, prices the layouts, and writes the one that is asked for."""

from dataclasses import asdict
from pathlib import Path

import msgspec
from xdsl.dialects.builtin import ModuleOp
from xdsl.dialects.func import FuncOp

from pytest_gpuperf.errors import LiftError
from pytest_gpuperf.model.targets import target_of
from pytest_gpuperf.sass import dialect as sass
from pytest_gpuperf.sass.changes import changes_to
from pytest_gpuperf.sass.cost.choice import chosen
from pytest_gpuperf.sass.cost.options import Option, Pricer, launched_option, options_for
from pytest_gpuperf.sass.cost.timing import Card
from pytest_gpuperf.sass.dialect import number
from pytest_gpuperf.sass.graph import kernels
from pytest_gpuperf.sass.lifter import lift
from pytest_gpuperf.sass.llvm.backend import to_ptx
from pytest_gpuperf.sass.llvm.gpu import for_gpu
from pytest_gpuperf.sass.nest.flatten import flattened
from pytest_gpuperf.sass.passes.pipeline import RECOVERY, run_passes
from pytest_gpuperf.sass.plans import Offer, Original, Plan, Restructured, Stay
from pytest_gpuperf.sass.restructure.pipeline import LAYOUTS, LoopForms, laid_out, nest_of
from pytest_gpuperf.toolchain.cubin import read_cubin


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
        done = tuple(changes_to(self._original, option, kernel))
        return Restructured(ptx, number(kernel, "blocks"), number(kernel, "threads"), option.registers, done)


def _offer(option: Option) -> Offer:
    return Offer(option.name, option.cycles, option.form, option.layout.name, asdict(option.layout))
