"""Tunes calls of the fixture: sets up their search, and makes a recipe and a report of it."""

import os
import time
from collections import Counter
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace

from pytest_gpuperf.baselines.recipes import Recipe
from pytest_gpuperf.baselines.store import Store
from pytest_gpuperf.devices.protocol import GpuDevice
from pytest_gpuperf.errors import CaptureError, CompileError
from pytest_gpuperf.gate.build import NotBuiltError
from pytest_gpuperf.gate.request import Request
from pytest_gpuperf.gate.run import Gate
from pytest_gpuperf.pipelines.knobs import AUTO, CONTROLS, FAST_MATH, Knob, read_controls, shared
from pytest_gpuperf.settings import Settings
from pytest_gpuperf.subjects.builds import toolkit_of
from pytest_gpuperf.subjects.jobs import BuildContext
from pytest_gpuperf.tuning.evaluator import BrokenError
from pytest_gpuperf.tuning.run import Ending, TuningRun
from pytest_gpuperf.tuning.space import Space
from pytest_gpuperf.tuning.study import Result
from pytest_gpuperf.tuning.subject import Subject
from pytest_gpuperf.verdicts import TuningReport
from pytest_gpuperf.workload.tunable import spelled


@dataclass(frozen=True)
class Tuned:
    report: TuningReport
    recipe: Recipe | None = None  # to be stored if the test passes


@dataclass(frozen=True)
class Tuner:
    gate: Gate
    context: BuildContext
    device: GpuDevice
    store: Store
    show: Callable[[str], None]

    def tune(self, requests: Sequence[Request]) -> list[Tuned]:
        """One recipe for all of them. A vendor's build that is broken is left for the gate to report."""
        started = time.monotonic()

        def show(progress: str) -> None:
            self.show(f"{requests[0].label}: {progress}")

        try:
            subjects = self._subjects(requests)
            stored = [self._stored(request) for request in requests]
            run = TuningRun(self.context, self.device, show, subjects, self._space(subjects), stored, started)
            results, ending = run.run()
        except (CompileError, BrokenError) as error:
            cause = "does not compile" if isinstance(error, CompileError) else f"is {error.verdict}"
            return self._not_tuned(requests, f"the vendor's build {cause}")
        except CaptureError as error:
            return self._not_tuned(requests, str(error))
        seconds = time.monotonic() - started
        return [self._conclude(subjects, index, results, ending, seconds) for index in range(len(subjects))]

    def _subjects(self, requests: Sequence[Request]) -> list[Subject]:
        if not requests[0].subjects.is_written_out:
            (request,) = requests
            return [self._captured(request)]
        subjects = []
        for number, request in enumerate(requests, start=1):
            prefix = f"{number}:" if len(requests) > 1 else ""
            subjects.append(Subject.of(request, self.context, self.device.memory_bytes, prefix))
        return subjects

    def _captured(self, request: Request) -> Subject:
        """The gate will say why, if that fails."""
        with suppress(NotBuiltError):
            built = self.gate.up_to_capture(request, self.device)
            if built.builds[0].program.captured_from:
                return Subject.of_captured(built, self.context)
        raise CaptureError("a Python callable must be gated on its binaries for that")

    def _not_tuned(self, requests: Sequence[Request], reason: str) -> list[Tuned]:
        hardware, notes = self.device.hardware.name, (f"not tuned, as {reason}",)
        return [Tuned(TuningReport(request.test, request.name, hardware, notes=notes)) for request in requests]

    def _stored(self, request: Request) -> Recipe | None:
        recipes = self.store.load_recipes(self.device.hardware.name, request.test)
        return recipes.calls.get(request.call) if recipes else None

    def _space(self, subjects: Sequence[Subject]) -> Space:
        settings = self.context.settings
        knobs = shared(subject.builder.knobs(fast_math=settings.tune_fast_math) for subject in subjects)
        knobs = subjects[0].builder.proposals.narrowed(knobs)
        if settings.tune_controls:
            read_controls(settings.tune_controls, self.context.compiler.nvcc)
            knobs.append(Knob(CONTROLS, (AUTO, os.path.relpath(settings.tune_controls, settings.root))))
        return Space(knobs, lambda chosen: all(subject.builder.allows(chosen) for subject in subjects))

    def _conclude(
        self, subjects: Sequence[Subject], index: int, results: Sequence[Result], ending: Ending, seconds: float
    ) -> Tuned:
        subject, hardware, winner = subjects[index], self.device.hardware, ending.winner
        request = subject.request
        report = TuningReport(
            request.test,
            request.name,
            hardware.name,
            winner="tuned" if winner else "vendor",
            speedup=1.0,
            trials=dict(Counter(result.outcome for result in results)),
            seconds=seconds,
            shared_by=len(subjects),
            notes=(*ending.notes, *_failures(results)),
        )
        if confirmation := ending.confirmation:
            report = replace(report, specialize_speedup=confirmation.plain_speedups[index])
            if winner:
                speedup, low, high = confirmation.speedups[index]
                effects = dict(sorted(winner.effects.items(), key=lambda item: -item[1]))
                report = replace(report, speedup=speedup, speedup_low=low, speedup_high=high)
                report = replace(report, settings=winner.candidate.settings, effects=effects)
        stored = self._stored(request)
        # A disturbance adds to both times, and so hides gains.
        if confirmation and confirmation.disturbances and (stored or not winner):
            note = f"no recipe was written, as {confirmation.disturbances[0]}: tune again when the card is quiet"
            return Tuned(replace(report, notes=(*report.notes, note)))
        figures = {
            "speedup": round(report.speedup or 1, 3),
            "trials": len(results),
            "slowdown_without": {name: round(e, 3) for name, e in report.effects.items() if name in report.settings},
        }
        program = winner.candidate.programs[index] if winner else subject.vendor
        toolkit = toolkit_of(subject.builder.job, subject.vendor)
        fingerprints = subject.vendor.steady_fingerprint, program.steady_fingerprint
        recipe = Recipe(not winner, report.settings, toolkit, *fingerprints, figures)
        path = os.path.relpath(self.store.recipe_path(hardware.name, request.test), self.context.settings.root)
        notes = (*report.notes, *_replaced(stored, recipe, self.context.settings))
        return Tuned(replace(report, recipe=path, notes=notes), recipe)


def _replaced(old: Recipe | None, new: Recipe, settings: Settings) -> list[str]:
    if old is None or old.is_vendor or (not new.is_vendor and old.settings == new.settings):
        return []
    notes = [f"it replaces the recipe {spelled(old.settings) or 'plain specialize'}"]
    if old.settings.keys() & FAST_MATH and not settings.tune_fast_math:
        notes.append("that one is tried only with --gpuperf-tune-fast-math")
    if CONTROLS in old.settings and not settings.tune_controls:
        notes.append("that one is tried only with --gpuperf-tune-controls")
    return notes


def _failures(results: Sequence[Result]) -> list[str]:
    notes = []
    for outcome, what in (("unbuilt", "could not be built"), ("wrong", "gave wrong results"), ("crashed", "crashed")):
        if failed := [result for result in results if result.outcome == outcome]:
            plainest = min(failed, key=lambda result: len(result.settings))
            example = f"{spelled(plainest.settings) or 'plain specialize'}: {(plainest.problem or '').splitlines()[0]}"
            notes.append(f"{len(failed)} of the trials {what}, such as {example}")
    return notes
