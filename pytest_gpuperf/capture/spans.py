"""Ranges of a GPU's addresses."""

from bisect import bisect_right, insort
from collections.abc import Iterable
from typing import NamedTuple


class Span(NamedTuple):
    start: int
    size_bytes: int

    @property
    def end(self) -> int:
        return self.start + self.size_bytes


class Spans:
    """Spans that do not overlap. Of two that do, the one that came first stays."""

    def __init__(self, spans: Iterable[Span] = ()) -> None:
        self._sorted: list[Span] = []
        for span in spans:
            self.add(span)

    def add(self, span: Span) -> None:
        last = self._last_from(span.end - 1)
        if span.size_bytes and not (last and last.end > span.start):
            insort(self._sorted, span)

    def remove(self, span: Span) -> None:
        self._sorted.remove(span)

    def at(self, address: int) -> Span | None:
        span = self._last_from(address)
        return span if span and address < span.end else None

    def _last_from(self, address: int) -> Span | None:
        """The last that starts at the address or before it."""
        index = bisect_right(self._sorted, address, key=lambda span: span.start)
        return self._sorted[index - 1] if index else None
