"""What the commands print: results on standard output, and progress on standard error."""

import sys
import time
from collections.abc import Collection, Iterator, Sequence
from typing import TypeVar

from tabulate import tabulate

from pytest_gpuperf.files import printable
from pytest_gpuperf.report.table import Table

T = TypeVar("T")

# Work that ends sooner needs no progress. A log gets a line this often; a terminal's line is redrawn.
_QUIET_S, _LOG_EVERY_S = 0.5, 5.0


def say(*lines: str) -> None:
    print(*map(printable, lines), sep="\n", flush=True)


def complain(line: str) -> None:
    print(printable(line), file=sys.stderr, flush=True)


def say_table(headers: Sequence[str], rows: Sequence[Sequence[str]], right: Collection[str] = ()) -> None:
    table = Table.of(headers, rows, right)
    cells = [list(map(printable, row)) for row in table.rows]
    say(tabulate(cells, table.headers, colalign=table.alignments, disable_numparse=True))


def with_progress(items: Sequence[T], what: str) -> Iterator[T]:
    due, redraws, shown = time.monotonic() + _QUIET_S, sys.stderr.isatty(), False
    try:
        for done, item in enumerate(items):
            if time.monotonic() >= due:
                print(f"{what}: {done} of {len(items)}", end="\r" if redraws else "\n", file=sys.stderr, flush=True)
                due, shown = time.monotonic() + (0 if redraws else _LOG_EVERY_S), True
            yield item
    finally:
        if shown and redraws:
            print("\x1b[K", end="", file=sys.stderr, flush=True)
