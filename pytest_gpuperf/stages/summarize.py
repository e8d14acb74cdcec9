"""A build's figures and verdict, as the reports take them."""

import math
from dataclasses import replace

import numpy as np

from pytest_gpuperf.settings import Settings
from pytest_gpuperf.stages.changes import build_changes, code_change
from pytest_gpuperf.stages.judge import Judgement
from pytest_gpuperf.stages.lineup import Contestant
from pytest_gpuperf.stages.race import thinned
from pytest_gpuperf.stages.request import Request
from pytest_gpuperf.stages.trial import Evidence
from pytest_gpuperf.stats import DISPLAY_ALPHA, median_interval
from pytest_gpuperf.verdicts import BROKEN, SLOWER, WARNING, BuildReport, KernelReport, Verdict

# Enough to show a distribution.
_REPORTED_SAMPLES = 200


def _bound(value: float) -> float | None:
    return value if 0 < value < math.inf else None


def summarize(
    contestant: Contestant,
    judgement: Judgement,
    evidence: Evidence,
    request: Request,
    settings: Settings,
    recorded: bool,
) -> BuildReport:
    build, program, finding = contestant.build, contestant.build.program, contestant.finding
    # Recording accepts how a build compares with its old baseline, and nothing else.
    standing = judgement.lasting if recorded else judgement.verdict
    is_stale = bool(build.recipe and not build.recipe.is_applied)
    warns = standing in WARNING or is_stale
    report = BuildReport(
        name=build.name,
        verdict=judgement.verdict.value,
        gating=build.gating,
        failed=build.gating and (standing in BROKEN | SLOWER or (settings.strict and warns)),
        recorded=recorded,
        acceptable=judgement.lasting is Verdict.UNCHANGED and not (is_stale and settings.strict),
        code_hash=None if program.python else program.code_hash,
        registers=None if program.python else program.registers,
        spill_bytes=program.spill_bytes,
        spill_store_bytes=program.spill_store_bytes,
        spill_load_bytes=program.spill_load_bytes,
        local_bytes=None if program.python else program.local_bytes,
        kernels=tuple(
            KernelReport(code.kernel, code.code_hash, code.registers, code.spill_bytes)
            for code in (step.code for step in program.steps)
        ),
        toolkit=build.toolkit,
        baseline_toolkit=contestant.replay.entry.toolkit if contestant.replay else None,
        checked_on=evidence.checked_on if finding else None,
        checked_blocks=finding.blocks if finding else None,
        unchecked=evidence.unchecked.get(program.key),
        repeatable=finding.repeatable if finding else None,
        ulps_from_vendor=finding.ulps_from_vendor if finding else None,
        fallback=build.fallback,
        recipe=build.recipe,
        notes=judgement.notes + (finding.notes if finding else ()),
        sanitized=finding.sanitized if finding else (),
    )
    return _with_times(report, contestant, evidence, request)


def with_changes(report: BuildReport, contestant: Contestant, arch: str, settings: Settings) -> BuildReport:
    """How it differs from its baseline: at length if it is slower, or if the machine code was asked for."""
    replay, build = contestant.replay, contestant.build
    if replay is None or replay.incomparable or contestant.is_unchanged or contestant.is_broken:
        return report
    old, is_slower, with_diff = replay.entry, report.verdict in SLOWER, settings.sass or bool(settings.html)
    notes = build_changes(old.program, build.program, (old.toolkit, build.toolkit), arch, in_full=is_slower)
    if (is_slower or with_diff) and not (old.program.python or build.program.python):
        code = code_change(old.program, build.program, settings.cache_dir, with_diff=with_diff)
        report, notes = replace(report, sass_diff=code.diff), [*notes, code.mix]
    return replace(report, notes=(*report.notes, *notes))


def _with_times(report: BuildReport, contestant: Contestant, evidence: Evidence, request: Request) -> BuildReport:
    race = evidence.race
    if race is None or (times_us := race.times_us.get(contestant.build.program.key)) is None:
        return report
    median_us = float(np.median(times_us))
    report = replace(
        report,
        median_us=median_us,
        rounds=len(times_us),
        method=race.method,
        samples_us=thinned(times_us, _REPORTED_SAMPLES),
        gb_per_s=request.bytes_moved and request.bytes_moved / median_us / 1e3,
        tflop_per_s=request.flops and request.flops / median_us / 1e6,
    )
    if (vendor_us := race.times_us.get(evidence.contestants[0].build.program.key)) is not None:
        speedup, low, high = median_interval(vendor_us / times_us, DISPLAY_ALPHA)
        report = replace(report, speedup=speedup, speedup_low=_bound(low), speedup_high=_bound(high))
    if contestant.against_baseline:
        answer = race.answers[contestant.against_baseline]
        report = replace(report, ratio=answer.ratio, ratio_low=_bound(answer.low), ratio_high=_bound(answer.high))
        stored_us = race.times_us[contestant.against_baseline.baseline]
        report = replace(report, baseline_samples_us=thinned(stored_us, _REPORTED_SAMPLES))
    elif (stored := contestant.stored_timing) and stored.method == race.method:
        report = replace(report, baseline_samples_us=stored.samples_us[:_REPORTED_SAMPLES])
    if contestant.against_yardstick and (stored := contestant.stored_timing) and stored.yardstick:
        answer, then = race.answers[contestant.against_yardstick], stored.yardstick.ratio
        least, most = _bound(answer.low / then), _bound(answer.high / then)
        report = replace(report, ratio=answer.ratio / then, ratio_low=least, ratio_high=most)
    return report
