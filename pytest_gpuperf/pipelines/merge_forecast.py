"""Tells, without compiling, whether the merges that a choice of settings asks for can be built.

A merge is refused if it makes a kernel too long, and other settings change that length. So each kernel is drafted
once for every combination of those that change it most, and once for each of the others alone. The forecast is
exact for those combinations. Each other setting is taken to scale the length as it does alone.
"""

import math
from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property, partial
from itertools import product
from typing import Any

from pytest_gpuperf.errors import CompileError, InputError, LiftError
from pytest_gpuperf.model.steps import Dim3
from pytest_gpuperf.pipelines.forms import UNMERGED, merge_factors
from pytest_gpuperf.pipelines.knobs import LIFT, PIPELINE, is_of_launches, knobs_of, tweaks_in
from pytest_gpuperf.pipelines.lift import Lift
from pytest_gpuperf.pipelines.merge import MOST_STATEMENTS, Merger
from pytest_gpuperf.pipelines.protocol import Job
from pytest_gpuperf.pipelines.specialize import Specialize
from pytest_gpuperf.pipelines.tweaks import Tweaks, family
from pytest_gpuperf.toolchain.tools import in_parallel, leash_of_at_most
from pytest_gpuperf.toolchain.units import PtxUnit
from pytest_gpuperf.workload.tunable import Chosen, Value

# The search waits for the drafts. One that takes longer is left to the trials.
_DRAFT_LIMIT_S = 10.0


@dataclass(frozen=True)
class _Plan:
    """Which tweaks a pipeline's kernels are drafted with."""

    lifts: bool
    together: tuple[str, ...]
    alone: tuple[str, ...]

    def variants(self, departures: Mapping[str, set[Value]]) -> list[Tweaks]:
        """`departures` has each tweak's choices, but for its default."""
        axes = [[getattr(Tweaks(), name), *departures.get(name, ())] for name in self.together]
        variants = [_tweaks(self.together, values) for values in product(*axes)]
        for name in self.alone:
            variants += [_tweaks([name], [value]) for value in departures.get(name, ())]
        return variants


_SPECIALIZED = _Plan(False, ("scalars", "unroll"), ("geometry", "alignment", "no_alias", "unroll_outer", "inline"))
_LIFTED = _Plan(True, ("scalars", "alignment", "launch_bounds"), ("geometry", "no_alias"))
_CAPTURED = _Plan(True, (), ("geometry",))  # it may have dozens of kernels, and each lift starts a process


def _tweaks(names: Sequence[str], values: Sequence[Any]) -> Tweaks:
    return Tweaks(**dict(zip(names, values, strict=True)))


def _only(names: Sequence[str], tweaks: Tweaks) -> Tweaks:
    return _tweaks(names, [getattr(tweaks, name) for name in names])


@dataclass(frozen=True)
class _Outline:
    """What merging needs to know of a draft."""

    merger: Merger | None
    own_factors: Dim3

    def statement_count(self, factors: Dim3) -> float:
        return self.merger.statement_count(factors) if self.merger else math.inf


_Outlines = dict[Tweaks, _Outline]  # of one kernel


def _outlines(job: Job, plan: _Plan, index: int, tweaks: Tweaks) -> dict[str, _Outline]:
    """Of a unit's kernels, each with these tweaks."""
    unit = job.units[index]
    tweaked = tuple((family(kernel), tweaks) for kernel in unit.kernels)
    try:
        with leash_of_at_most(_DRAFT_LIMIT_S).held():
            if plan.lifts:
                _, drafts = Lift(tweaked).drafts(job, index)
            elif isinstance(unit, PtxUnit):
                _, drafts = Specialize(tweaked).drafts(job, index, unit)
            else:
                return {}
    except (CompileError, InputError, LiftError):
        return {}
    return {kernel: _Outline(draft.merger, draft.own_merges()[0]) for kernel, draft in drafts.items()}


def _fits(plan: _Plan, outlines: _Outlines, tweaks: Tweaks) -> bool:
    nearest = outlines.get(_only(plan.together, tweaks))
    plain = outlines.get(Tweaks())
    if nearest is None or plain is None:
        return True
    factors = merge_factors(tweaks, nearest.own_factors)
    if factors == UNMERGED:
        return True
    count = nearest.statement_count(factors)
    plain_count = plain.statement_count(factors)
    if math.isfinite(plain_count):
        for name in plan.alone:
            alone = outlines.get(_only([name], tweaks), plain)
            count *= alone.statement_count(factors) / plain_count
    return count <= MOST_STATEMENTS


class MergeForecast:
    """The first question about a merge under each pipeline makes that pipeline's drafts."""

    def __init__(self, job: Job) -> None:
        self._job = job
        self._known: dict[_Plan, dict[str, list[_Outlines]]] = {}

    def allows(self, settings: Chosen) -> bool:
        if any(map(is_of_launches, settings)):  # which make another job, of which nothing is known
            return True
        plan = self._plan(settings)
        for name, tweaks in tweaks_in(settings).items():
            if not any(tweaks.merge):
                continue
            if plan not in self._known:
                self._known[plan] = self._drafted(plan)
            if not all(_fits(plan, outlines, tweaks) for outlines in self._known[plan].get(name, ())):
                return False
        return True

    def _plan(self, settings: Chosen) -> _Plan:
        if self._job.captured:
            return _CAPTURED
        return _LIFTED if settings.get(PIPELINE) == LIFT else _SPECIALIZED

    @cached_property
    def _departures(self) -> dict[int, dict[str, set[Value]]]:
        """For each unit with a kernel that can be merged, the choices that such kernels have."""
        offered: dict[str, dict[str, tuple[Value, ...]]] = defaultdict(dict)
        for knob in knobs_of(self._job, fast_math=False):
            name, _, tweak = knob.name.partition(".")
            offered[name][tweak] = knob.choices[1:]
        departures: dict[int, dict[str, set[Value]]] = defaultdict(partial(defaultdict, set))
        for site in self._job.sites:
            own = offered[family(site.kernel)]
            if any(tweak.startswith("merge_") for tweak in own):
                for tweak, choices in own.items():
                    departures[site.unit][tweak].update(choices)
        return departures

    def _drafted(self, plan: _Plan) -> dict[str, list[_Outlines]]:
        """By family."""
        wanted: list[tuple[int, Tweaks]] = []
        for index, departures in self._departures.items():
            wanted += [(index, tweaks) for tweaks in plan.variants(departures)]
        results = in_parallel(lambda each: _outlines(self._job, plan, *each), wanted)
        by_kernel: dict[tuple[int, str], _Outlines] = defaultdict(dict)
        for (index, tweaks), result in zip(wanted, results, strict=True):
            for kernel, outline in result.items():
                by_kernel[index, kernel][tweaks] = outline
        by_family = defaultdict(list)
        for (_, kernel), outlines in by_kernel.items():
            by_family[family(kernel)].append(outlines)
        return by_family
