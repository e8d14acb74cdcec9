"""Which of a job's settings a search should try, and which first. A recipe may have any of the others too."""

import math
from collections import defaultdict
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import cached_property
from itertools import zip_longest

from pytest_gpuperf.errors import CompileError, InputError, LiftError
from pytest_gpuperf.pipelines.forms import Draft, merge_factors
from pytest_gpuperf.pipelines.knobs import FACTS, LIFT, PIPELINE, Knob, plain_drafts, tweaks_in
from pytest_gpuperf.pipelines.merge import MOST_STATEMENTS
from pytest_gpuperf.pipelines.protocol import Job
from pytest_gpuperf.pipelines.restructure import plan_for
from pytest_gpuperf.pipelines.tweaks import Tweaks, family
from pytest_gpuperf.sass.plans import PREDICTED, Plan
from pytest_gpuperf.toolchain.units import PtxUnit
from pytest_gpuperf.workload.tunable import Chosen

# So many are built in a few seconds on 16 cores, and cover every design that the cost model finds promising.
LAYOUTS_TRIED = 24
_MERGES = ("merge_x", "merge_y", "merge_z")
_OF_SOURCE = (*FACTS, "unroll", "unroll_outer", "inline")


class Proposals:
    def __init__(self, job: Job) -> None:
        self._job = job

    @cached_property
    def _kernels(self) -> dict[str, list[tuple[int, str]]]:
        """By their family, each with its unit."""
        found = defaultdict(list)
        for index, kernel in dict.fromkeys((site.unit, site.kernel) for site in self._job.sites):
            found[family(kernel)].append((index, kernel))
        return found

    def _plans(self, name: str) -> list[Plan]:
        return [plan_for(self._job, index, kernel) for index, kernel in self._kernels[name]]

    def _layouts(self, name: str) -> list[str]:
        return [offer.name for offer in self._plans(name)[0].varied(LAYOUTS_TRIED)]

    def narrowed(self, knobs: Sequence[Knob]) -> list[Knob]:
        """Layouts do all that merging blocks does, and more."""
        names, found = {knob.name for knob in knobs}, []
        for knob in knobs:
            name, _, tweak = knob.name.partition(".")
            if tweak == "layout":
                tried = [layout for layout in (*self._layouts(name), PREDICTED) if layout in knob.choices]
                found.append(replace(knob, choices=(knob.choices[0], *tried)))
            elif tweak not in _MERGES or f"{name}.layout" not in names:
                found.append(knob)
        return found

    def predicted(self, *, by_name: bool) -> Chosen:
        """The layouts that `optimized` has with no search."""
        settings: Chosen = {}
        for name in self._kernels:
            choices = {plan.choice and plan.choice.name for plan in self._plans(name)}
            if any(choices):
                only = choices.pop() if by_name and len(choices) == 1 else None
                settings[f"{name}.layout"] = only or PREDICTED
        return settings

    def other_layouts(self) -> Iterator[Chosen]:
        """Each kernel's in turn, those that differ most first."""
        each = [[{f"{name}.layout": layout} for layout in self._layouts(name)] for name in self._kernels]
        for round_ in zip_longest(*each):
            yield from filter(None, round_)

    def allows(self, settings: Chosen) -> bool:
        """Not if one of them would do nothing beside the others, or if they could not be built together."""
        tweaks = tweaks_in(settings)
        laid_out = {name for name, own in tweaks.items() if own.layout}
        if any(f"{name}.{tweak}" in settings for name in laid_out for tweak in (*_OF_SOURCE, *_MERGES)):
            return False
        if laid_out >= self._kernels.keys() and not self._job.captured:
            return not any(name == PIPELINE or name.startswith("nvcc ") for name in settings)
        return all(self._can_merge(name, own, settings) for name, own in tweaks.items() if any(own.merge))

    @cached_property
    def _drafts(self) -> dict[tuple[int, str], Draft]:
        found: dict[tuple[int, str], Draft] = {}
        for index in range(len(self._job.units)):
            with suppress(CompileError, InputError, LiftError):
                found |= {(index, kernel): draft for kernel, draft in plain_drafts(self._job, index)[1].items()}
        return found

    def _can_merge(self, name: str, tweaks: Tweaks, settings: Chosen) -> bool:
        """It is known of the plain draft. Unrolling makes that longer by at most its factor; other edits, by any."""
        if tweaks.inline or any(f"{name}.{fact}" in settings for fact in FACTS):
            return False
        growth = math.prod(filter(None, (tweaks.unroll, tweaks.unroll_outer)))
        for index, kernel in self._kernels[name]:
            draft = self._drafts.get((index, kernel))
            is_other_code = settings.get(PIPELINE) == LIFT and isinstance(self._job.units[index], PtxUnit)
            if is_other_code or not (draft and draft.merger):
                return False
            if growth * draft.merger.statement_count(merge_factors(tweaks, draft.own_merges()[0])) > MOST_STATEMENTS:
                return False
        return True
