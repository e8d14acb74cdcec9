"""All of a test's device work: check, race, check again."""

import time
from collections.abc import Sequence
from dataclasses import dataclass, field

import numpy as np

from pytest_gpuperf.baselines.lookup import Found
from pytest_gpuperf.devices.protocol import Bench
from pytest_gpuperf.errors import DeviceFaultError
from pytest_gpuperf.settings import Settings
from pytest_gpuperf.stages.build import Build
from pytest_gpuperf.stages.check import Checker
from pytest_gpuperf.stages.lineup import Contestant, line_up
from pytest_gpuperf.stages.race import Question, Race, run_race
from pytest_gpuperf.stages.request import Request
from pytest_gpuperf.workload.program import Program

# Two cards of one model differ by up to 5%, and an empty kernel's time by some tenths of a microsecond.
DRIFT_RATIO, DRIFT_US = 1.10, 1.0
# Disturbance only ever adds time, so a low quantile is the hardest for it to move.
_DRIFT_QUANTILE = 0.25
_PAUSE_BEFORE_SECOND_LOOK_S = 0.25


@dataclass(frozen=True)
class Evidence:
    contestants: list[Contestant]
    race: Race | None = None
    # By build, for those slower than their stored times: whether the card was quiet meanwhile.
    past_drift_margin: dict[str, bool] = field(default_factory=dict)


def run_trial(
    bench: Bench,
    checker: Checker,
    builds: Sequence[Build],
    found: Found,
    request: Request,
    settings: Settings,
) -> Evidence:
    for build in builds:
        checker.check(build.program)
    # A pass that does not return has found one more program broken, which then stays out.
    while True:
        contestants = line_up(builds, found, request, checker.findings)
        timed = _to_time(contestants, settings)
        unchecked = [c.stand_in for c in timed if c.stand_in.key not in checker.findings]
        if unchecked:
            checker.check(unchecked[0])
            continue
        if not timed:
            return Evidence(contestants)
        programs = list({p.key: p for c in timed for p in (c.build.program, c.stand_in)}.values())
        questions = {q for c in timed for q in (c.against_baseline, c.against_vendor) if q}
        try:
            race, slower = _race_and_look_for_drift(bench, timed, programs, questions, request, settings)
        except DeviceFaultError as fault:
            _blame(bench, checker, programs, request.cache, fault)
            continue
        if all([checker.check_again(program) for program in programs]):  # noqa: C419 (each is checked)
            return Evidence(line_up(builds, found, request, checker.findings), race, slower)


def _to_time(contestants: list[Contestant], settings: Settings) -> list[Contestant]:
    sound = [contestant for contestant in contestants if settings.gating and not contestant.is_broken]
    if not settings.changed or settings.update:
        return sound
    changed = {c.build.program.key for c in sound if not c.is_unchanged}
    # A promised speed-up needs both its sides, if either changed.
    for promise in filter(None, (contestant.against_vendor for contestant in sound)):
        if changed & {promise.baseline, promise.candidate}:
            changed |= {promise.baseline, promise.candidate}
    return [contestant for contestant in sound if contestant.build.program.key in changed]


def _is_past_drift_margin(contestant: Contestant, race: Race) -> bool:
    stored = contestant.stored_timing
    if stored is None or stored.method != race.method:
        return False
    then_us = float(np.median(stored.samples_us))
    now_us = float(np.quantile(race.times_us[contestant.stand_in.key], _DRIFT_QUANTILE))
    return now_us > max(then_us * DRIFT_RATIO, then_us + DRIFT_US)


def _race_and_look_for_drift(
    bench: Bench,
    timed: list[Contestant],
    programs: list[Program],
    questions: set[Question],
    request: Request,
    settings: Settings,
) -> tuple[Race, dict[str, bool]]:
    race = run_race(bench, programs, questions, request.cache, request.alpha, settings.budget_s)
    suspects = [contestant for contestant in timed if _is_past_drift_margin(contestant, race)]
    if not suspects:
        return race, {}
    quiet = bench.is_quiet()
    time.sleep(_PAUSE_BEFORE_SECOND_LOOK_S)
    second = run_race(bench, programs, (), request.cache, request.alpha, settings.budget_s)
    quiet = quiet and bench.is_quiet()
    return race, {suspect.build.name: quiet for suspect in suspects if _is_past_drift_margin(suspect, second)}


# A fault that came during a race is looked for in this many rounds of each program alone.
_BLAME_ROUNDS = 64


def _blame(bench: Bench, checker: Checker, programs: list[Program], cache: str, fault: DeviceFaultError) -> None:
    """CUDA reports a fault at some later call, which does not tell whose it was."""
    found = False
    for program in programs:
        try:
            bench.sample([program], _BLAME_ROUNDS, cache)
        except DeviceFaultError as its_own:
            checker.blame(program, DeviceFaultError(f"right at first, but not while timed: {its_own}"))
            found = True
    if not found:
        for program in programs:
            checker.blame(program, DeviceFaultError(f"a fault in the race, which no build repeated alone: {fault}"))
