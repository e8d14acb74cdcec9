"""How each build is to be compared with its baseline, given what has been found wrong so far.

This is the one place that chooses among the kinds of comparison. Later stages go by the kind.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace

from pytest_gpuperf.baselines.format import ReferenceBuild, Timing
from pytest_gpuperf.baselines.lookup import BaselineMatch
from pytest_gpuperf.baselines.replay import Replay, plan_replay
from pytest_gpuperf.gate.checker import Finding
from pytest_gpuperf.gate.race import Question
from pytest_gpuperf.gate.request import Request
from pytest_gpuperf.model.program import FROM_A_TEST, Program
from pytest_gpuperf.pipelines import VENDOR
from pytest_gpuperf.settings import PIPELINES
from pytest_gpuperf.subjects.builds import Build
from pytest_gpuperf.verdicts import distance_text
from pytest_gpuperf.workload.binding import MAIN


@dataclass(frozen=True)
class NotGated:
    """Only its results are judged."""


@dataclass(frozen=True)
class NoBaseline:
    reason: str | None = None  # if there is one, but for other work


@dataclass(frozen=True)
class SameBinary:
    """The code and the launches are the baseline's."""


@dataclass(frozen=True)
class StoredBinary:
    """It races the baseline's binary, on today's arrays."""

    question: Question


@dataclass(frozen=True)
class StoredRatio:
    """It is of a callable that has no stored binary to race. So it is held to its ratio to its reference build."""

    question: Question
    reference_build: ReferenceBuild
    can_move: bool  # whether the reference build's code may have changed unseen


@dataclass(frozen=True)
class StoredSamples:
    """The same, but it has no reference build, so only the stored times are left."""


@dataclass(frozen=True)
class Unreplayable:
    """The baseline's binary cannot run today. Its stored times can show a slowdown, but cannot clear a build."""

    reason: str


BaselineComparison = NotGated | NoBaseline | SameBinary | StoredBinary | StoredRatio | StoredSamples | Unreplayable


@dataclass(frozen=True)
class BuildUnderTest:
    build: Build
    finding: Finding | None  # None if nothing could run
    comparison: BaselineComparison
    replay: Replay | None = None  # None if there is no baseline
    stored_timing: Timing | None = None  # only if it was taken on this hardware and these values
    promise: Question | None = None  # whether it has the speed-up over the vendor's build that the test asks for
    stored_peak_bytes: int | None = None  # only if it was taken on this hardware
    stored_waits: bool | None = None  # the same
    faces_a_base: bool = False

    @property
    def name(self) -> str:
        return self.build.name

    @property
    def program(self) -> Program:
        return self.build.program

    @property
    def is_broken(self) -> bool:
        return bool(self.finding and self.finding.failure)

    @property
    def waits(self) -> bool:
        return bool(self.finding and self.finding.habits.waits)

    @property
    def waits_unlike_its_baseline(self) -> bool:
        """Its times then have the host's in them, and those of the stored replay have not."""
        return self.waits and bool(self.replay and self.replay.entry.program.captured_from)

    @property
    def stand_in(self) -> Program:
        """What is held against the stored times: the stored code, or if that cannot run, today's."""
        return (self.replay and self.replay.program) or self.program

    @property
    def unisolated_question(self) -> Question | None:
        """About a ratio that was stored from samples that were not isolated. Only such samples can answer it."""
        if isinstance(self.comparison, StoredRatio) and self.stored_timing and not self.stored_timing.is_isolated:
            return self.comparison.question
        return None

    @property
    def questions(self) -> list[Question]:
        """What the race must answer."""
        questions = [self.promise] if self.promise else []
        if isinstance(self.comparison, StoredBinary | StoredRatio):
            questions.append(self.comparison.question)
        return questions


def plan_comparisons(
    builds: Sequence[Build], baseline: BaselineMatch, findings: Mapping[str, Finding], request: Request, *, gating: bool
) -> list[BuildUnderTest]:
    vendors = {build.variant: build for build in builds if build.pipeline == VENDOR}
    plans = []
    for given in builds:
        build = _or_fallback(given, vendors[given.variant], findings)
        finding = findings.get(build.program.key)
        # With neither a binary nor a run, there is nothing to compare.
        if not gating or not (build.program.is_replayable or finding):
            plans.append(BuildUnderTest(build, finding, NotGated()))
            continue
        plan = _against_baseline(build, baseline, findings, request)
        plans.append(replace(plan, promise=_promise(build, vendors[MAIN], findings, request.min_speedup)))
    return [_by_ratio_if_possible(plan, plans, request.threshold) for plan in plans]


def _failure(program: Program | None, findings: Mapping[str, Finding]) -> str | None:
    finding = findings.get(program.key) if program else None
    if finding is None or finding.failure is None:
        return None
    return f"{finding.failure}: {'; '.join(finding.problems)}"


