"""Compiler outputs on disk, found by everything that went into them."""

import contextlib
import hashlib
import zlib
from collections.abc import Callable
from pathlib import Path

from pytest_gpuperf.files import write_atomically


def cached(folder: Path, inputs: object, make: Callable[[], bytes]) -> bytes:
    """A damaged entry is made again, and a folder that cannot be written only costs time."""
    name = hashlib.sha256(repr(inputs).encode()).hexdigest()
    path = folder / name[:2] / name[2:]
    with contextlib.suppress(OSError, zlib.error):
        return zlib.decompress(path.read_bytes())
    result = make()
    with contextlib.suppress(OSError):
        write_atomically(path, zlib.compress(result))
    return result
