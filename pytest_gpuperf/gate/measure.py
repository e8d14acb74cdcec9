"""The fifth stage: race today's builds and the stored ones, then check their results again."""

import time
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import partial

from pytest_gpuperf.baselines.lookup import BaselineMatch
from pytest_gpuperf.baselines.replay import with_binaries_for
from pytest_gpuperf.devices.protocol import Bench, Conditions
from pytest_gpuperf.errors import DeviceFaultError
from pytest_gpuperf.gate.build import Built
from pytest_gpuperf.gate.check import Checked
from pytest_gpuperf.gate.checker import Checker, Finding
from pytest_gpuperf.gate.comparisons import BuildUnderTest, NotGated, SameBinary, StoredRatio, plan_comparisons
from pytest_gpuperf.gate.drift import Drift, DriftWatch
from pytest_gpuperf.gate.other_values import OtherValues
from pytest_gpuperf.gate.race import Race, run_race
from pytest_gpuperf.gate.reference_build import ratios_to_store
from pytest_gpuperf.gate.sampling import Sampler
from pytest_gpuperf.model.array_types import Floats
from pytest_gpuperf.model.program import Program
from pytest_gpuperf.settings import Settings
from pytest_gpuperf.subjects.builds import Build
from pytest_gpuperf.verdicts import Peaks, Verdict

# A fault that came during a race is looked for in this many rounds of each program alone.
_BLAME_ROUNDS = 64


@dataclass(frozen=True)
class Measured:
    plans: Sequence[BuildUnderTest]
    race: Race | None = None  # None if nothing was timed
    drifts: Mapping[str, Drift] = field(default_factory=dict)  # by build
    conditions: Conditions | None = None  # during the race; looked at only if something depends on them
    timed_at: tuple[float, float] | None = None
    peaks: Peaks | None = None
    launch_times_us: Mapping[str, Sequence[float]] = field(default_factory=dict)  # of captured programs, by key

    @property
    def disturbances(self) -> tuple[str, ...]:
        return self.conditions.disturbances if self.conditions else ()

    def times_us(self, program: Program) -> Floats | None:
        return self.race.times_us.get(program.key) if self.race else None


def measure(built: Built, checked: Checked, checker: Checker, settings: Settings) -> Measured:
    bench, findings = checker.bench, dict(checked.findings)
    baseline = _with_binaries(built.baseline, built.builds)
    other_values = OtherValues(checker, built.workload.contents)
    # A pass that does not return has learnt of one more program whether it is right. One that is not stays out.
    while True:
        plans = plan_comparisons(built.builds, baseline, findings, built.request, gating=settings.gating)
        timed = _to_time(plans, built.request.label, settings)
        if not timed or not isinstance(bench, Bench):
            return Measured(plans)
        programs = {program.key: program for plan in timed for program in (plan.program, plan.stand_in)}
        if stored := next((program for key, program in programs.items() if key not in findings), None):
            findings[stored.key] = checker.examine_newcomer(stored)
            continue
        findings |= other_values.examine(timed, findings)
        if any(findings[key].failure for key in programs):
            continue
        try:
            measured = _race(bench, timed, list(programs.values()), built, settings)
        except DeviceFaultError as fault:
            findings |= _blame(bench, list(programs.values()), built.request.cache, fault)
            continue
        for key, program in programs.items():
            findings[key] = checker.examine_again(program, findings[key])
        if not any(findings[key].failure for key in programs):
            plans = [replace(plan, finding=findings[plan.program.key]) for plan in plans]
            return replace(measured, plans=plans, peaks=_peaks(bench) if settings.html else None)


def _with_binaries(baseline: BaselineMatch, builds: Sequence[Build]) -> BaselineMatch:
    entries = dict(baseline.entries)
    for build in builds:
        if build.name in entries:
            entries[build.name] = with_binaries_for(entries[build.name], build.program)
    return replace(baseline, entries=entries)


