"""Runs that share a card take turns on it."""

import fcntl
import os
import tempfile
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import BinaryIO

from pytest_gpuperf.errors import InputError

# Not TMPDIR, which CI jobs on one machine often set apart.
_SHARED_FOLDER = Path("/tmp")
_RETRY_S = 0.005


class CardLock:
    def __init__(self, uuid: str, folder: Path | None) -> None:
        folder = folder or (_SHARED_FOLDER if os.access(_SHARED_FOLDER, os.W_OK) else Path(tempfile.gettempdir()))
        self.path = folder / f"pytest-gpuperf-{uuid}.lock"

    def _open(self) -> BinaryIO:
        try:
            self.path.parent.mkdir(parents=True, exist_ok=True)
            # Opened for reading only, and created apart, so that another user's lock file serves too.
            with suppress(FileExistsError):
                os.close(os.open(self.path, os.O_CREAT | os.O_EXCL, 0o644))
                self.path.chmod(0o644)
            return self.path.open("rb")
        except OSError as error:
            raise InputError(
                f"cannot open the GPU's lock {self.path}: {error.strerror}. "
                "Choose another folder with the ini key gpuperf_lock_dir."
            ) from None

    @contextmanager
    def held(self, patience_s: float | None = None) -> Iterator[None]:
        """Waits for its turn. Once `patience_s` has passed, it goes on without."""
        with self._open() as file:
            if patience_s is None:
                fcntl.flock(file, fcntl.LOCK_EX)
            else:
                deadline = time.monotonic() + patience_s
                while not _took(file) and time.monotonic() < deadline:
                    time.sleep(_RETRY_S)
            try:
                yield
            finally:
                fcntl.flock(file, fcntl.LOCK_UN)  # closing would not, if the test has forked meanwhile


def _took(file: BinaryIO) -> bool:
    try:
        fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
    except BlockingIOError:
        return False
    return True
