"""The cache on disk: compiled code and CPU results, found by everything that went into them.

A damaged entry is made again, and a folder that cannot be written only costs time.
"""

import math
import os
import re
import zlib
from collections.abc import Callable, Iterator
from contextlib import suppress
from pathlib import Path

from pytest_gpuperf.files import remove_abandoned, write_atomically
from pytest_gpuperf.model.hashing import full_hash

CPU_RESULTS = "cpu-results"
# Its length is the number of blocks that the entries take. So a writer need only append, with no lock, and
# nobody lists the folder until it is full.
_TALLY = "blocks-used"
_BLOCK_BYTES = 4096
# Trimming lists every entry, so it makes room for many more.
_SHARE_KEPT = 0.75
# The user may have chosen a folder that holds other things too.
_OWN_FOLDER = re.compile(f"[0-9a-f]{{2}}|{CPU_RESULTS}")
_OWN_FILE = re.compile(r"[0-9a-f]{62,64}(\.json)?")


def cached(folder: Path, inputs: object, make: Callable[[], bytes]) -> bytes:
    name = full_hash(inputs)
    path = folder / name[:2] / name[2:]
    with suppress(OSError, zlib.error):
        result = zlib.decompress(path.read_bytes())
        note_use(path)
        return result
    result = make()
    add_entry(folder, path, zlib.compress(result))
    return result


def note_use(path: Path) -> None:
    with suppress(OSError):
        os.utime(path)


def _blocks(size_bytes: int) -> int:
    return math.ceil(size_bytes / _BLOCK_BYTES)


def add_entry(folder: Path, path: Path, data: bytes | memoryview) -> None:
    with suppress(OSError):
        write_atomically(path, data)
        # Only `trim` starts a tally, as it alone has counted what was there before.
        with os.fdopen(os.open(folder / _TALLY, os.O_WRONLY | os.O_APPEND), "wb") as tally:
            tally.write(bytes(_blocks(len(data))))


def trim(folder: Path, most_bytes: int) -> None:
    """If the cache is over its limit, the entries that were used least recently go."""
    most_blocks = most_bytes // _BLOCK_BYTES
    with suppress(OSError):
        if (folder / _TALLY).stat().st_size <= most_blocks:
            return
    with suppress(OSError):
        entries = sorted(_entries(folder))
        used = sum(blocks for _, blocks, _ in entries)
        goal = most_blocks * _SHARE_KEPT if used > most_blocks else used
        for _, blocks, path in entries:
            if used <= goal:
                break
            Path(path).unlink(missing_ok=True)
            used -= blocks
        write_atomically(folder / _TALLY, bytes(used))


def _entries(folder: Path) -> Iterator[tuple[int, int, str]]:
    """Each one's last use, blocks and path."""
    for place in folder.iterdir():
        if not _OWN_FOLDER.fullmatch(place.name) or not place.is_dir():
            continue
        remove_abandoned(place)
        with os.scandir(place) as files:
            for file in files:
                if _OWN_FILE.fullmatch(file.name):
                    with suppress(FileNotFoundError):  # another run is trimming too
                        status = file.stat()
                        yield status.st_mtime_ns, _blocks(status.st_size), file.path