def _to_time(plans: Sequence[BuildUnderTest], label: str, settings: Settings) -> list[BuildUnderTest]:
    sound = [plan for plan in plans if not plan.is_broken and not isinstance(plan.comparison, NotGated)]
    if not settings.changed or settings.update:
        return sound
    edited = [plan.program for plan in sound if not isinstance(plan.comparison, SameBinary)]
    if all(program.is_replayable and (label, program.fingerprint) in settings.timed_before for program in edited):
        return []
    changed = {program.key for program in edited}
    # A promised speed-up or a stored ratio needs both its sides, if either changed.
    for plan in sound:
        for question in plan.questions:
            sides = {question.baseline, question.candidate}
            if changed & sides:
                changed |= sides
    return [plan for plan in sound if plan.program.key in changed]


def _race(
    bench: Bench, timed: Sequence[BuildUnderTest], programs: Sequence[Program], built: Built, settings: Settings
) -> Measured:
    request, started = built.request, time.time()
    questions = {question for plan in timed for question in plan.questions}
    waiting = [plan.program for plan in timed if plan.waits]
    sampler = Sampler(bench, programs, request.cache)

    estimates = ratios_to_store(timed, request.threshold) if settings.update else set()
    unisolated = {plan.unisolated_question for plan in timed if plan.unisolated_question}
    alpha = request.alpha / 2 if unisolated else request.alpha  # for each race
    race_for = partial(run_race, bench, programs, budget_s=settings.budget_s, alpha=alpha, traced=waiting)

    race = race_for(questions - unisolated, sampler.best(), estimates=estimates)
    if unisolated:
        as_stored = race_for(unisolated, replace(sampler.best(), is_isolated=False))
        race = replace(race, answers=race.answers | as_stored.answers)
    conditions = bench.conditions() if settings.update or _is_doubtful(race, timed) else None
    watch = DriftWatch(bench, sampler, partial(race_for, ()), built.device.environment)
    drifts = watch.drifts(timed, race, conditions)
    launch_times_us = _launch_times_us(bench, timed, race, request.cache)
    return Measured(timed, race, drifts, conditions, (started, time.time()), launch_times_us=launch_times_us)


def _launch_times_us(bench: Bench, timed: Sequence[BuildUnderTest], race: Race, cache: str) -> dict[str, list[float]]:
    """Nobody wrote a captured program's launches out, so the report tells of each. A slower one's baseline too."""
    programs = {plan.program.key: plan.program for plan in timed}
    for plan in timed:
        if any(race.answers[question].verdict == Verdict.REGRESSED for question in plan.questions):
            programs[plan.stand_in.key] = plan.stand_in
    times_us = {}
    for key, program in programs.items():
        if program.captured_from:
            is_single = len(program.launches) == 1
            times_us[key] = [race.median_us(key)] if is_single else bench.launch_times_us(program, cache)
    return times_us


def _is_doubtful(race: Race, timed: Sequence[BuildUnderTest]) -> bool:
    """Whether a disturbance of the card could explain an answer."""
    if any(answer.verdict == Verdict.INCONCLUSIVE for answer in race.answers.values()):
        return True
    # A stored ratio was not taken under today's disturbances, as a stored binary's times are.
    ratios = [plan.comparison for plan in timed if isinstance(plan.comparison, StoredRatio)]
    return any(race.answers[ratio.question].verdict == Verdict.REGRESSED for ratio in ratios)


def _blame(bench: Bench, programs: Sequence[Program], cache: str, fault: DeviceFaultError) -> dict[str, Finding]:
    """CUDA reports a fault at some later call, which does not tell whose it was."""
    guilty = {}
    for program in programs:
        try:
            bench.sample([program], _BLAME_ROUNDS, Sampler(bench, [program], cache).best())
        except DeviceFaultError as its_own:
            guilty[program.key] = Finding.crashed(f"right at first, but not while timed: {its_own}")
    shared = Finding.crashed(f"a fault in the race, which no build repeated alone: {fault}")
    return guilty or {program.key: shared for program in programs}


def _peaks(bench: Bench) -> Peaks | None:
    try:
        return bench.peaks()
    except DeviceFaultError:
        return None  # the report then has no roofline, and says so
