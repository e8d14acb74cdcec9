"""A run's report as terminal lines, JSON and Markdown."""

import json
import re
from collections.abc import Iterator
from dataclasses import asdict

from tabulate import tabulate

from pytest_gpuperf.report.summary import RunReport, last_line, toolkit_warnings
from pytest_gpuperf.report.table import Table, by_hardware, diff_blocks, note_blocks, table
from pytest_gpuperf.report.tuning import tuning_blocks, tuning_table
from pytest_gpuperf.verdicts import CallReport

JSON_FORMAT = 1


def _sections(run: RunReport, calls: list[CallReport]) -> Iterator[tuple[Table, list[list[str]]]]:
    """Of one hardware: each table, with the blocks of text under it."""
    if searches := run.searches_on(calls[0].hardware):
        yield tuning_table(searches), tuning_blocks(searches)
    yield table(calls), note_blocks(calls) + (diff_blocks(calls) if run.shows_sass else [])


def as_terminal(run: RunReport) -> list[str]:
    lines = []
    for hardware, calls in by_hardware(run.calls).items():
        lines.append(f"hardware: {hardware}")
        for (headers, rows, alignments), blocks in _sections(run, calls):
            lines += [tabulate(rows, headers, colalign=alignments, disable_numparse=True), ""]
            lines += [line for block in blocks for line in (*block, "")]
    return [*lines, *run.remarks, *toolkit_warnings(run.calls), last_line(run)]


def as_json(run: RunReport) -> str:
    document = {
        "format": JSON_FORMAT,
        "tests": [asdict(call) for call in run.calls],
        "tuning": list(map(asdict, run.searches)),
        "remarks": list(run.remarks),
    }
    return json.dumps(document, indent=1, allow_nan=False) + "\n"


def _escaped(text: str) -> str:
    """Text that shows as itself, in a table too. An underscore inside a word is not markup."""
    text = re.sub(r"[\\`*\[\]|~$#!]|(?<![^\W_])_|_(?![^\W_])", r"\\\g<0>", " ".join(text.splitlines()))
    return text.replace("&", "&amp;").replace("<", "&lt;").replace(">", "&gt;")


def _fenced(lines: list[str]) -> str:
    text = "\n".join(lines)
    fence = "`" * max([3, *(len(run) + 1 for run in re.findall("`+", text))])
    return f"{fence}text\n{text}\n{fence}"


def as_markdown(run: RunReport) -> str:
    blocks = ["# gpuperf"]
    for hardware, calls in by_hardware(run.calls).items():
        blocks.append(f"## {_escaped(hardware)}")
        for (headers, rows, alignments), said in _sections(run, calls):
            cells = [list(map(_escaped, row)) for row in rows]
            blocks += [
                tabulate(cells, headers, "pipe", colalign=alignments, disable_numparse=True),
                *map(_fenced, said),
            ]
    blocks.append(_fenced([*run.remarks, *toolkit_warnings(run.calls), last_line(run)]))
    return "\n\n".join(blocks) + "\n"
