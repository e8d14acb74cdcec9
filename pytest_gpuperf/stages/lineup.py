"""Who runs against whom, given the baselines and what has been found wrong so far."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace

from pytest_gpuperf.baselines.format import Timing
from pytest_gpuperf.baselines.lookup import Found
from pytest_gpuperf.baselines.replay import Replay, plan_replay
from pytest_gpuperf.pipelines import VENDOR
from pytest_gpuperf.settings import PIPELINES
from pytest_gpuperf.stages.build import Build
from pytest_gpuperf.stages.check import Finding
from pytest_gpuperf.stages.race import Question
from pytest_gpuperf.stages.request import Request
from pytest_gpuperf.workload.binding import MAIN
from pytest_gpuperf.workload.program import Program


@dataclass(frozen=True)
class Contestant:
    build: Build
    finding: Finding | None  # None if nothing could run
    replay: Replay | None  # None if there is no baseline
    stored_timing: Timing | None  # only if it was taken on this hardware and these values
    against_baseline: Question | None
    against_vendor: Question | None
    against_yardstick: Question | None = None  # of a callable

    @property
    def is_broken(self) -> bool:
        return bool(self.finding and self.finding.failure)

    @property
    def waits(self) -> bool:
        return bool(self.finding and self.finding.waits)

    @property
    def stored_program(self) -> Program | None:
        return self.replay.program if self.replay else None

    @property
    def is_unchanged(self) -> bool:
        return self.stored_program is not None and self.stored_program.key == self.build.program.key

    @property
    def stand_in(self) -> Program:
        """What is held against the stored times: the stored code, or if that cannot run, today's."""
        return self.stored_program or self.build.program


def _failure(program: Program | None, findings: Mapping[str, Finding]) -> str | None:
    finding = findings.get(program.key) if program else None
    return f"{finding.failure}: {'; '.join(finding.problems)}" if finding and finding.failure else None


def _settled(build: Build, vendor: Build, findings: Mapping[str, Finding]) -> Build:
    """Nobody ships a build that only advises, so if it alone is broken it falls back. So does one that is not exact."""
    failure = _failure(build.program, findings)
    own, vendors = findings.get(build.program.key), findings.get(vendor.program.key)
    if build.is_exact and own and own.ulps_from_vendor and vendors and vendors.repeatable:
        fallback = f"its own results were up to {own.ulps_from_vendor} ULPs from the vendor build's, not bit-identical"
        return replace(build, program=vendor.program, fallback=fallback)
    if build.gating or not failure or _failure(vendor.program, findings):
        return build
    return replace(build, program=vendor.program, fallback=f"its own code was {failure}")


def line_up(
    builds: Sequence[Build], found: Found, request: Request, findings: Mapping[str, Finding]
) -> list[Contestant]:
    vendors = {build.variant: build for build in builds if build.pipeline == VENDOR}
    contestants = []
    for build in (_settled(build, vendors[build.variant], findings) for build in builds):
        key, entry = build.program.key, found.entries.get(build.name)
        replay = plan_replay(entry, build.program, request.cache) if entry else None
        timing = against_baseline = against_vendor = None
        if replay and not replay.incomparable:
            # Stored times are all that a callable has, and its values may be out of sight anyway.
            is_alike = replay.same_values or bool(build.program.python)
            timing = replay.entry.timing if found.same_hardware and is_alike else None
            if failure := _failure(replay.program, findings):
                replay = replace(replay, program=None, unreplayable=f"on today's arrays it is {failure}")
            elif replay.program and replay.program.key != key:
                limit = 1 + request.threshold
                against_baseline = Question(replay.program.key, key, limit, 1 / limit)
        promised = build.gating and build.variant == MAIN and build.pipeline != VENDOR and build.pipeline in PIPELINES
        if request.min_speedup and promised and not _failure(vendors[MAIN].program, findings):
            against_vendor = Question(vendors[MAIN].program.key, key, 1 / request.min_speedup)
        contestants.append(Contestant(build, findings.get(key), replay, timing, against_baseline, against_vendor))
    return [replace(c, against_yardstick=_against_yardstick(c, contestants, request.threshold)) for c in contestants]


def _against_yardstick(own: Contestant, contestants: Sequence[Contestant], threshold: float) -> Question | None:
    """If the yardstick's code has been edited since, its stored binary stands in."""
    yardstick = own.stored_timing and own.stored_timing.yardstick
    if not yardstick or not own.build.program.python or own.waits:
        return None
    for other in (c for c in contestants if c.build.name == yardstick.build and not c.is_broken and not c.waits):
        for program in (other.build.program, other.stand_in):
            if program.fingerprint == yardstick.fingerprint:
                limits = yardstick.ratio * (1 + threshold), yardstick.ratio / (1 + threshold)
                return Question(program.key, own.build.program.key, *limits)
    return None
