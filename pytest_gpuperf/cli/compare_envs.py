"""`gpuperf compare-envs`."""

import argparse
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from pytest_gpuperf.cli.output import complain, say, say_table
from pytest_gpuperf.errors import InputError
from pytest_gpuperf.report.families import by_hardware, families_of, geometric_mean
from pytest_gpuperf.report.notes import causes
from pytest_gpuperf.report.summary import counted, kernels_of
from pytest_gpuperf.report.table import change_cell, duration
from pytest_gpuperf.revisions.child import (
    ChildResult,
    JudgeTask,
    RecordTask,
    gating_pipelines_only,
    same_device_as,
    telling_line,
)
from pytest_gpuperf.revisions.environments import Environment
from pytest_gpuperf.revisions.recording import copy_recipes
from pytest_gpuperf.revisions.scratch import Scratch, scratch_space
from pytest_gpuperf.settings import Settings
from pytest_gpuperf.verdicts import BROKEN, BuildReport, CallReport, Verdict

_FIGURES = ("median", "change", "registers", "spill bytes")
_MOST_PACKAGES_NAMED = 12


@dataclass(frozen=True)
class Change:
    call: CallReport
    old: BuildReport
    new: BuildReport

    def rank(self) -> tuple[bool, float, int, int]:
        """What is broken, then by time. What was not timed goes by what tends to cost time."""
        spills = (self.new.spill_bytes or 0) - (self.old.spill_bytes or 0)
        registers = (self.new.registers or 0) - (self.old.registers or 0)
        return self.new.verdict in BROKEN, self.new.ratio or 1, spills, registers

    def row(self) -> list[str]:
        old, new = self.old, self.new
        label = self.call.label if new.name == "vendor" else f"{self.call.label}, {new.name}"
        resources = [
            _before_and_after(old.registers, new.registers),
            _before_and_after(old.spill_bytes, new.spill_bytes),
        ]
        return [label, kernels_of(new), duration(new.median_us), change_cell(new), *resources, new.verdict]


def _before_and_after(old: int | None, new: int | None) -> str:
    if new is None:
        return ""
    return str(new) if old in (new, None) else f"{old} -> {new}"


def ranked(old_calls: Sequence[CallReport], new_calls: Sequence[CallReport]) -> list[Change]:
    """The gating builds that changed, the worst first."""
    before = {(call.label, call.hardware, build.name): build for call in old_calls for build in call.builds}
    changes: list[Change] = []
    for call in new_calls:
        by_code: dict[object, Change] = {}  # a pipeline that fell back has the vendor's
        for build in call.builds:
            old = before.get((call.label, call.hardware, build.name))
            if old and build.gating and build.verdict != Verdict.UNCHANGED:
                by_code.setdefault(build.fingerprint or build.name, Change(call, old, build))
        changes += by_code.values()
    return sorted(changes, key=Change.rank, reverse=True)


def _run_in(
    environment: Environment,
    work: RecordTask | JudgeTask,
    arguments: Sequence[str],
    settings: Settings,
    scratch: Scratch,
) -> ChildResult:
    complain(f"running the tests in {environment.name}")
    try:
        return environment.child(scratch).run(work, arguments, settings)
    except InputError as error:
        raise InputError(f"in {environment.name}, {error}") from None


def _say_packages(old: Environment, new: Environment) -> None:
    changes = new.changes_from(old)
    if len(changes) > _MOST_PACKAGES_NAMED:
        changes[_MOST_PACKAGES_NAMED:] = [f"and {len(changes) - _MOST_PACKAGES_NAMED} more"]
    say(f"From {old.name} to {new.name}: {', '.join(changes) or 'no package has another version'}", "")


def _say_changes(before: ChildResult, after: ChildResult) -> None:
    for hardware, calls in by_hardware(after.calls).items():
        if changes := ranked(before.calls, calls):
            say(f"hardware: {hardware}")
            say_table(["test", "kernel", *_FIGURES, "verdict"], [change.row() for change in changes], _FIGURES)
            say("")
        for cause in causes(families_of([call for call in calls if call.has_failed], fold=True)):
            say(*cause.lines(fold=True), "")


def _say_left_out(reasons: Mapping[str, str], what: str) -> None:
    for test, reason in reasons.items():
        say(f"{test} {what}: {telling_line(reason)}")


def _totals(calls: Sequence[CallReport]) -> str:
    ratios = [build.ratio for call in calls for build in call.builds if build.gating]
    if mean := geometric_mean(ratios):
        return f"{counted(calls)}. The changed kernels' time: {mean - 1:+.1%} in the geometric mean."
    if any(call.verdict == Verdict.UNTIMED for call in calls):
        return f"{counted(calls)}. With no GPU, they are ranked by spills, then registers."
    return f"{counted(calls) or 'No kernel was judged'}."


def run(arguments: argparse.Namespace, settings: Settings) -> int:
    with scratch_space() as scratch:
        old, new = Environment.at(arguments.old, scratch), Environment.at(arguments.new, scratch)
        if old.prefix == new.prefix:
            raise InputError(f"{old.name} and {new.name} are the same environment, {old.prefix}")
        folder, for_pytest = scratch.folder / "old", [*arguments.rest, *gating_pipelines_only(settings)]
        copy_recipes(settings.baselines, folder)
        before = _run_in(old, RecordTask(str(folder)), for_pytest, settings, scratch)
        if not any(call.is_recorded for call in before.calls):
            reason = next(iter((before.failed | before.skipped).values()), "  the arguments select no kernel to gate")
            raise InputError(f"nothing could be recorded in {old.name}:\n{reason}")
        after = _run_in(
            new, JudgeTask(str(folder), old.name), [*for_pytest, *same_device_as(before)], settings, scratch
        )
    if others := by_hardware(after.calls).keys() - by_hardware(before.calls).keys():
        raise InputError(f"only {new.name} ran on {min(others)}: see what gpuperf doctor says in {old.name}")

    _say_packages(old, new)
    _say_changes(before, after)
    explained = {call.id for call in after.calls if call.has_failed}
    _say_left_out(before.failed, f"fails in {old.name}")
    _say_left_out({test: why for test, why in after.failed.items() if test not in explained}, f"fails in {new.name}")
    newly_skipped = {test: why for test, why in after.skipped.items() if test not in before.skipped}
    _say_left_out(newly_skipped, f"is skipped in {new.name}")
    say(_totals(after.calls))
    return int(bool(after.failed.keys() - before.failed.keys()) or not after.calls)
