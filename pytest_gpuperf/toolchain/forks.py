"""Runs a compiler that is a library, and whose input cannot be sent to another process, in a copy of this one."""

import faulthandler
import gc
import os
import signal
import sys
import tempfile
import time
import traceback
import warnings
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext, suppress
from pathlib import Path
from typing import NoReturn

from pytest_gpuperf.toolchain.tools import PROCESS_SLOTS, turns

_POLL_S = 0.01


def _as_child(function: Callable[[Path], None], folder: Path) -> NoReturn:
    status = 1
    try:
        os.setpgid(0, 0)
        gc.disable()  # the parent's objects would close descriptors that are by now other files'
        faulthandler.disable()
        log = os.open(folder / "log", os.O_WRONLY | os.O_CREAT)
        os.dup2(log, 1), os.dup2(log, 2)
        os.closerange(3, os.sysconf("SC_OPEN_MAX"))  # such as a card's lock, and pipes whose end others wait for
        sys.stdout = sys.stderr = open(1, "w", buffering=1, errors="replace", closefd=False)  # noqa: SIM115
        tempfile.tempdir = str(folder)
        function(folder)
        status = 0
    except BaseException:
        traceback.print_exc()
    finally:
        os._exit(status)


@contextmanager
def run_forked(
    function: Callable[[Path], None], lock: AbstractContextManager[object] | None = None
) -> Iterator[tuple[Path, int, str]]:
    """Gives the folder that `function` was to leave its results in, the exit status, and all that was printed.

    The copy has only this thread, so `function` must need no lock that another may hold. `lock` keeps those out.
    """
    with tempfile.TemporaryDirectory(prefix="gpuperf-", ignore_cleanup_errors=True) as temporary:
        folder = Path(temporary)
        (folder / "log").touch()
        # Python 3.12 warns of any fork beside threads. pytest resets the filters for each test.
        warnings.filterwarnings("ignore", "This process .* is multi-threaded", DeprecationWarning, __name__)
        with PROCESS_SLOTS:
            with lock or nullcontext():
                child = os.fork()
            if not child:
                _as_child(function, folder)
            status = _wait(child)
        yield folder, status, (folder / "log").read_text(errors="replace")


def _wait(child: int) -> int:
    ended = status = 0
    try:
        for _ in turns(child):
            ended, status = os.waitpid(child, os.WNOHANG)
            if ended:
                break
            time.sleep(_POLL_S)
    finally:
        if not ended:
            with suppress(ProcessLookupError):  # it may not lead its group yet
                os.killpg(child, signal.SIGKILL)
            os.kill(child, signal.SIGKILL)
            os.waitpid(child, 0)
    return os.waitstatus_to_exitcode(status)
