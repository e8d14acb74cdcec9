"""Markdown in which text can only ever be text, and which fits a comment on GitHub however much there is to say."""

import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field

from pytest_gpuperf.files import printable
from pytest_gpuperf.report.table import Table

# A comment takes 65,536 characters, and a job summary 1 MiB. This leaves room for what a workflow adds.
MOST_BYTES = 58_000
_LONGEST_TEXT, _LONGEST_LINE, _LONGEST_BLOCK = 400, 1_000, 8_000  # in characters
_WORD_JOINER = "\N{WORD JOINER}"


def _clipped(text: str, most: int) -> str:
    """The end of a test's id has its parameters."""
    return text if len(text) <= most else f"{text[: most // 2]}…{text[-most // 2 :]}"


def escaped(text: str) -> str:
    """Text that shows as itself, in a table too. An underscore inside a word is not markup."""
    line = printable(_clipped(" ".join(text.splitlines()), _LONGEST_TEXT))
    line = re.sub(r"[\\`*\[\]|~$#!]|(?<![^\W_])_|_(?![^\W_])", r"\\\g<0>", line)
    line = re.sub(r"(?<!\w)@|:(?=[\w+-]+:)(?<!::)", rf"\g<0>{_WORD_JOINER}", line)  # no escape stops a mention or emoji
    return line.replace("&", "&amp;").replace("<", "&lt;").replace(">", "&gt;")


def fenced(lines: Iterable[str]) -> str:
    text = "\n".join(_clipped(printable(line), _LONGEST_LINE) for line in lines)
    if len(text) > _LONGEST_BLOCK:
        text = f"{text[:_LONGEST_BLOCK]}…"
    fence = "`" * max([3, *(len(run) + 1 for run in re.findall("`+", text))])
    return f"{fence}text\n{text}\n{fence}"


@dataclass
class Part:
    """Its items are cut from the end if there is no room for all."""

    head: str = ""
    items: Sequence[str] = ()
    noun: str = "notes"  # for those that were left out
    separator: str = "\n\n"
    is_urgent: bool = True  # the others get only the room that these leave
    kept: list[str] = field(default_factory=list)
    used_bytes: int = 0

    def left_out(self) -> str:
        count = len(self.items) - len(self.kept)
        return f"\n\n{count:,} more {self.noun} do not fit here." if count else ""

    def __str__(self) -> str:
        return self.separator.join(filter(None, [self.head, *self.kept])) + self.left_out()


def _row(cells: Iterable[str]) -> str:
    return f"| {' | '.join(cells)} |"


def table_part(table: Table, *, is_urgent: bool = True) -> Part:
    rules = [":--" if side == "left" else "--:" for side in table.alignments]
    rows = [_row(map(escaped, row)) for row in table.rows]
    return Part(f"{_row(table.headers)}\n{_row(rules)}", rows, "rows", "\n", is_urgent)


def blocks_part(blocks: Iterable[Iterable[str]], *, is_urgent: bool = True) -> Part:
    return Part(items=list(map(fenced, blocks)), is_urgent=is_urgent)


def _size(text: str) -> int:
    return len(text.encode(errors="backslashreplace")) + len("\n\n")


def _share_out(parts: Sequence[Part], room: int) -> int:
    """The part that has had the least gets the next turn. Returns the room that is left."""
    waiting = [part for part in parts if part.items]
    while waiting:
        part = min(waiting, key=lambda each: each.used_bytes)
        item = part.items[len(part.kept)]
        fits = _size(item) <= room
        if fits:
            part.kept.append(item)
            part.used_bytes += _size(item)
            room -= _size(item)
        if not fits or len(part.kept) == len(part.items):
            waiting = [each for each in waiting if each is not part]
    return room


def page(parts: Sequence[Part]) -> str:
    room = MOST_BYTES - sum(_size(str(part)) for part in parts)
    room = _share_out([part for part in parts if part.is_urgent], room)
    _share_out([part for part in parts if not part.is_urgent], room)
    return "\n\n".join(filter(None, (str(part).strip("\n") for part in parts))) + "\n"
