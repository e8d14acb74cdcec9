"""The notes under the table of builds. A cause that several tests share is given once."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field

from pytest_gpuperf.report.families import LEAST_FOLDED, Family, Urgency, case_of, urgency, worst_first
from pytest_gpuperf.report.table import verdict_cell
from pytest_gpuperf.verdicts import BuildReport, CallReport, distance_text

_NUMBER = re.compile(r"[-+]?\d[\d.,]*(e[-+]?\d+)?")
# The topics that describe any change of code. Which of them come up varies with the shape, and not with the cause.
_DETAILS = {
    *("time", "mean time", "median time", "its time", "slower", "added", "removed", "launches"),
    *("registers", "spills", "local memory", "shared memory", "occupancy", "toolkit", "instructions"),
    "arguments with other values",
}


def _build_notes(build: BuildReport) -> tuple[str, ...]:
    notes = list(build.notes)
    if build.unchecked:
        notes.append(f"numerics were not checked: {build.unchecked}")
    if build.fallback:
        notes.append(f"fell back to the vendor's code: {build.fallback}")
    if build.recipe and build.recipe.outdated:
        notes.append(build.recipe.outdated)
    if build.repeatable is False:
        notes.append("not bitwise repeatable: its results differ from run to run, within the tolerance")
    elif build.ulps_from_vendor:
        distance = distance_text(build.rtol_from_vendor)
        notes.append(f"within the tolerance, but not bit-identical to vendor: it differs {distance}")
    return (*notes, *build.advice)


def _own_notes(build: BuildReport, shown: Sequence[BuildReport]) -> tuple[str, ...]:
    """One that fell back does not repeat what is said of the vendor's build, whose code it has."""
    if not build.fallback:
        return _build_notes(build)
    originals = [other for other in shown if not other.fallback and other.code_hash == build.code_hash]
    said = {note for other in originals for note in _build_notes(other)}
    return tuple(note for note in _build_notes(build) if note not in said)


def notes(report: CallReport, *, failed_only: bool = False) -> list[str]:
    """Builds of which the same is said are listed together."""
    groups: dict[tuple[str, tuple[str, ...]], list[str]] = {}
    shown = [build for build in report.builds if build.failed or (not failed_only and _build_notes(build))]
    for build in shown:
        groups.setdefault((verdict_cell(build), _own_notes(build, shown)), []).append(build.name)
    lines = [line for note in report.notes for line in note.splitlines()]
    for (verdict, said), names in groups.items():
        if said or failed_only:
            lines.append(f"{', '.join(names)}: {verdict}")
            lines += [f"  {line}" for note in said for line in note.splitlines()]
    return lines


def what_failed(call: CallReport) -> list[str]:
    return [f"{call.verdict}: {call.label} on {call.hardware}", *notes(call, failed_only=True)]


@dataclass
class Cause:
    notes: Sequence[str]  # those of its worst call
    headings: list[str] = field(default_factory=list)
    calls: list[CallReport] = field(default_factory=list)  # the worst first

    def lines(self, *, fold: bool) -> list[str]:
        headings = self.headings
        if fold and len(headings) > LEAST_FOLDED:
            headings = [*headings[: LEAST_FOLDED - 1], f"and {len(headings) - LEAST_FOLDED + 1} more tests"]
        return [*headings, *(f"  {line}" for line in self.notes)]


def causes(families: Sequence[Family]) -> list[Cause]:
    by_notes: dict[tuple[str, ...], Cause] = {}
    for family in families:
        for calls in _alike_cases(family):
            said = _notes_in(family, calls[0])
            if said:
                cause = by_notes.setdefault(tuple(said), Cause(said))
                cause.headings.append(_heading(family, calls, said))
                cause.calls += calls
    return list(by_notes.values())


def _notes_in(family: Family, call: CallReport) -> list[str]:
    return notes(call, failed_only=family.is_folded and call.has_failed)


def _alike_cases(family: Family) -> Iterator[list[CallReport]]:
    """If some cases fail, nothing is said of the others."""
    groups: dict[object, list[CallReport]] = {}
    for call in worst_first(family.calls):
        if call.has_failed or family.urgency is not Urgency.FAILED:
            groups.setdefault((urgency(call), call.verdict, _topics(call)), []).append(call)
    yield from groups.values()


def _topics(call: CallReport) -> frozenset[str]:
    """What its notes are about, without their figures."""
    said = [*call.notes, *(note for build in call.builds if build.gating for note in _build_notes(build))]
    lines = [line for note in said for line in note.splitlines()]
    if call.builds:  # else it has only an error's message, all of which tells one cause from another
        lines = [line if "error" in line else line.partition(": ")[0] for line in lines]
    return frozenset(_NUMBER.sub("", line) for line in lines) - _DETAILS


def _heading(family: Family, calls: Sequence[CallReport], first_notes: list[str]) -> str:
    if len(calls) == 1:
        return calls[0].label
    heading = f"{family.function}, {len(calls)} of {len(family.calls)} cases"
    if all(_notes_in(family, call) == first_notes for call in calls[1:]):
        return heading
    return f"{heading}; the worst is {case_of(calls[0])}"


def diff_blocks(families: Sequence[Family]) -> list[list[str]]:
    """Cases that share their code have the same diff."""
    first_with: dict[tuple[str, tuple[str, ...]], list[str]] = {}
    for family in families:
        for call in worst_first(family.calls):
            for build in call.builds:
                if build.sass_diff:
                    block = [f"--- {call.label}, {build.name}: the baseline", "+++ today", *build.sass_diff]
                    first_with.setdefault((f"{family.label} {build.name}", build.sass_diff), block)
    return list(first_with.values())
