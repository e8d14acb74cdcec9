"""From the evidence to each build's verdict. Pure functions."""

from dataclasses import dataclass, replace

import numpy as np

from pytest_gpuperf.baselines.replay import Replay
from pytest_gpuperf.devices.protocol import Method
from pytest_gpuperf.stages.changes import time_change
from pytest_gpuperf.stages.drift import DRIFT_RATIO, disturbed_by
from pytest_gpuperf.stages.lineup import Contestant
from pytest_gpuperf.stages.request import Request
from pytest_gpuperf.stages.trial import Evidence
from pytest_gpuperf.stages.yardstick import judge_callable
from pytest_gpuperf.verdicts import Verdict, worst


@dataclass(frozen=True)
class Judgement:
    verdict: Verdict
    notes: tuple[str, ...] = ()
    # The part of the verdict that recording a baseline would not cure.
    lasting: Verdict = Verdict.UNCHANGED


def judge(contestant: Contestant, evidence: Evidence, request: Request, *, gating: bool) -> Judgement:
    finding = contestant.finding
    if finding and finding.failure:
        return Judgement(finding.failure, finding.problems, finding.failure)
    if not gating or (contestant.build.program.python and not finding):
        return Judgement(Verdict.PASSED if finding else Verdict.UNCHECKED)
    judgement, promise = (
        _against_baseline(contestant, evidence, request),
        _against_vendor(contestant, evidence, request),
    )
    return Judgement(worst([judgement.verdict, promise.verdict]), judgement.notes + promise.notes, promise.verdict)


def unrecorded(judgement: Judgement, contestant: Contestant, evidence: Evidence) -> Judgement:
    """For a build that an update would have stored on a quiet card. A race that was decided stands."""
    note = f"not recorded, as {disturbed_by(evidence.disturbances)}"
    verdict = judgement.verdict if contestant.against_baseline else worst([judgement.verdict, Verdict.INCONCLUSIVE])
    return replace(judgement, verdict=verdict, notes=(*judgement.notes, note))


def _against_vendor(contestant: Contestant, evidence: Evidence, request: Request) -> Judgement:
    if contestant.against_vendor is None:
        return Judgement(Verdict.UNCHANGED)
    answer = evidence.race.answers.get(contestant.against_vendor) if evidence.race else None
    if answer is None:
        return Judgement(
            Verdict.UNCHANGED, (f"min_speedup={request.min_speedup:g} was not checked: nothing was timed",)
        )
    if answer.verdict == Verdict.PASSED:
        return Judgement(Verdict.UNCHANGED)
    relation = "is short of" if answer.verdict == Verdict.REGRESSED else "could not be told from"
    bounds = f" (from {1 / answer.high:.3f} to {1 / answer.low:.3f})" if answer.low else ""
    note = f"the speed-up over vendor, {1 / answer.ratio:.3f}{bounds}, {relation} min_speedup={request.min_speedup:g}"
    return Judgement(Verdict(answer.verdict), (note,))


def _against_baseline(contestant: Contestant, evidence: Evidence, request: Request) -> Judgement:
    replay = contestant.replay
    if replay is None:
        return Judgement(Verdict.NEW)
    if replay.incomparable:
        return Judgement(Verdict.NEW, (f"not compared with the baseline: {replay.incomparable}",))
    if contestant.is_unchanged:
        return _with_drift(Judgement(Verdict.UNCHANGED), contestant, replay, evidence)
    if evidence.race is None:
        return _by_resources(contestant, replay)
    if contestant.against_baseline is None and contestant.build.program.python:
        verdict, said = judge_callable(contestant, evidence, request.threshold)
        return Judgement(verdict, tuple(said))
    if contestant.against_baseline is None:
        return _by_stored_times(contestant, replay, evidence)
    question, times_us = contestant.against_baseline, evidence.race.times_us
    answer = evidence.race.answers[question]
    before_us, after_us = (float(np.median(times_us[key])) for key in (question.baseline, question.candidate))
    notes = [time_change(answer, before_us, after_us, request.threshold)]
    if answer.verdict == Verdict.INCONCLUSIVE and evidence.disturbances:
        notes.append(disturbed_by(evidence.disturbances))
    elif answer.verdict == Verdict.INCONCLUSIVE and evidence.race.method == Method.AVERAGED:
        notes.append(
            "about 3 us of each time is the events' own, which dilutes a change to so short a kernel; "
            "with cache='warm', nothing to restore and no callable in the race, it is timed without them"
        )
    raced = Judgement(Verdict(answer.verdict), tuple(notes))
    return _with_drift(raced, contestant, replay, evidence)


def _by_resources(contestant: Contestant, replay: Replay) -> Judgement:
    old, new = replay.entry.program, contestant.build.program
    spills_grew = old.spill_bytes is not None and (new.spill_bytes or 0) > old.spill_bytes
    if (spills_grew or new.local_bytes > old.local_bytes) and replay.entry.toolkit == contestant.build.toolkit:
        return Judgement(
            Verdict.REGRESSED, (f"{'spills' if spills_grew else 'local memory'} grew with the same toolkit",)
        )
    what = "launch" if old.code_hash == new.code_hash else "machine code"
    return Judgement(Verdict.UNTIMED, (f"the {what} changed, and there is no GPU to time it on",))


def _by_stored_times(contestant: Contestant, replay: Replay, evidence: Evidence) -> Judgement:
    cause = f"the baseline is unreplayable: {replay.unreplayable}"
    drift = evidence.drifts.get(contestant.build.name)
    if drift is None:
        return Judgement(Verdict.INCONCLUSIVE, (cause, "its stored times are for other values, hardware or method"))
    times = f"time: {drift}; stored times can only show over {DRIFT_RATIO - 1:.0%}"
    if drift.is_slower and drift.excuses:
        return Judgement(
            Verdict.INCONCLUSIVE, (cause, f"{times}, and only on a quiet card: {'; '.join(drift.excuses)}")
        )
    return Judgement(Verdict.REGRESSED if drift.is_slower else Verdict.INCONCLUSIVE, (cause, times))


def _with_drift(judgement: Judgement, contestant: Contestant, replay: Replay, evidence: Evidence) -> Judgement:
    def noting(note: str, verdict: Verdict = judgement.verdict) -> Judgement:
        return Judgement(verdict, (*judgement.notes, note))

    drift, stored = evidence.drifts.get(contestant.build.name), contestant.stored_timing
    if evidence.race is None or contestant.build.program.key not in evidence.race.times_us:
        return judgement
    if not replay.same_values:
        return noting("the input values differ from the baseline's, so drift was not judged")
    if stored is None:
        return judgement
    if drift is None:
        return noting(f"the stored times' method, {stored.method}, does not fit this race, so drift was not judged")
    if not drift.is_slower:
        return judgement
    note = f"the stored code itself is slower: {drift}"
    if drift.excuses:
        return noting(f"{note}, but the card is busy or throttled, so drift was not judged: {'; '.join(drift.excuses)}")
    recorded = ", ".join(f"{name} {value}" for name, value in stored.environment.items())
    note += f", twice on a quiet card. The machine or driver changed; it was recorded with {recorded}"
    return noting(note, worst([judgement.verdict, Verdict.DRIFTED]))
