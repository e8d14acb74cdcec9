"""What the stages found, as the test and the reports take it."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace

from pytest_gpuperf.baselines.lookup import BaselineMatch
from pytest_gpuperf.devices.protocol import Device
from pytest_gpuperf.gate import kernel_changes, rules
from pytest_gpuperf.gate.build import Built
from pytest_gpuperf.gate.changes import build_changes, code_change
from pytest_gpuperf.gate.check import Checked
from pytest_gpuperf.gate.compare import Compared
from pytest_gpuperf.gate.comparisons import (
    BuildUnderTest,
    NoBaseline,
    SameBinary,
    StoredBinary,
    StoredRatio,
    StoredSamples,
    Unreplayable,
)
from pytest_gpuperf.gate.measure import Measured
from pytest_gpuperf.gate.race import Race, thinned
from pytest_gpuperf.gate.record import Recorded
from pytest_gpuperf.gate.request import Request
from pytest_gpuperf.gate.rules import Judgement, Standing
from pytest_gpuperf.model.array_types import Floats
from pytest_gpuperf.pipelines import OPTIMIZED
from pytest_gpuperf.pipelines.protocol import Job
from pytest_gpuperf.settings import Settings
from pytest_gpuperf.stats import DISPLAY_ALPHA
from pytest_gpuperf.subjects.builds import Build
from pytest_gpuperf.verdicts import SLOWER, BuildReport, CallReport, KernelReport, Verdict, worst
from pytest_gpuperf.workload.arrays import Array, Output

# Enough to show a distribution.
_REPORTED_SAMPLES = 200
# Speed-ups between these are not worth an edit, or a second build.
_GAIN_WORTH_ADVICE, _LOSS_WORTH_ADVICE = 1.05, 0.99
_GATED_ON = {
    SameBinary: "binary",
    StoredBinary: "binary",
    StoredRatio: "ratio",
    StoredSamples: "samples",
    Unreplayable: "samples",
}


@dataclass(frozen=True)
class Outcome:
    report: CallReport
    outputs: Mapping[Output, Array | None] = field(default_factory=dict)  # None if nothing could run
    vendor_times_us: Floats | None = None
    recorded: Recorded = field(default_factory=Recorded)
    builds: Sequence[Build] = ()  # as they were judged
    job: Job | None = None  # of the main subject, if we compiled it

    @property
    def has_failed(self) -> bool:
        return self.report.has_failed


def summarize(
    built: Built, checked: Checked, measured: Measured, compared: Compared, recorded: Recorded, settings: Settings
) -> Outcome:
    request, device, vendor = built.request, built.device, built.builds[0].program
    rows = []
    for plan in measured.plans:
        judgement = compared.judgements[plan.name]
        if plan.name in recorded.withheld:
            was_raced = isinstance(plan.comparison, StoredBinary)
            judgement = rules.when_withheld(judgement, measured.disturbances, was_raced=was_raced)
        row = _verdict_row(plan, judgement, recorded, built, settings)
        row = _with_code(row, plan)
        row = _with_finding(row, plan, checked, device)
        row = _with_times(row, plan, measured, request)
        row = _with_kernel_times(row, plan, measured)
        row = replace(row, advice=_advice(row, plan.build))
        rows.append(_with_changes(row, plan, device.hardware.arch, settings))

    notes = built.baseline.notes + checked.blind_spots
    if built.recipes and not built.recipes.for_call:
        notes += (f"{built.recipes.path} has no recipe for the call with name={request.name!r}",)
    report = CallReport(
        request.test,
        request.name,
        device.hardware.name,
        worst(row.verdict for row in rows if row.gating).value,
        tuple(rows),
        notes,
        gpu=device.uuid,
        timed_at=measured.timed_at,
        disturbances=measured.disturbances,
        flops=request.flops,
        bytes_moved=request.bytes_moved,
        array_bytes=vendor.array_bytes,
        peaks=measured.peaks,
        base=built.baseline.base,
        former_id=_former_id(request.test, built.baseline),
    )
    outputs = {output: checked.outputs.get(name) for name, output in built.workload.outputs.items()}
    builds = [plan.build for plan in measured.plans]
    return Outcome(report, outputs, measured.times_us(vendor), recorded, builds, built.job)


def _former_id(test: str, match: BaselineMatch) -> str | None:
    _, stored_test = match.place or (None, test)
    return stored_test if stored_test != test else None


def _is_recorded_on_the_branch(plan: BuildUnderTest, match: BaselineMatch) -> bool:
    entry = match.own.entries.get(plan.name) if match.own else None
    if entry is None:
        return False
    stored, today = entry.program, plan.program
    return stored.outline == today.outline if today.captured_from else stored.fingerprint == today.fingerprint


def _verdict_row(
    plan: BuildUnderTest, judgement: Judgement, recorded: Recorded, built: Built, settings: Settings
) -> BuildReport:
    build, is_recorded, is_strict = plan.build, plan.name in recorded.fresh, settings.strict
    has_lasting_warning = bool(build.warnings or (build.recipe and not build.recipe.is_applied))
    standing = rules.standing(
        judgement,
        is_recorded=is_recorded,
        is_expected=built.baseline.is_new_test or _is_recorded_on_the_branch(plan, built.baseline),
        is_accepted=settings.accepts(built.request.label),
        is_strict=is_strict,
        has_lasting_warning=has_lasting_warning,
    )
    return BuildReport(
        name=build.name,
        verdict=judgement.verdict.value,
        gating=build.gating,
        failed=build.gating and standing is Standing.FAILS,
        recorded=is_recorded,
        accepted=build.gating and standing is Standing.ACCEPTED,
        withheld=plan.name in recorded.withheld,
        acceptable=judgement.lasting is Verdict.UNCHANGED and not (is_strict and has_lasting_warning),
        notes=judgement.notes + build.warnings + build.notes,
        gated_on=_GATED_ON.get(type(plan.comparison)),
        peak_bytes=build.peak_bytes,
        host_us=build.host_us,
    )


def _with_code(row: BuildReport, plan: BuildUnderTest) -> BuildReport:
    program = plan.program
    codes = [launch.code for launch in program.launches]
    return replace(
        row,
        code_hash=program.code_hash,
        fingerprint=program.fingerprint if program.is_replayable else None,
        registers=program.registers,
        spill_bytes=program.spill_bytes,
        spill_store_bytes=program.spill_store_bytes,
        spill_load_bytes=program.spill_load_bytes,
        local_bytes=program.local_bytes,
        kernels=tuple(KernelReport(code.kernel, code.code_hash, code.registers, code.spill_bytes) for code in codes),
        toolkit=plan.build.toolkit,
        baseline_toolkit=plan.replay.entry.toolkit if plan.replay else None,
        fallback=plan.build.fallback,
        recipe=plan.build.recipe,
    )


def _with_finding(row: BuildReport, plan: BuildUnderTest, checked: Checked, device: Device) -> BuildReport:
    finding = plan.finding
    if finding is None:
        return replace(row, unchecked=checked.unchecked.get(plan.program.key) or None)
    return replace(
        row,
        checked_on=device.checks_on,
        checked_blocks=finding.blocks,
        checked_arch=finding.arch,
        repeatable=finding.repeatable,
        ulps_from_vendor=finding.ulps_from_vendor,
        rtol_from_vendor=finding.rtol_from_vendor if finding.rtol_from_vendor != math.inf else None,
        notes=row.notes + finding.notes,
        sanitized=finding.sanitized,
    )


def _bound(value: float) -> float | None:
    return value if 0 < value < math.inf else None


def _with_times(row: BuildReport, plan: BuildUnderTest, measured: Measured, request: Request) -> BuildReport:
    race, times_us = measured.race, measured.times_us(plan.program)
    if race is None or times_us is None:
        return row
    median_us = race.median_us(plan.program.key)
    row = replace(
        row,
        median_us=median_us,
        rounds=len(times_us),
        method=race.method,
        samples_us=thinned(times_us, _REPORTED_SAMPLES),
        gb_per_s=request.bytes_moved and request.bytes_moved / median_us / 1e3,
        tflop_per_s=request.flops and request.flops / median_us / 1e6,
    )
    vendor = measured.plans[0].program
    if vendor.key in race.times_us:
        speedup, low, high = race.ratio(plan.program.key, vendor.key, DISPLAY_ALPHA)
        row = replace(row, speedup=speedup, speedup_low=_bound(low), speedup_high=_bound(high))
    return _with_baseline_times(row, plan, race)


def _advice(row: BuildReport, build: Build) -> tuple[str, ...]:
    if row.speedup_low and row.speedup_low >= _GAIN_WORTH_ADVICE:
        return build.advice
    if build.pipeline == OPTIMIZED and row.speedup_high and row.speedup_high <= _LOSS_WORTH_ADVICE:
        return ("it is slower than vendor: ship the vendor's build, or search with --gpuperf-tune",)
    return ()


def _with_baseline_times(row: BuildReport, plan: BuildUnderTest, race: Race) -> BuildReport:
    comparison, stored = plan.comparison, plan.stored_timing
    if isinstance(comparison, StoredBinary):
        row = replace(row, baseline_samples_us=thinned(race.times_us[comparison.question.baseline], _REPORTED_SAMPLES))
    elif stored and stored.is_isolated and stored.method == race.method:
        row = replace(row, baseline_samples_us=stored.samples_us[:_REPORTED_SAMPLES])
    if not isinstance(comparison, StoredBinary | StoredRatio):
        return row
    answer = race.answers[comparison.question]
    then = comparison.reference_build.ratio if isinstance(comparison, StoredRatio) else 1.0
    return replace(
        row, ratio=answer.ratio / then, ratio_low=_bound(answer.low / then), ratio_high=_bound(answer.high / then)
    )


def _with_kernel_times(row: BuildReport, plan: BuildUnderTest, measured: Measured) -> BuildReport:
    times_us = measured.launch_times_us.get(plan.program.key)
    if not times_us:
        return row
    total_us = sum(times_us)
    kernels = [replace(kernel, share=us / total_us) for kernel, us in zip(row.kernels, times_us, strict=True)]
    notes: list[str] = []
    stored_us = measured.launch_times_us.get(plan.stand_in.key)
    if row.verdict in SLOWER and stored_us:
        slowed = kernel_changes.slowed(plan.stand_in, stored_us, plan.program, times_us)
        names = {each.kernel for each in slowed}
        kernels = [replace(kernel, is_slower=kernel.name in names) for kernel in kernels]
        notes += [str(each) for each in slowed if each.before_us is not None]  # the others are listed as added
    if shares := kernel_changes.shares_note(plan.program, times_us):
        notes.append(shares)
    return replace(row, kernels=tuple(kernels), notes=(*row.notes, *notes))


def _with_changes(row: BuildReport, plan: BuildUnderTest, arch: str, settings: Settings) -> BuildReport:
    """How it differs from its baseline: at length if it is slower, or if the machine code was asked for."""
    if plan.replay is None or plan.is_broken or isinstance(plan.comparison, NoBaseline | SameBinary):
        return row
    old, new, notes = plan.replay.entry.program, plan.program, []
    if old.captured_from and new.captured_from:  # of their many kernels, only a few are of interest
        notes += kernel_changes.added_and_removed(old, new)
        old, new = kernel_changes.edited_launches(old, new)
        if not (old.launches and new.launches):
            return replace(row, notes=(*row.notes, *notes))
    toolkits = plan.replay.entry.toolkit, plan.build.toolkit
    is_slower, with_diff = row.verdict in SLOWER, settings.sass or bool(settings.html)
    notes += build_changes(old, new, toolkits, arch, in_full=is_slower)
    if (is_slower or with_diff) and not old.lacks_code:
        code = code_change(old, new, settings.cache_dir, with_diff=with_diff)
        if code:
            row = replace(row, sass_diff=code.diff)
            notes.append(code.mix)
    return replace(row, notes=(*row.notes, *notes))
