"""What is said of a whole run, and of one failing test."""

import shlex
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field

from pytest_gpuperf.report.families import Family, Urgency, families_of, slowdown, split_id, urgency, worst_first
from pytest_gpuperf.report.notes import notes
from pytest_gpuperf.report.table import change_cell, folded_change
from pytest_gpuperf.toolchain.toolkits import parts_of, pin
from pytest_gpuperf.verdicts import BROKEN, SLOWER, BuildReport, CallReport, TuningReport, Verdict, worst

_MOST_KERNELS_NAMED = 3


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
    folds: bool = True  # the cases of a test into one row
    base: str | None = None  # the revision that the run was judged against
    other_failures: Sequence[str] = ()  # the files and tests that failed, but not for a verdict
    usage_error: str | None = None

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


def _accepted_line(family: Family) -> str:
    said = []
    for name, cases in family.builds().items():
        accepted = [(case, build) for case, build in cases if build.gating and build.is_accepted]
        if not accepted:
            continue
        verdict = worst(build.verdict for _, build in accepted)
        if family.is_folded:
            words = [f"{len(accepted)} {verdict}", folded_change(accepted)]
        else:
            words = [verdict, change_cell(accepted[0][1])]
        said.append(f"{name} {', '.join(filter(None, words))}")
    return f"{family.label} on {family.worst.hardware}: {'; '.join(said)}"


def accepted_lines(run: RunReport) -> list[str]:
    """What would have failed, had it not been let through."""
    accepted = [call for call in run.calls if call.is_accepted]
    return list(map(_accepted_line, families_of(accepted, fold=run.folds)))


def _accept_option(test: str) -> str:
    return f"--gpuperf-accept={split_id(test)[0]}"


def _next_step_on_a_branch(run: RunReport) -> str:
    failed = worst_first(call for call in run.calls if call.has_failed)
    if failed:
        return f"To let the worst through: {run.command('--gpuperf', _accept_option(failed[0].id))}"
    verdicts = {call.verdict for call in run.calls}
    if Verdict.INCONCLUSIVE in verdicts:
        return f"To sample for longer: {run.command('--gpuperf', '--gpuperf-budget=30')}"
    if Verdict.UNTIMED in verdicts:
        return "Time the change on a GPU."
    return "Other tests failed." if run.other_failures else "Nothing fails."


def _next_step(run: RunReport) -> str:
    builds = [build for call in run.calls for build in call.builds]
    open_ = {build.verdict for build in builds if build.gating and not (build.recorded or build.accepted)}
    if any(call.verdict in BROKEN for call in run.calls) or any(b.failed and not b.acceptable for b in builds):
        return f"Fix the failures, then: {run.command(*['--gpuperf'] * run.gating)}"
    if run.base:
        return _next_step_on_a_branch(run)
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


def kernels_of(build: BuildReport) -> str:
    """Their names, the longest-running first if that is known."""
    kernels = sorted(build.kernels, key=lambda kernel: -(kernel.share or 0))
    names = list(dict.fromkeys(kernel.name for kernel in kernels))
    if len(names) > _MOST_KERNELS_NAMED:
        return f"{', '.join(names[:_MOST_KERNELS_NAMED])} and {len(names) - _MOST_KERNELS_NAMED} more"
    return ", ".join(names) or "unknown"


def counted(calls: Sequence[CallReport]) -> str:
    counts = Counter(call.verdict for call in calls)
    accepted = Counter(call.verdict for call in calls if urgency(call) is Urgency.ACCEPTED)
    said = []
    for verdict in filter(counts.get, reversed(Verdict)):
        suffix = f" ({accepted[verdict]} accepted)" if accepted[verdict] else ""
        said.append(f"{counts[verdict]} {verdict}{suffix}")
    return ", ".join(said)


def _totals(run: RunReport) -> str:
    return f"{counted(run.calls)} against {run.base}" if run.base else counted(run.calls)


def headline(run: RunReport) -> list[str]:
    """The sentences that a report file starts with."""
    sentences = [f"{_totals(run)}." if run.calls else "No kernel was judged."]
    if others := run.other_failures:
        sentences.append(f"{len(others)} failed for a reason that pytest's log gives, such as {others[0]}.")
    call = next(iter(worst_first(run.calls)), None)
    if call and urgency(call) in (Urgency.FAILED, Urgency.ACCEPTED):
        ratio = slowdown(call)
        change = f", {ratio - 1:+.1%}" if ratio and call.verdict in SLOWER else ""
        sentences.append(f"The worst is {call.label}: {call.verdict}{change}.")
    return sentences


def closing_lines(run: RunReport) -> list[str]:
    """The last counts the verdicts, and names the next command."""
    last = f"gpuperf: {_totals(run)}. {_next_step(run)}" if run.calls else "gpuperf: no kernel was judged."
    return [*run.remarks, *toolkit_warnings(run.calls), last]


def what_failed(call: CallReport) -> list[str]:
    return [f"{call.verdict}: {call.label} on {call.hardware}", *notes(call, failed_only=True)]


def failure_message(call: CallReport, rerun: Sequence[str]) -> str:
    """With what to do about it. `rerun` are the arguments that run this test again."""
    lines = what_failed(call)
    if call.verdict not in BROKEN | SLOWER:
        lines.append("--gpuperf-strict makes this warning a failure.")
    if any(b.verdict == Verdict.REGRESSED and b.failed and b.code_hash and not b.sass_diff for b in call.builds):
        lines.append(
            f"To see how the machine code changed: {shlex.join(['pytest', '--gpuperf', '--gpuperf-sass', *rerun])}"
        )
    is_acceptable = all(build.acceptable for build in call.builds if build.failed)
    if is_acceptable and call.base:
        lines.append(f"To accept it against {call.base}, add {shlex.quote(_accept_option(call.id))}")
    elif is_acceptable:
        lines.append(f"To make this the baseline: {shlex.join(['pytest', '--gpuperf-update', *rerun])}")
    return "\n".join(lines)
