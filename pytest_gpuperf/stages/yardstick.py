"""Judges a Python callable. It leaves no binary to race, so it is held to its stored ratio to another build, its
yardstick, or else to its stored samples."""

from collections.abc import Sequence

import numpy as np

from pytest_gpuperf.baselines.format import Yardstick
from pytest_gpuperf.pipelines import VENDOR
from pytest_gpuperf.stages.drift import DRIFT_RATIO, Drift
from pytest_gpuperf.stages.lineup import Contestant
from pytest_gpuperf.stages.race import Race
from pytest_gpuperf.stages.trial import Evidence
from pytest_gpuperf.stats import Comparison
from pytest_gpuperf.verdicts import Verdict, worst
from pytest_gpuperf.workload.binding import MAIN


def choose_yardstick(own: Contestant, contestants: Sequence[Contestant], race: Race) -> Yardstick | None:
    """The first launches, whose binary is stored; else the first variant. Host time would only add noise to a ratio."""
    steady = [
        c.build for c in contestants if c.finding and not c.finding.waits and c.build.program.key in race.times_us
    ]
    fit = [b for b in steady if b.pipeline == VENDOR and not (b.program.python and b.variant == MAIN)]
    best = min(fit, key=lambda build: bool(build.program.python), default=None)
    if not own.build.program.python or own.build not in steady or best is None or best is own.build:
        return None
    ratio = np.median(race.times_us[own.build.program.key] / race.times_us[best.program.key])
    return Yardstick(best.name, best.program.fingerprint, float(f"{ratio:.6g}"))


def judge_callable(contestant: Contestant, evidence: Evidence, threshold: float) -> tuple[Verdict, list[str]]:
    stored, drift = contestant.stored_timing, evidence.drifts.get(contestant.build.name)
    if evidence.race is None or stored is None or drift is None:
        return Verdict.INCONCLUSIVE, [
            "a callable leaves no binary, and its stored times are for other hardware or method"
        ]
    if stored.yardstick and contestant.against_yardstick:
        answer = evidence.race.answers[contestant.against_yardstick]
        return _by_ratio(answer, stored.yardstick, drift, evidence.disturbances, threshold)
    verdict, notes = _by_samples(drift)
    if stored.yardstick:
        notes.append(f"its stored ratio is to a {stored.yardstick.build} that is not in this race")
    return verdict, notes


def _by_samples(drift: Drift) -> tuple[Verdict, list[str]]:
    note = f"gated on stored samples, which can only show over {DRIFT_RATIO - 1:.0%}: {drift}"
    if drift.is_slower and drift.excuses:
        return Verdict.INCONCLUSIVE, [note, f"the card was disturbed: {'; '.join(drift.excuses)}"]
    if drift.is_slower:
        return Verdict.REGRESSED, [note]
    return Verdict.IMPROVED if drift.is_faster else Verdict.PASSED, [note]


def _by_ratio(
    answer: Comparison, yardstick: Yardstick, drift: Drift, disturbances: Sequence[str], threshold: float
) -> tuple[Verdict, list[str]]:
    verdict, own_change = Verdict(answer.verdict), drift.now_us / drift.then_us - 1
    notes = [
        f"gated on its ratio to {yardstick.build}: {yardstick.ratio:.4g} when recorded -> {answer.ratio:.4g}, "
        f"{answer.ratio / yardstick.ratio - 1:+.1%} after {answer.rounds} rounds; the threshold is {100 * threshold:g}%"
    ]
    # A ratio also moves when the other side does.
    if verdict is Verdict.IMPROVED and own_change > -threshold / 2:
        verdict = Verdict.PASSED
    if verdict is Verdict.REGRESSED and own_change < threshold / 2:
        return Verdict.INCONCLUSIVE, [*notes, f"but {yardstick.build} got faster, as its own time held: {drift}"]
    if verdict in (Verdict.REGRESSED, Verdict.INCONCLUSIVE) and disturbances:
        return Verdict.INCONCLUSIVE, [*notes, f"the card was disturbed: {'; '.join(disturbances)}"]
    if verdict is not Verdict.REGRESSED and drift.is_slower and not drift.excuses:
        return worst([verdict, Verdict.DRIFTED]), [*notes, f"both are slower, twice on a quiet card: {drift}"]
    return verdict, notes
