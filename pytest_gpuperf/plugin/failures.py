"""Folds pytest's own lists of failures: tests that fail for one cause get one entry, and the report gives the cause."""

import copy
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager

import pytest

from pytest_gpuperf.report.families import LEAST_FOLDED, by_hardware, families_of
from pytest_gpuperf.report.notes import causes
from pytest_gpuperf.verdicts import CallReport


def _shared_causes(calls: Sequence[CallReport]) -> Iterator[list[CallReport]]:
    """The failing calls of each, the worst first."""
    for own in by_hardware(calls).values():
        for cause in causes(families_of(own, fold=True)):
            failing = [call for call in cause.calls if call.has_failed]
            if len(failing) >= LEAST_FOLDED:
                yield failing


def _tells_of(report: pytest.TestReport, call: CallReport) -> bool:
    """A test may catch our failure, and then fail for a reason of its own."""
    return report.longreprtext.startswith((f"{call.verdict}: {call.label} on ", *call.notes))


def _folded(
    reports: Sequence[pytest.TestReport], by_node: Mapping[str, Sequence[CallReport]]
) -> list[pytest.TestReport]:
    all_calls = [call for calls in by_node.values() for call in calls]
    sharing = {id(call): failing for failing in _shared_causes(all_calls) for call in failing}
    kept = []
    for report in reports:
        failed = [call for call in by_node.get(report.nodeid, ()) if call.has_failed]
        if not failed or not _tells_of(report, failed[0]) or any(id(call) not in sharing for call in failed):
            kept.append(report)
        elif lead := next((call for call in failed if sharing[id(call)][0] is call), None):
            others = len(sharing[id(lead)]) - 1
            entry = copy.copy(report)
            entry.longrepr = f"{lead.verdict}, as are {others} more. The gpuperf section says why, and -v shows each."
            kept.append(entry)
    return kept


@contextmanager
def folding(terminal: pytest.TerminalReporter, by_node: Mapping[str, Sequence[CallReport]]) -> Iterator[None]:
    """While the summary is written. The count in pytest's last line, and JUnit, still have every failure."""
    reports = terminal.stats["failed"]
    terminal.stats["failed"] = _folded(reports, by_node)
    try:
        yield
    finally:
        terminal.stats["failed"] = reports
