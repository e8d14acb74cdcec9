"""Tells the user how a long search is going, past pytest's capturing."""

import shutil
import time
from typing import TextIO

from pytest_gpuperf.files import printable

# A terminal's line is redrawn; a log gets a new one.
_REDRAW_S, _LOG_EVERY_S = 0.2, 10.0


class Progress:
    def __init__(self, stream: TextIO | None, *, is_alone: bool) -> None:
        self._stream, self._redraws = stream, bool(stream and stream.isatty()) and is_alone
        self._due, self._has_shown = 0.0, False

    def show(self, text: str) -> None:
        if time.monotonic() < self._due:
            return
        self._due = time.monotonic() + (_REDRAW_S if self._redraws else _LOG_EVERY_S)
        line, start = printable(f"gpuperf: tuning {text}"), "" if self._has_shown else "\n"
        if self._redraws:
            line = f"\r\x1b[K{line[1 - shutil.get_terminal_size().columns :]}"
        print(start + line, end="" if self._redraws else "\n", file=self._stream, flush=True)
        self._has_shown = True

    def end(self) -> None:
        if self._has_shown and self._redraws:
            print(file=self._stream, flush=True)
        self._due, self._has_shown = 0.0, False
