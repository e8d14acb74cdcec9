"""What is said of a whole run."""

import shlex
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field

from pytest_gpuperf.report.families import Family, Urgency, families_of, slowdown, urgency, worst_first
from pytest_gpuperf.report.table import change_cell, folded_change
from pytest_gpuperf.toolchain.toolkits import parts_of, pin
from pytest_gpuperf.verdicts import SLOWER, BuildReport, CallReport, TuningReport, Verdict, worst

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


def kernels_of(build: BuildReport) -> str:
    """The names of those that are known to be slower, or else of all. The longest-running comes first."""
    slower = [kernel for kernel in build.kernels if kernel.is_slower]
    kernels = sorted(slower or build.kernels, key=lambda kernel: -(kernel.share or 0))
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


def totals(run: RunReport) -> str:
    return f"{counted(run.calls)} against {run.base}" if run.base else counted(run.calls)


def headline(run: RunReport) -> list[str]:
    """The sentences that a report file starts with."""
    sentences = [f"{totals(run)}." if run.calls else "No kernel was judged."]
    if others := run.other_failures:
        sentences.append(f"{len(others)} failed for a reason that pytest's log gives, such as {others[0]}.")
    call = next(iter(worst_first(run.calls)), None)
    if call and urgency(call) in (Urgency.FAILED, Urgency.ACCEPTED):
        ratio = slowdown(call)
        change = f", {ratio - 1:+.1%}" if ratio and call.verdict in SLOWER else ""
        sentences.append(f"The worst is {call.label}: {call.verdict}{change}.")
    return sentences
