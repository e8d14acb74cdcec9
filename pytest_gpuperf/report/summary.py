"""What is said of a whole run, and of one failing test."""

import shlex
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field

from pytest_gpuperf.report.table import notes
from pytest_gpuperf.toolchain.toolkits import parts_of, pin
from pytest_gpuperf.verdicts import BROKEN, SLOWER, CallReport, TuningReport, Verdict


@dataclass(frozen=True)
class RunReport:
    calls: Sequence[CallReport]
    gating: bool
    arguments: Sequence[str]  # of the command line, without those that choose the mode
    baselines: str
    remarks: Sequence[str] = field(default_factory=list)
    shows_sass: bool = False
    searches: Sequence[TuningReport] = ()
    option_for_baselines: str | None = None  # that would find the baselines, if they seem to be elsewhere

    def searches_on(self, hardware: str) -> list[TuningReport]:
        order = {(call.id, call.name): place for place, call in enumerate(self.calls)}
        own = (search for search in self.searches if search.hardware == hardware)
        return sorted(own, key=lambda search: order.get((search.id, search.name), 0))

    def command(self, *flags: str) -> str:
        return shlex.join(["pytest", *flags, *self.arguments])


def toolkit_warnings(calls: Sequence[CallReport]) -> list[str]:
    pairs = {(build.baseline_toolkit, build.toolkit) for call in calls for build in call.builds}
    changes = {
        (name, then, now)
        for old, new in pairs
        for name, then in parts_of(old).items()
        if (now := parts_of(new).get(name, then)) != then
    }
    return [
        f"The baselines were built with {name} {then}, and this run with {now}, which may emit other machine code."
        + (f" To pin the toolkit: {command}" if (command := pin(name, then)) else "")
        for name, then, now in sorted(changes)
    ]


def _next_step(run: RunReport) -> str:
    builds = [build for call in run.calls for build in call.builds]
    open_ = {build.verdict for build in builds if build.gating and not build.recorded}
    if any(call.verdict in BROKEN for call in run.calls) or any(b.failed and not b.acceptable for b in builds):
        return f"Fix the failures, then: {run.command(*['--gpuperf'] * run.gating)}"
    if not run.gating:
        return f"To gate these kernels on their baselines: {run.command('--gpuperf')}"
    if run.option_for_baselines and not any(build.recorded for build in builds):
        return (
            f"To use the baselines that were found: {run.command('--gpuperf')} {shlex.quote(run.option_for_baselines)}"
        )
    if any(build.withheld for build in builds):
        return f"The card was disturbed, so not all was recorded. On a quiet one: {run.command('--gpuperf-update')}"
    if any(search.recipe for search in run.searches) and not open_ & SLOWER and not any(b.recorded for b in builds):
        return f"To keep the recipes' speed under the gate: {run.command('--gpuperf-update')}"
    if open_ & SLOWER:
        return f"To accept a slowdown: {run.command('--gpuperf-update')}"
    if Verdict.INCONCLUSIVE in open_:
        return f"To sample for longer: {run.command('--gpuperf', '--gpuperf-budget=30')}"
    if Verdict.UNTIMED in open_:
        return f"Time the change on a GPU; to accept its code here: {run.command('--gpuperf-update')}"
    if open_ & {Verdict.NEW, Verdict.IMPROVED}:
        return f"To record the new and the improved: {run.command('--gpuperf-update=new')}"
    if recorded := sum(build.recorded for build in builds):
        return f"Recorded {recorded} build{'s' * (recorded != 1)}. Next: {shlex.join(['git', 'add', run.baselines])}"
    return f"Nothing to record. After an edit: {run.command('--gpuperf')}"


def last_line(run: RunReport) -> str:
    counts = Counter(call.verdict for call in run.calls)
    counted = ", ".join(f"{counts[verdict]} {verdict}" for verdict in reversed(Verdict) if counts[verdict])
    return f"gpuperf: {counted}. {_next_step(run)}" if counts else "gpuperf: no kernel was judged."


def failure_message(call: CallReport, rerun: Sequence[str]) -> str:
    """`rerun` are the arguments that run this test again."""
    lines = [f"{call.verdict}: {call.label} on {call.hardware}", *notes(call, failed_only=True)]
    if call.verdict not in BROKEN | SLOWER:
        lines.append("--gpuperf-strict makes this warning a failure.")
    if any(b.verdict == Verdict.REGRESSED and b.failed and b.code_hash and not b.sass_diff for b in call.builds):
        lines.append(
            f"To see how the machine code changed: {shlex.join(['pytest', '--gpuperf', '--gpuperf-sass', *rerun])}"
        )
    if all(build.acceptable for build in call.builds if build.failed):
        lines.append(f"To make this the baseline: {shlex.join(['pytest', '--gpuperf-update', *rerun])}")
    return "\n".join(lines)
