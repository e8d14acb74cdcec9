"""Reading files as people save them, and writing them so that no reader sees half of one."""

import codecs
import os
import re
import time
import uuid
from contextlib import suppress
from pathlib import Path

# UTF-32 comes first: its little-endian mark begins with UTF-16's.
_WIDE_MARKS = (
    (codecs.BOM_UTF32_LE, "utf-32"),
    (codecs.BOM_UTF32_BE, "utf-32"),
    (codecs.BOM_UTF16_LE, "utf-16"),
    (codecs.BOM_UTF16_BE, "utf-16"),
)
# No write that is still going on has been silent for this long.
_ABANDONED_AFTER_S = 60


def wide_encoding(data: bytes) -> str | None:
    """The encoding of text that takes two or four bytes a character, else None."""
    return next((name for mark, name in _WIDE_MARKS if data.startswith(mark)), None)


def decode(data: bytes) -> str:
    """Text with Unix line ends and no byte order mark."""
    text = data.decode(wide_encoding(data) or "utf-8-sig", errors="replace")
    return text.replace("\r\n", "\n")


def printable(text: str) -> str:
    """With control characters spelled out: they would steer a terminal, and XML cannot hold them."""
    return re.sub(r"[\x00-\x08\x0b-\x1f\x7f-\x9f]", lambda match: repr(match[0])[1:-1], text)


def write_atomically(path: Path, data: bytes | memoryview) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    partial = path.with_name(f".{uuid.uuid4().hex}.partial")
    try:
        with partial.open("wb") as file:
            file.write(data)
            file.flush()
            os.fsync(file.fileno())
        partial.replace(path)
    finally:
        partial.unlink(missing_ok=True)


def remove_abandoned(folder: Path) -> None:
    """What `write_atomically` left in `folder` when its process was killed."""
    for partial in folder.glob(f".{'[0-9a-f]' * 32}.partial"):
        with suppress(OSError):
            if time.time() - partial.stat().st_mtime > _ABANDONED_AFTER_S:
                partial.unlink()
