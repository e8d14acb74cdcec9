"""The sixth stage: each build's verdict, by the rule of its kind of comparison. It touches no device and no file."""

from collections.abc import Mapping
from dataclasses import dataclass

from pytest_gpuperf.gate import rules
from pytest_gpuperf.gate.comparisons import (
    BuildUnderTest,
    NoBaseline,
    NotGated,
    SameBinary,
    StoredBinary,
    StoredRatio,
    StoredSamples,
    Unreplayable,
)
from pytest_gpuperf.gate.measure import Measured
from pytest_gpuperf.gate.request import Request
from pytest_gpuperf.gate.rules import Judgement
from pytest_gpuperf.verdicts import Verdict, worst

_UNTRACED = "CUPTI gave no trace. See that gpuperf doctor finds it, and run without a profiler"


@dataclass(frozen=True)
class Compared:
    judgements: Mapping[str, Judgement]  # by build


def compare(measured: Measured, request: Request) -> Compared:
    return Compared({plan.name: _judge(plan, measured, request) for plan in measured.plans})


def _judge(plan: BuildUnderTest, measured: Measured, request: Request) -> Judgement:
    if plan.finding and plan.finding.failure:
        return Judgement(plan.finding.failure, plan.finding.problems, lasting=plan.finding.failure)
    judgement = _against_baseline(plan, measured, request.threshold)
    judgement = rules.with_peak(judgement, plan.stored_peak_bytes, plan.build.peak_bytes)
    judgement = rules.with_wait(judgement, plan.stored_waits, plan.build.waits)
    judgement = rules.with_host_time(judgement, plan.build.host_us, request.max_host_us)
    if plan.promise is None or request.min_speedup is None:
        return judgement
    answer = measured.race.answers.get(plan.promise) if measured.race else None
    promise = rules.by_promise(answer, request.min_speedup)
    verdict = worst([judgement.verdict, promise.verdict])
    return Judgement(verdict, judgement.notes + promise.notes, lasting=promise.verdict)


def _against_baseline(plan: BuildUnderTest, measured: Measured, threshold: float) -> Judgement:
    race, drift = measured.race, measured.drifts.get(plan.name)
    match plan.comparison:
        case NotGated():
            return Judgement(Verdict.PASSED if plan.finding else Verdict.UNCHECKED)
        case NoBaseline(reason):
            notes = (f"not compared with the baseline: {reason}",) if reason else ()
            return Judgement(Verdict.NEW, notes)
        case SameBinary():
            return _with_drift(Judgement(Verdict.UNCHANGED), plan, measured)
        case StoredBinary(question) if race:
            answer, times_us = race.answers[question], race.paired_us(question)
            raced = rules.by_race(answer, times_us, threshold, race.method, measured.disturbances)
            if raced.verdict is Verdict.PASSED and plan.replay and plan.replay.is_alike:
                raced = Judgement(Verdict.UNCHANGED)  # the bytes that differ change neither its results nor its time
            return _with_drift(raced, plan, measured)
        case StoredRatio(question, reference, can_move) if race and drift:
            answer = race.answers[question]
            by_ratio = rules.by_ratio(answer, reference, drift, threshold, measured.disturbances, can_move=can_move)
            return _saying_why_not_raced(by_ratio, plan)
        case StoredRatio() | StoredSamples():
            return _saying_why_not_raced(_by_samples(plan, measured), plan)
        case Unreplayable(reason) if race:
            return rules.by_samples_for_want_of_a_binary(reason, drift)
        case StoredBinary() | Unreplayable():  # it changed, and nothing can time it
            assert plan.replay
            old = plan.replay.entry
            return rules.by_resources(old.program, plan.program, same_toolkit=old.toolkit == plan.build.toolkit)


def _saying_why_not_raced(judgement: Judgement, plan: BuildUnderTest) -> Judgement:
    if plan.replay is None or not plan.replay.entry.program.is_replayable:
        return judgement
    return judgement.noting(f"the stored binaries were not raced: {plan.replay.unreplayable}")


def _with_drift(judgement: Judgement, plan: BuildUnderTest, measured: Measured) -> Judgement:
    if plan.replay is None or plan.faces_a_base or measured.times_us(plan.program) is None:
        return judgement
    drift = measured.drifts.get(plan.name)
    return rules.with_drift(judgement, drift, plan.stored_timing, same_values=plan.replay.same_values)


def _by_samples(plan: BuildUnderTest, measured: Measured) -> Judgement:
    """With what kept it from a finer comparison."""
    drift = measured.drifts.get(plan.name)
    judgement = rules.by_samples(drift)
    if drift is None or measured.race is None or plan.stored_timing is None:
        return judgement
    if plan.waits and not drift.busy_us:
        is_traced = measured.race.busy_us.get(plan.program.key) is not None
        cause = "the baseline has no trace of the GPU's work" if is_traced else _UNTRACED
        judgement = judgement.noting(f"the host's time, which varies from run to run, counts in full: {cause}")
    if reference := plan.stored_timing.reference_build:
        judgement = judgement.noting(
            f"its stored ratio is to a {reference.build} that is not in this race, or one of them now waits"
        )
    return judgement
