"""One search's way: try candidates, choose among the best, confirm the winner."""

import math
import time
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass
from itertools import islice

from pytest_gpuperf.baselines.recipes import Recipe
from pytest_gpuperf.baselines.store import readable_part
from pytest_gpuperf.devices.protocol import GpuDevice
from pytest_gpuperf.errors import InputError
from pytest_gpuperf.model.hashing import short_hash
from pytest_gpuperf.pipelines.knobs import LIFT, PIPELINE, read_controls
from pytest_gpuperf.pipelines.proposals import LAYOUTS_TRIED
from pytest_gpuperf.subjects.jobs import BuildContext
from pytest_gpuperf.tuning.compiling import Compilers, compilers_for
from pytest_gpuperf.tuning.confirm import Confirmation, confirm
from pytest_gpuperf.tuning.evaluator import BrokenError, Evaluator
from pytest_gpuperf.tuning.finals import Doubts, Finals, Winner
from pytest_gpuperf.tuning.sampler import Learner
from pytest_gpuperf.tuning.search import SMALLEST_GAIN, Search
from pytest_gpuperf.tuning.space import Space
from pytest_gpuperf.tuning.study import Archive, Result, Study
from pytest_gpuperf.tuning.subject import Subject
from pytest_gpuperf.workload.tunable import Chosen, spelled

# A compile may take this many times as long as the plain build's did.
_COMPILE_FACTOR, _SHORTEST_COMPILE_LIMIT_S = 20, 30.0
# After so many winners were wrong on fresh values, the search's results are not to be trusted.
_MOST_CONFIRMATIONS = 5
# Trying more of them one by one would leave the model too little of a minute.
_MOST_MACRO_VALUES = 32


@dataclass(frozen=True)
class Ending:
    winner: Winner | None  # None for the vendor's build
    confirmation: Confirmation | None
    notes: tuple[str, ...]


@dataclass(frozen=True)
class TuningRun:
    context: BuildContext
    device: GpuDevice
    show: Callable[[str], None]
    subjects: Sequence[Subject]
    space: Space
    stored: Sequence[Recipe | None]
    started: float

    def run(self) -> tuple[list[Result], Ending]:
        subjects, device, settings = self.subjects, self.device, self.context.settings
        if not self.space.knobs:
            why = "a .cubin has no source, and this one does not lift"
            if subjects[0].vendor.captured_from:
                why = "none of its kernels lifts, and --gpuperf-pipelines=lift says why"
            return [], Ending(None, None, (f"there is nothing to vary: {why}",))
        archive = self._archive()
        study = Study(self.space, Learner(self.space), archive)
        doubts = Doubts(self.space)
        notes: list[str] = []
        if study.results:
            notes.append(f"{len(study.results)} of the trials are from earlier runs, kept in {archive.shown}")
        for suggested in (*self._favourites(), *self._each_macro_value(), *self._lifted(), *self._layouts()):
            study.suggest(suggested)
        contents = {name: data for subject in subjects for name, data in subject.contents({}).items()}
        limit_s = max(_SHORTEST_COMPILE_LIMIT_S, _COMPILE_FACTOR * (time.monotonic() - self.started))
        deadline = self.started + settings.tune_budget.seconds
        with compilers_for(subjects, limit_s) as compilers:
            for attempt in range(_MOST_CONFIRMATIONS):
                with device.bench(contents, settings.timeout_s) as bench:
                    evaluator = Evaluator(bench, subjects, [subject.expected for subject in subjects])
                    if not attempt:
                        notes += Search(study, compilers, evaluator, settings.tune_budget, self.show).run(self.started)
                    finals = Finals(self.space, compilers, evaluator, doubts, deadline)
                    winner = finals.winner(study.results.values(), self._favourites())
                if winner is None:
                    break
                try:
                    return list(study.results.values()), self._confirmed(winner, compilers, evaluator.timeout_s, notes)
                except BrokenError as error:
                    doubts.add(winner.candidate)
                    name = spelled(winner.candidate.settings) or "plain specialize"
                    notes.append(f"{name} led, but was {error.verdict} on fresh input values: {error}")
        return list(study.results.values()), Ending(None, None, tuple(notes))

    def _confirmed(self, winner: Winner, compilers: Compilers, timeout_s: float, notes: list[str]) -> Ending:
        plain = compilers.start({}).result()
        budget_s = self.context.settings.budget_s
        confirmation = confirm(self.device, self.subjects, winner.candidate, plain, timeout_s, budget_s)
        if not confirmation.has_fresh_values:
            notes.append("confirmed on the test's own input values, as no others were found on which the kernel works")
        if not confirmation.is_faster:
            measured = ", ".join(f"{speedup:.3f}x" for speedup, _, _ in confirmation.speedups)
            wanted = f"{SMALLEST_GAIN:.0%} faster than vendor"
            if len(self.subjects) > 1:
                wanted += " and slower on none"
            notes.append(f"the best candidate ({measured}) was not shown to be {wanted}")
        return Ending(winner if confirmation.is_faster else None, confirmation, tuple(notes))

    def _favourites(self) -> list[Chosen]:
        """The recipes so far, if this search may try them; and the builds that need no search."""
        favourites = []
        for subject, recipe in zip(self.subjects, self.stored, strict=True):
            with suppress(InputError):
                if recipe and (settings := subject.builder.applicable(recipe.settings)) in self.space:
                    favourites.append(settings)
        favourites += [self._plain(), self._predicted()]
        return list({self.space.point(settings): settings for settings in favourites}.values())

    def _plain(self) -> Chosen:
        """`specialize`, or `lift` for captured code."""
        return {PIPELINE: LIFT} if self.subjects[0].vendor.captured_from else {}

    def _predicted(self) -> Chosen:
        """What `optimized` is with no search."""
        settings = self._plain()
        for subject in self.subjects:
            settings = settings | subject.builder.proposals.predicted(by_name=len(self.subjects) == 1)
        return settings if settings in self.space else self._plain()

    def _layouts(self) -> list[Chosen]:
        """They differ far more than other settings do, so they come before the model is asked."""
        predicted = self._predicted()
        varied = (predicted | other for other in self.subjects[0].builder.proposals.other_layouts())
        return list(islice((settings for settings in varied if settings in self.space), LAYOUTS_TRIED))

    def _lifted(self) -> list[Chosen]:
        """No result of `specialize` tells anything about it."""
        settings: Chosen = {PIPELINE: LIFT}
        return [settings] if settings in self.space else []

    def _each_macro_value(self) -> list[Chosen]:
        """Their author thinks that they matter, and a model that has found one good value may never try the next."""
        alone = [{knob.name: value} for knob in self.space.knobs if knob.is_of_launches for value in knob.choices[1:]]
        allowed = [settings for settings in alone if settings in self.space]
        return allowed[:: math.ceil(len(allowed) / _MOST_MACRO_VALUES) or 1]

    def _archive(self) -> Archive:
        context, request = self.context, self.subjects[0].request
        settings, nvcc = context.settings, context.compiler.nvcc
        controls = settings.tune_controls and read_controls(settings.tune_controls, nvcc)
        sampled = "isolated"  # trials from samples that were not are of no use
        identity = short_hash(([s.identity for s in self.subjects], self.space.knobs, nvcc.version, controls, sampled))
        name = f"{context.hardware.name}-{readable_part(request.label)}-{identity}"
        return Archive(settings.tune_storage or settings.cache_dir / "studies" / f"{name}.log", name)
