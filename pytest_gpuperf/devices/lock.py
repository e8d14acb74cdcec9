"""Runs that share a card take turns on it."""

import fcntl
import os
import tempfile
import threading
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from typing import BinaryIO

from pytest_gpuperf.errors import InputError

# Not TMPDIR, which CI jobs on one machine often set apart.
_SHARED_FOLDER = Path("/tmp")
# A test's turn takes some seconds at most. A longer wait may be for a run that was suspended.
_LONG_WAIT_S = 20.0


class CardLock:
    def __init__(self, uuid: str, folder: Path | None, tell: Callable[[str], object]) -> None:
        folder = folder or (_SHARED_FOLDER if os.access(_SHARED_FOLDER, os.W_OK) else Path(tempfile.gettempdir()))
        self._path, self._tell = folder / f"pytest-gpuperf-{uuid}.lock", tell
        self._file: BinaryIO | None = None

    def _open(self) -> BinaryIO:
        self._path.parent.mkdir(parents=True, exist_ok=True)
        # Created apart from opening it, so that another user's lock file serves too.
        with suppress(FileExistsError):
            os.close(os.open(self._path, os.O_CREAT | os.O_EXCL, 0o644))
            self._path.chmod(0o644)
        # Only NFS needs it open for writing.
        return self._path.open("r+b" if os.access(self._path, os.W_OK) else "rb")

    def _take(self, file: BinaryIO) -> None:
        with suppress(BlockingIOError):
            return fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
        reminder = threading.Timer(_LONG_WAIT_S, self._tell, [f"Waiting for another run, which holds {self._path}"])
        reminder.daemon = True
        reminder.start()
        try:
            return fcntl.flock(file, fcntl.LOCK_EX)
        finally:
            reminder.cancel()

    @contextmanager
    def held(self) -> Iterator[None]:
        with ExitStack() as stack:
            try:
                self._take(file := stack.enter_context(self._open()))
            except OSError as error:
                raise InputError(
                    f"cannot take the GPU's lock {self._path}: {error.strerror}. "
                    "Choose another folder with the ini key gpuperf_lock_dir."
                ) from None
            stack.callback(fcntl.flock, file, fcntl.LOCK_UN)  # closing would not, if the test has forked meanwhile
            self._file = file
            yield

    @contextmanager
    def released(self) -> Iterator[None]:
        """Within `held`. After Ctrl-C there is no more work to wait a turn for."""
        assert self._file
        fcntl.flock(self._file, fcntl.LOCK_UN)
        try:
            yield
        except Exception:
            self._take(self._file)
            raise
        self._take(self._file)
