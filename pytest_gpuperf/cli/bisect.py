"""`gpuperf bisect`."""

import argparse
import math
import time

from pytest_gpuperf.cli.output import complain, say
from pytest_gpuperf.errors import InputError, LeakError
from pytest_gpuperf.report.families import families_of, slowdown, worst_first
from pytest_gpuperf.report.notes import causes
from pytest_gpuperf.report.summary import counted, kernels_of
from pytest_gpuperf.revisions.aside import set_up_advice
from pytest_gpuperf.revisions.bisection import Bisection
from pytest_gpuperf.revisions.child import gating_pipelines_only
from pytest_gpuperf.revisions.git import Commit, Repository
from pytest_gpuperf.revisions.scratch import scratch_space
from pytest_gpuperf.revisions.steps import CommitOutcome, Stepper
from pytest_gpuperf.settings import Settings
from pytest_gpuperf.verdicts import SLOWER, Verdict


def _outcome(step: CommitOutcome) -> str:
    if step.why_skipped:
        return f"skipped, as {step.why_skipped}"
    call = worst_first(step.calls)[0]
    ratio = slowdown(call)
    detail = f"{ratio - 1:+.1%}" if ratio else call.verdict
    return f"{'bad' if step.slower else 'good'} ({detail})"


def _try(stepper: Stepper, commit: Commit) -> CommitOutcome:
    complain(f"trying {commit}")
    started = time.monotonic()
    step = stepper.judge(commit.name)
    complain(f"  {_outcome(step)}, in {time.monotonic() - started:.1f} s")
    return step


def _record_good(stepper: Stepper, good: str) -> None:
    complain(f"building {good}")
    advice = f"\n{set_up_advice(stepper.settings)}"
    try:
        result = stepper.record(stepper.repository.commit(good))
    except (InputError, LeakError) as error:
        raise InputError(f"cannot build {good}: {error}{advice}") from None
    problems = [f"{test} fails at {good}:\n{reason}" for test, reason in result.failed.items()]
    if not any(call.is_recorded for call in result.calls):
        raise InputError(problems[0] + advice if problems else f"at {good}, the arguments select no kernel to gate")
    if problems:
        complain(f"left out {len(problems)} of its tests. {problems[0]}")


def _search(stepper: Stepper, bisection: Bisection, at_bad: CommitOutcome) -> CommitOutcome:
    """Returns the step of the earliest commit that is known to be bad."""
    earliest = at_bad
    while commit := bisection.next_to_try():
        suspects = len(bisection.suspects)
        complain(f"{suspects} commits left, about {math.ceil(math.log2(suspects))} steps")
        step = _try(stepper, commit)
        if step.why_skipped:
            bisection.skip(commit)
        elif step.slower:
            bisection.mark_bad(commit)
            earliest = step
        else:
            bisection.mark_good(commit)
    return earliest


def _explain(step: CommitOutcome, at_bad: CommitOutcome, arguments: argparse.Namespace) -> None:
    for cause in causes(families_of(step.slower, fold=True)):
        slower = next(build for build in cause.calls[0].builds if build.gating and build.verdict in SLOWER)
        say("", f"kernel {kernels_of(slower)}, against {arguments.good}:", *cause.lines(fold=True))
    explained = {call.former_label for call in step.slower}
    if later := worst_first(call for call in at_bad.slower if call.former_label not in explained):
        say("", f"{len(later)} more got slower only after it, such as {later[0].label}.")
        say(f"To find where, bisect from it to {arguments.bad}.")
    say("")


def run(arguments: argparse.Namespace, settings: Settings) -> int:
    good, bad = arguments.good, arguments.bad
    repository = Repository(settings.root)
    bisection = Bisection(repository.commits_between(good, bad))
    with scratch_space() as scratch:
        for_pytest = [*arguments.rest, *gating_pipelines_only(settings)]
        stepper = Stepper(repository, settings, for_pytest, scratch.folder / "good", good)
        _record_good(stepper, good)
        at_bad = _try(stepper, bisection.earliest_bad)
        if at_bad.why_skipped:
            raise InputError(f"cannot judge {bad}, as {at_bad.why_skipped}")
        if not at_bad.slower:
            say(f"{bad} is not slower than {good}: {counted(at_bad.calls)}.")
            if any(call.verdict == Verdict.UNTIMED for call in at_bad.calls):
                say("With no GPU, only grown spills or local memory count as slower.")
            return 1
        stepper.wanted = at_bad.slower
        earliest = _search(stepper, bisection, at_bad)

    _explain(earliest, at_bad, arguments)
    suspects = bisection.suspects
    if len(suspects) > 1:
        say("As commits were skipped, the first bad commit is one of:", *(f"  {commit}" for commit in suspects))
        return 1
    say(f"The first bad commit is {suspects[0].name} {suspects[0].subject}")
    return 0
