"""What a user is told to do next: after a failing test, and in a run's closing lines."""

import shlex
from collections.abc import Sequence

from pytest_gpuperf.report.families import worst_first
from pytest_gpuperf.report.notes import what_failed
from pytest_gpuperf.report.summary import RunReport, toolkit_warnings, totals
from pytest_gpuperf.verdicts import BROKEN, SLOWER, CallReport, Verdict, split_id


def _accept_option(test: str) -> str:
    return f"--gpuperf-accept={split_id(test)[0]}"


def _next_step_on_a_branch(run: RunReport) -> str:
    failed = worst_first(call for call in run.calls if call.has_failed)
    if failed:
        return f"To let the worst through: {run.command('--gpuperf', _accept_option(failed[0].id))}"
    verdicts = {call.verdict for call in run.calls}
    raced = [build for call in run.calls for build in call.builds if build.gating and build.ratio]
    if any(build.verdict == Verdict.INCONCLUSIVE for build in raced):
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


def closing_lines(run: RunReport) -> list[str]:
    """The last counts the verdicts, and names the next command."""
    last = f"gpuperf: {totals(run)}. {_next_step(run)}" if run.calls else "gpuperf: no kernel was judged."
    return [*run.remarks, *toolkit_warnings(run.calls), last]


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
