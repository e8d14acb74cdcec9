"""The layouts that are legal for a kernel, best first by the cost model."""

import math
from collections.abc import Iterator
from dataclasses import dataclass

from xdsl.dialects.func import FuncOp

from pytest_gpuperf.model.steps import Dim3
from pytest_gpuperf.sass.cost.candidates import as_launched, leads_of, regroupings, spreadings, stagings
from pytest_gpuperf.sass.cost.regrouped import regrouped
from pytest_gpuperf.sass.cost.spread import spread
from pytest_gpuperf.sass.cost.staged import staged
from pytest_gpuperf.sass.cost.timing import Card, Parts
from pytest_gpuperf.sass.nest.ops import parallel_of, volume
from pytest_gpuperf.sass.restructure.launching import MOST_SHARED_BYTES
from pytest_gpuperf.sass.restructure.pipeline import OPENED, PARALLEL_LOOPS, UNROLLED, Layout, LoopForm, LoopForms
from pytest_gpuperf.sass.restructure.regrouping import RegroupThreads
from pytest_gpuperf.sass.restructure.spreading import SpreadLoops

_FORMS: tuple[LoopForm, ...] = ((), (UNROLLED,), (PARALLEL_LOOPS,), (PARALLEL_LOOPS, UNROLLED))
_MOST_REGISTERS = 200  # of 255: ptxas needs more than the model counts
_BEAM = 2  # the merges that are made larger at each step
_WORDS_IN_FLIGHT = 32
# With fewer threads than this for each SM, each needs twice the loads in flight, and has the registers for them.
_FEW_THREADS = 512


@dataclass(frozen=True)
class Option:
    form: LoopForm
    kernel: FuncOp  # in that form
    layout: Layout
    cycles: float
    registers: int
    words_in_flight: int
    parted_share: float  # of its instructions, which a thread's copies run one after another

    @property
    def name(self) -> str:
        return ", ".join([*self.form, str(self.layout)])


class Pricer:
    """For one form of a kernel."""

    def __init__(self, forms: LoopForms, form: LoopForm, card: Card) -> None:
        kernel = forms.get(form)
        assert kernel is not None
        self._form, self.kernel, self._card = form, kernel, card

    def _words_in_flight(self, layout: Layout) -> int:
        if isinstance(layout, RegroupThreads):
            threads = volume(parallel_of(self.kernel).box) // math.prod(layout.copies)
            if threads < _FEW_THREADS * self._card.sm_count:
                return 2 * _WORDS_IN_FLIGHT
        return _WORDS_IN_FLIGHT

    def parts(self, layout: Layout) -> Parts:
        in_flight = self._words_in_flight(layout)
        if isinstance(layout, RegroupThreads):
            return regrouped(self.kernel, layout, in_flight)
        if isinstance(layout, SpreadLoops):
            return spread(self.kernel, layout, in_flight)
        return staged(self.kernel, layout, in_flight)

    def priced(self, layout: Layout) -> Option | None:
        """None if it does not fit in an SM. A thread that does no more than it did will still fit."""
        parts = self.parts(layout)
        work, launch = parts[0]
        is_unmerged = isinstance(layout, RegroupThreads) and math.prod(layout.copies) == 1
        if launch.shared_bytes > MOST_SHARED_BYTES or (work.registers > _MOST_REGISTERS and not is_unmerged):
            return None
        cycles, registers = self._card.cycles(*parts), math.ceil(min(work.registers, _MOST_REGISTERS))
        in_flight, parted_share = self._words_in_flight(layout), work.parted_instructions / work.instructions
        return Option(self._form, self.kernel, layout, cycles, registers, in_flight, parted_share)

    def fitting(self, candidates: Iterator[Layout]) -> list[Option]:
        return list(filter(None, map(self.priced, candidates)))

    def merges(self) -> Iterator[Option]:
        """From no merge at all, the best are doubled along each axis in turn."""
        axes = len(parallel_of(self.kernel).box)
        for lead in leads_of(self.kernel):
            frontier = [(1,) * axes]
            while frontier:
                cycles: dict[tuple[int, ...], float] = {}
                for copies in frontier:
                    if options := self.fitting(regroupings(self.kernel, copies, lead, self._card.sm_count)):
                        cycles[copies] = min(option.cycles for option in options)
                        yield from options
                leaders = sorted(cycles, key=cycles.__getitem__)[:_BEAM]
                frontier = list(dict.fromkeys(_doubled(own, axis) for own in leaders for axis in range(axes)))


def _doubled(copies: tuple[int, ...], axis: int) -> tuple[int, ...]:
    return (*copies[:axis], 2 * copies[axis], *copies[axis + 1 :])


def launched_option(forms: LoopForms, block: Dim3, card: Card) -> Option:
    """With each thread and each block as they are, and the loops in their better form."""
    pricers = [Pricer(forms, form, card) for form in ((), (UNROLLED,)) if forms.get(form) is not None]
    options = filter(None, (pricer.priced(as_launched(pricer.kernel, block)) for pricer in pricers))
    return min(options, key=lambda option: option.cycles)


def options_for(forms: LoopForms, launched: Option, card: Card) -> list[Option]:
    found = [launched]
    for form in _FORMS:
        if forms.get(form) is None:
            continue
        pricer = Pricer(forms, form, card)
        found += pricer.merges()
        found += pricer.fitting(stagings(pricer.kernel))
        if forms.get((*form, OPENED)) is not None:
            pricer = Pricer(forms, (*form, OPENED), card)
        found += pricer.fitting(spreadings(pricer.kernel, card.sm_count))
    by_name = {option.name: option for option in found}
    return sorted(by_name.values(), key=lambda option: option.cycles)
