"""All of a test's device work: check, race, check again."""

import time
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace

from pytest_gpuperf.baselines.lookup import Found
from pytest_gpuperf.devices.protocol import Bench, Conditions
from pytest_gpuperf.errors import DeviceFaultError
from pytest_gpuperf.settings import Settings
from pytest_gpuperf.stages.build import Build
from pytest_gpuperf.stages.check import Checker
from pytest_gpuperf.stages.drift import Drift, look_for_drift
from pytest_gpuperf.stages.lineup import Contestant, line_up
from pytest_gpuperf.stages.race import Race, run_race
from pytest_gpuperf.stages.request import Request
from pytest_gpuperf.stages.sampling import Sampler
from pytest_gpuperf.verdicts import Verdict
from pytest_gpuperf.workload.arrays import Array
from pytest_gpuperf.workload.program import Program

# A fault that came during a race is looked for in this many rounds of each program alone.
_BLAME_ROUNDS = 64


@dataclass(frozen=True)
class Evidence:
    contestants: list[Contestant]
    race: Race | None = None
    drifts: dict[str, Drift] = field(default_factory=dict)  # by build
    conditions: Conditions | None = None  # during the race; looked at only if something depends on them
    timed_at: tuple[float, float] | None = None
    checked_on: str = "gpu"
    unchecked: Mapping[str, str] = field(default_factory=dict)  # why a program did not run, by its key

    @property
    def disturbances(self) -> tuple[str, ...]:
        return self.conditions.disturbances if self.conditions else ()


@dataclass(frozen=True)
class Trial:
    bench: Bench
    checker: Checker
    request: Request
    settings: Settings
    environment: Mapping[str, str]

    def run(self, builds: Sequence[Build], found: Found) -> Evidence:
        checker = self.checker
        for build in builds:
            checker.check(build.program)
        if self.settings.sanitize:
            checker.sanitize(self.bench, [build.program for build in builds], must_run=self.settings.strict)
        # A pass that does not return has found one more program broken, which then stays out.
        while True:
            contestants = line_up(builds, found, self.request, checker.findings)
            timed = _to_time(contestants, self.settings)
            unchecked = [c.stand_in for c in timed if c.stand_in.key not in checker.findings]
            if unchecked:
                checker.check_stored(unchecked[0])
                continue
            if not timed:
                return Evidence(contestants)
            programs = list({p.key: p for c in timed for p in (c.build.program, c.stand_in)}.values())
            try:
                evidence = self._time(timed, programs)
            except DeviceFaultError as fault:
                self._blame(programs, fault)
                continue
            if all([checker.check_again(program) for program in programs]):  # noqa: C419 (each is checked)
                return replace(evidence, contestants=line_up(builds, found, self.request, checker.findings))

    def _time(self, timed: list[Contestant], programs: list[Program]) -> Evidence:
        bench, budget_s, started = self.bench, self.settings.budget_s, time.time()
        questions = {q for c in timed for q in (c.against_baseline, c.against_vendor, c.against_yardstick) if q}
        sampler = Sampler(bench, programs, self.request.cache)
        race = run_race(bench, programs, questions, sampler.best(), alpha=self.request.alpha, budget_s=budget_s)
        undecided = any(answer.verdict == Verdict.INCONCLUSIVE for answer in race.answers.values())
        # A stored ratio was not taken under today's disturbances, as a stored binary's times are.
        suspected = any(race.answers[q].verdict == Verdict.REGRESSED for c in timed if (q := c.against_yardstick))
        conditions = bench.conditions() if self.settings.update or undecided or suspected else None
        drifts = look_for_drift(bench, timed, programs, sampler, race, conditions, self.environment, budget_s)
        return Evidence(timed, race, drifts, conditions, (started, time.time()))

    def _blame(self, programs: list[Program], fault: DeviceFaultError) -> None:
        """CUDA reports a fault at some later call, which does not tell whose it was."""
        bench, found = self.bench, False
        for program in programs:
            try:
                bench.sample([program], _BLAME_ROUNDS, Sampler(bench, [program], self.request.cache).best())
            except DeviceFaultError as its_own:
                self.checker.blame(program, f"right at first, but not while timed: {its_own}")
                found = True
        if not found:
            for program in programs:
                self.checker.blame(program, f"a fault in the race, which no build repeated alone: {fault}")


def check_only(
    checker: Checker, builds: Sequence[Build], found: Found, request: Request
) -> tuple[Evidence, dict[str, Array]]:
    """On the CPU. Also the vendor build's outputs, if it gave them whole."""
    for build in builds:
        checker.check(build.program)
    contestants = line_up(builds, found, request, checker.findings)
    is_whole = contestants[0].finding and not contestants[0].finding.blocks
    return Evidence(
        contestants, checked_on="cpu", unchecked=checker.unchecked
    ), checker.vendor_outputs if is_whole else {}


def _to_time(contestants: list[Contestant], settings: Settings) -> list[Contestant]:
    sound = [contestant for contestant in contestants if settings.gating and not contestant.is_broken]
    if not settings.changed or settings.update:
        return sound
    changed = {c.build.program.key for c in sound if not c.is_unchanged}
    # A promised speed-up or a stored ratio needs both its sides, if either changed.
    for pair in filter(None, (question for c in sound for question in (c.against_vendor, c.against_yardstick))):
        if changed & {pair.baseline, pair.candidate}:
            changed |= {pair.baseline, pair.candidate}
    return [contestant for contestant in sound if contestant.build.program.key in changed]
