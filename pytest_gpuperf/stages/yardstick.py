"""Judges a Python callable. It leaves no binary to race, so it is held to its stored ratio to another build, its
yardstick, or else to its stored samples."""

import math
from collections.abc import Mapping, Sequence

import numpy as np

from pytest_gpuperf.baselines.format import Entry, Yardstick
from pytest_gpuperf.pipelines import VENDOR
from pytest_gpuperf.stages.build import Build
from pytest_gpuperf.stages.drift import DRIFT_RATIO, HOST_RATIO, Drift, disturbed_by
from pytest_gpuperf.stages.lineup import Contestant
from pytest_gpuperf.stages.race import Race
from pytest_gpuperf.stages.trial import Evidence
from pytest_gpuperf.stats import Comparison
from pytest_gpuperf.verdicts import Verdict, worst
from pytest_gpuperf.workload.binding import MAIN
from pytest_gpuperf.workload.program import Program

_UNTRACED = "CUPTI gave no trace. See that gpuperf doctor finds it, and run without a profiler"


def choose_yardstick(
    own: Contestant, contestants: Sequence[Contestant], race: Race, stored: Mapping[str, Entry]
) -> Yardstick | None:
    """The first launches' binary among those `stored`; else the first variant. Host time would only add noise."""
    if not own.build.program.python or own.waits:
        return None
    fit = [
        (c.build.name, program)
        for c in contestants
        for program in (c.build.program, c.stand_in)
        if c.build.pipeline == VENDOR and not c.waits and program.key in race.times_us
        if _lasts(program, c.build, stored.get(c.build.name))
    ]
    name, program = min(fit, key=lambda pair: bool(pair[1].python), default=(own.build.name, own.build.program))
    if name == own.build.name:
        return None
    ratio = np.median(race.times_us[own.build.program.key] / race.times_us[program.key])
    return Yardstick(name, program.fingerprint, float(f"{ratio:.6g}"))


def _lasts(program: Program, build: Build, entry: Entry | None) -> bool:
    """Whether a later run will have it to measure by."""
    if build.program.python:
        return program is build.program and build.variant != MAIN
    return entry is not None and entry.program.fingerprint == program.fingerprint


def judge_callable(contestant: Contestant, evidence: Evidence, threshold: float) -> tuple[Verdict, list[str]]:
    stored, drift = contestant.stored_timing, evidence.drifts.get(contestant.build.name)
    if evidence.race is None or stored is None or drift is None:
        return Verdict.INCONCLUSIVE, [
            "a callable leaves no binary, and its stored times are for other hardware or method"
        ]
    if stored.yardstick and contestant.against_yardstick:
        question = contestant.against_yardstick
        can_move = any(
            c.build.program.python and c.build.program.key == question.baseline for c in evidence.contestants
        )
        answer = evidence.race.answers[question]
        return _by_ratio(answer, stored.yardstick, drift, evidence.disturbances, threshold, can_move=can_move)
    verdict, notes = _by_samples(drift)
    if contestant.waits and not drift.busy_us:
        is_traced = evidence.race.busy_us.get(contestant.build.program.key) is not None
        cause = "the baseline has no trace of the GPU's work" if is_traced else _UNTRACED
        notes.append(f"the host's time, which varies from run to run, counts in full: {cause}")
    if stored.yardstick:
        notes.append(
            f"its stored ratio is to a {stored.yardstick.build} that is not in this race, or one of them now waits"
        )
    return verdict, notes


def _by_samples(drift: Drift) -> tuple[Verdict, list[str]]:
    host = f" more work on the GPU, or over {HOST_RATIO:g} times the host's time" if drift.busy_us else ""
    note = f"gated on stored samples, which can only show over {DRIFT_RATIO - 1:.0%}{host}: {drift}"
    if drift.is_slower and drift.excuses:
        return Verdict.INCONCLUSIVE, [note, disturbed_by(drift.excuses)]
    if drift.is_slower:
        return Verdict.REGRESSED, [note]
    return Verdict.IMPROVED if drift.is_faster else Verdict.PASSED, [note]


def _by_ratio(
    answer: Comparison,
    yardstick: Yardstick,
    drift: Drift,
    disturbances: Sequence[str],
    threshold: float,
    *,
    can_move: bool,
) -> tuple[Verdict, list[str]]:
    """A stored binary's time changes only with the card's, but a yardstick that is a callable `can_move` by itself."""
    verdict, own = Verdict(answer.verdict), drift.now_us / drift.then_us
    notes = [
        f"gated on its ratio to {yardstick.build}: {yardstick.ratio:.4g} when recorded -> {answer.ratio:.4g}, "
        f"{answer.ratio / yardstick.ratio - 1:+.1%} after {answer.rounds} rounds; the threshold is {100 * threshold:g}%"
    ]
    # Then the change is put down to the side whose time moved more.
    halfway = math.sqrt(answer.ratio / yardstick.ratio)
    if can_move and verdict in (Verdict.IMPROVED, Verdict.PASSED):
        is_its_gain = drift.is_faster or (verdict is Verdict.IMPROVED and own < halfway)
        verdict = Verdict.IMPROVED if is_its_gain else Verdict.PASSED
    if can_move and verdict is Verdict.REGRESSED and own < halfway and not drift.is_slower:
        return Verdict.INCONCLUSIVE, [*notes, f"but {yardstick.build} got faster by more than this changed: {drift}"]
    if verdict in (Verdict.REGRESSED, Verdict.INCONCLUSIVE) and disturbances:
        return Verdict.INCONCLUSIVE, [*notes, disturbed_by(disturbances)]
    if verdict is not Verdict.REGRESSED and drift.is_slower and not drift.excuses:
        return worst([verdict, Verdict.DRIFTED]), [*notes, f"both are slower, twice on a quiet card: {drift}"]
    return verdict, notes
