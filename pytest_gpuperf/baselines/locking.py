"""A lock on a hardware's folder.

A binary is written before the baseline that uses it. In between, another run would take it for unused.
"""

import fcntl
import os
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path


@contextmanager
def _opened(folder: Path) -> Iterator[int]:
    descriptor = os.open(folder, os.O_RDONLY)
    try:
        yield descriptor
    finally:
        os.close(descriptor)


@contextmanager
def writing_to(folder: Path) -> Iterator[None]:
    """Any number of writers may hold it at once."""
    folder.mkdir(parents=True, exist_ok=True)
    with _opened(folder) as descriptor:
        with suppress(OSError):  # not every file system has locks
            fcntl.flock(descriptor, fcntl.LOCK_SH)
        yield


@contextmanager
def unless_written_to(folder: Path) -> Iterator[bool]:
    """Gives False if a writer is at work. Otherwise new writers wait."""
    with _opened(folder) as descriptor:
        is_idle = True
        try:
            fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except OSError as error:
            is_idle = not isinstance(error, BlockingIOError)
        yield is_idle
