"""From the evidence to each build's verdict. Pure functions."""

from dataclasses import dataclass, replace

import numpy as np

from pytest_gpuperf.baselines.replay import Replay
from pytest_gpuperf.stages.changes import build_changes, time_change
from pytest_gpuperf.stages.lineup import Contestant
from pytest_gpuperf.stages.request import Request
from pytest_gpuperf.stages.trial import DRIFT_RATIO, Evidence
from pytest_gpuperf.verdicts import SLOWER, Verdict, worst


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
    if not gating:
        return Judgement(Verdict.PASSED if finding else Verdict.UNCHECKED)
    judgement, promise = (
        _against_baseline(contestant, evidence, request),
        _against_vendor(contestant, evidence, request),
    )
    return Judgement(worst([judgement.verdict, promise.verdict]), judgement.notes + promise.notes, promise.verdict)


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
        judgement = _by_resources(contestant, replay)
    elif contestant.against_baseline is None:
        judgement = _by_stored_times(contestant, replay, evidence)
    else:
        question, times_us = contestant.against_baseline, evidence.race.times_us
        answer = evidence.race.answers[question]
        before_us, after_us = (float(np.median(times_us[key])) for key in (question.baseline, question.candidate))
        raced = Judgement(Verdict(answer.verdict), (time_change(answer, before_us, after_us, request.threshold),))
        judgement = _with_drift(raced, contestant, replay, evidence)
    changes = build_changes(replay.entry, contestant.build, in_full=judgement.verdict in SLOWER)
    return replace(judgement, notes=(*judgement.notes, *changes))


def _by_resources(contestant: Contestant, replay: Replay) -> Judgement:
    old, new = replay.entry.program, contestant.build.program
    spills_grew = old.spill_bytes is not None and (new.spill_bytes or 0) > old.spill_bytes
    if (spills_grew or new.local_bytes > old.local_bytes) and replay.entry.toolkit == contestant.build.toolkit:
        return Judgement(
            Verdict.REGRESSED, (f"{'spills' if spills_grew else 'local memory'} grew with the same toolkit",)
        )
    what = "launch" if old.code_hash == new.code_hash else "machine code"
    return Judgement(Verdict.UNTIMED, (f"the {what} changed, and there is no GPU to time it on",))


def _then_and_now(contestant: Contestant, evidence: Evidence) -> str:
    assert contestant.stored_timing and evidence.race
    then_us = np.median(contestant.stored_timing.samples_us)
    now_us = np.median(evidence.race.times_us[contestant.stand_in.key])
    return f"{then_us:.1f} us when recorded -> {now_us:.1f} us, {now_us / then_us - 1:+.1%}"


def _by_stored_times(contestant: Contestant, replay: Replay, evidence: Evidence) -> Judgement:
    cause = f"the baseline is unreplayable: {replay.unreplayable}"
    stored = contestant.stored_timing
    if stored is None or evidence.race is None or stored.method != evidence.race.method:
        return Judgement(Verdict.INCONCLUSIVE, (cause, "its stored times are for other values, hardware or method"))
    quiet = evidence.past_drift_margin.get(contestant.build.name)
    times = f"time: {_then_and_now(contestant, evidence)}; stored times can only show over {DRIFT_RATIO - 1:.0%}"
    busy = ", and only on a quiet card" if quiet is False else ""
    return Judgement(Verdict.REGRESSED if quiet else Verdict.INCONCLUSIVE, (cause, times + busy))


def _with_drift(judgement: Judgement, contestant: Contestant, replay: Replay, evidence: Evidence) -> Judgement:
    quiet = evidence.past_drift_margin.get(contestant.build.name)
    if quiet is None:
        unjudged = evidence.race and not replay.same_values
        notes = ("the input values differ from the baseline's, so drift was not judged",) if unjudged else ()
        return replace(judgement, notes=judgement.notes + notes)
    note = f"the stored code itself is slower: {_then_and_now(contestant, evidence)}"
    if not quiet:
        return replace(judgement, notes=(*judgement.notes, f"{note}, but the card is busy, so drift was not judged"))
    assert contestant.stored_timing
    recorded = ", ".join(f"{name} {value}" for name, value in contestant.stored_timing.environment.items())
    note += f", twice on a quiet card. The machine or driver changed; it was recorded with {recorded}"
    return Judgement(worst([judgement.verdict, Verdict.DRIFTED]), (*judgement.notes, note))