def _or_fallback(build: Build, vendor: Build, findings: Mapping[str, Finding]) -> Build:
    """Nobody ships a build that only advises, so if it alone is broken it falls back. So does one that is not exact."""
    own, vendors = findings.get(build.program.key), findings.get(vendor.program.key)
    if build.is_exact and own and own.ulps_from_vendor and vendors and vendors.repeatable:
        fallback = (
            f"its results were not bit-identical to vendor's: they differed {distance_text(own.rtol_from_vendor)}"
        )
        return replace(build, program=vendor.program, fallback=fallback)
    failure = _failure(build.program, findings)
    if build.gating or not failure or _failure(vendor.program, findings):
        return build
    return replace(build, program=vendor.program, fallback=f"its own code was {failure}")


def _against_baseline(
    build: Build, baseline: BaselineMatch, findings: Mapping[str, Finding], request: Request
) -> BuildUnderTest:
    program, entry = build.program, baseline.entries.get(build.name)
    finding = findings.get(program.key)
    if entry is None:
        return BuildUnderTest(build, finding, NoBaseline())
    replay = plan_replay(entry, program, request.cache)
    if replay.incomparable:
        return BuildUnderTest(build, finding, NoBaseline(replay.incomparable), replay)
    if failure := _failure(replay.program, findings):
        replay = replace(replay, program=None, unreplayable=f"on today's arrays it is {failure}")

    comparison: BaselineComparison
    if replay.program is None:
        comparison = _without_the_stored_binary(program, replay, has_failed=bool(failure))
    elif replay.program.key == program.key:
        comparison = SameBinary()
    else:
        limit = 1 + request.threshold
        comparison = StoredBinary(Question(replay.program.key, program.key, limit, 1 / limit, asks_mean=True))
    # Stored times are all that a build with no binary has, and its values may be out of sight anyway.
    times_hold = replay.same_values or isinstance(comparison, StoredSamples) or not program.is_replayable
    if finding and finding.habits.follows_set_aside and entry.timing and not entry.timing.is_isolated:
        times_hold = False  # it was in force for them, and now it is undone
    if baseline.base and isinstance(comparison, SameBinary | StoredBinary):
        times_hold = False  # they could only show drift, which is the machine's doing and not the branch's
    plan = BuildUnderTest(build, finding, comparison, replay, faces_a_base=bool(baseline.base))
    if not baseline.same_hardware:
        return plan
    timing = entry.timing if times_hold else None
    return replace(plan, stored_timing=timing, stored_peak_bytes=entry.peak_bytes, stored_waits=entry.waits)


def _without_the_stored_binary(program: Program, replay: Replay, *, has_failed: bool) -> StoredSamples | Unreplayable:
    """A stored capture may fail only because its launches were chosen for other values. Else an edit is the cause."""
    reason, stored = str(replay.unreplayable), replay.entry.program
    is_edited = replay.same_values or _code_hashes(stored) != _code_hashes(program)
    if has_failed and program.captured_from and is_edited:
        return Unreplayable(f"today's call gives other results than it does. Taking today's for right, {reason}")
    if program.is_of_callable and program.captured_from != FROM_A_TEST:
        return StoredSamples()
    return Unreplayable(reason)


def _code_hashes(program: Program) -> set[str]:
    return {launch.code.code_hash for launch in program.launches}


def _promise(
    build: Build, vendor: Build, findings: Mapping[str, Finding], min_speedup: float | None
) -> Question | None:
    is_ours = build.pipeline in PIPELINES and build.pipeline != VENDOR
    is_promised = is_ours and build.gating and build.variant == MAIN
    if not min_speedup or not is_promised or _failure(vendor.program, findings):
        return None
    return Question(vendor.program.key, build.program.key, 1 / min_speedup)


def _by_ratio_if_possible(plan: BuildUnderTest, plans: Sequence[BuildUnderTest], threshold: float) -> BuildUnderTest:
    """If the reference build's code has been edited since, its stored binary stands in."""
    reference = plan.stored_timing and plan.stored_timing.reference_build
    if not reference or not isinstance(plan.comparison, StoredSamples) or plan.waits:
        return plan
    other = next((each for each in plans if each.name == reference.build), None)
    if other is None or other.is_broken or other.waits:
        return plan
    for program in (other.program, other.stand_in):
        if program.fingerprint == reference.fingerprint:
            # The stored ratio was measured too, so the threshold counts from its bounds.
            limit, improved_below = reference.high * (1 + threshold), reference.low / (1 + threshold)
            question = Question(program.key, plan.program.key, limit, improved_below)
            return replace(plan, comparison=StoredRatio(question, reference, can_move=not program.is_replayable))
    return plan
