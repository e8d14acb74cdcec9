"""A run's report as terminal lines and as JSON."""

import json
from collections.abc import Iterator, Sequence
from dataclasses import asdict

from tabulate import tabulate

from pytest_gpuperf.report.families import by_hardware, families_of
from pytest_gpuperf.report.next_step import closing_lines
from pytest_gpuperf.report.notes import causes, diff_blocks
from pytest_gpuperf.report.summary import RunReport, accepted_lines
from pytest_gpuperf.report.table import FOLDED_LEGEND, Table, table
from pytest_gpuperf.report.tuning import tuning_blocks, tuning_table
from pytest_gpuperf.verdicts import CallReport

JSON_FORMAT = 1


def _tabulated(shown: Table) -> str:
    return tabulate(shown.rows, shown.headers, colalign=shown.alignments, disable_numparse=True)


def _paragraphs(run: RunReport, calls: Sequence[CallReport]) -> Iterator[list[str]]:
    """Of one hardware."""
    families = families_of(calls, fold=run.folds)
    legend = [f"{FOLDED_LEGEND} -v lists each case."] if any(family.is_folded for family in families) else []
    yield [f"hardware: {calls[0].hardware}", _tabulated(table(families)), *legend]
    yield from (cause.lines(fold=run.folds) for cause in causes(families))
    if run.shows_sass:
        yield from diff_blocks(families)
    if searches := run.searches_on(calls[0].hardware):
        yield [_tabulated(tuning_table(searches))]
        yield from tuning_blocks(searches)


def as_terminal(run: RunReport) -> list[str]:
    lines = []
    if accepted := accepted_lines(run):
        lines += ["Accepted:", *(f"  {line}" for line in accepted), ""]
    for calls in by_hardware(run.calls).values():
        for paragraph in _paragraphs(run, calls):
            lines += [*paragraph, ""]
    return [*lines, *closing_lines(run)]


def as_json(run: RunReport) -> str:
    document = {
        "format": JSON_FORMAT,
        "tests": [asdict(call) for call in run.calls],
        "tuning": list(map(asdict, run.searches)),
        "remarks": list(run.remarks),
    }
    return json.dumps(document, indent=1, allow_nan=False) + "\n"
