"""The worker process, as the test process sees it. This imports little, so that a worker can start early."""

import ctypes
import mmap
import os
import signal
import socket
import subprocess
import sys
import tempfile
from collections.abc import Sequence
from contextlib import suppress
from typing import Any, BinaryIO

from pytest_gpuperf.children import python_path
from pytest_gpuperf.devices.channel import WINDOW_BYTES, Channel, Failed, Working
from pytest_gpuperf.errors import DeviceFaultError, DeviceStallError, InputError, NoGpuError

WORKER_MODULE = "pytest_gpuperf.devices.cuda.worker"
# For work that is not the user's kernel: starting CUDA, moving arrays, loading modules.
_HOUSEKEEPING_TIMEOUT_S = 300.0
_MOST_OUTPUT_BYTES = 4000
# A run sets these after its worker has started, which must not make that worker stale.
_NOT_FOR_WORKERS = ("PYTEST_", "XLA_")
_MFD_CLOEXEC = 1  # from <sys/mman.h>


def _environment() -> dict[str, str]:
    return {name: value for name, value in os.environ.items() if not name.startswith(_NOT_FOR_WORKERS)}


def _memory_file() -> BinaryIO:
    """A file in memory that the size of /dev/shm does not limit.

    libc is asked directly: a Python that was built against an old glibc, as conda-forge's is, has no `os.memfd_create`.
    """
    libc = ctypes.CDLL(None, use_errno=True)
    descriptor = libc.memfd_create(b"gpuperf-window", _MFD_CLOEXEC)
    if descriptor < 0:
        number = ctypes.get_errno()
        raise OSError(number, f"cannot make the memory that is shared with a worker: {os.strerror(number)}")
    return os.fdopen(descriptor, "r+b")


def start_worker() -> "Worker":
    """Returns at once, while the worker imports. Raises NoGpuError with the reason."""
    try:
        ctypes.CDLL("libcuda.so.1")
    except OSError as error:
        raise NoGpuError(f"the NVIDIA driver does not load ({error})") from None
    return Worker()


class Worker:
    """A fresh interpreter, not a fork: the test process may have started CUDA already."""

    def __init__(self, launcher: Sequence[str] = (), module: str | None = None) -> None:
        ours, theirs = socket.socketpair()
        self._channel, self._environment = Channel(ours), _environment()
        self._log = tempfile.TemporaryFile(mode="a+b")  # noqa: SIM115
        self._log_read = 0
        self.memory = memory = _memory_file()
        with theirs:
            memory.truncate(WINDOW_BYTES)
            self.window = mmap.mmap(memory.fileno(), WINDOW_BYTES)
            descriptors = [theirs.fileno(), memory.fileno()]
            self._process = subprocess.Popen(
                [*launcher, sys.executable, "-P", "-m", module or WORKER_MODULE, *map(str, descriptors)],
                env={
                    **self._environment,
                    "PYTHONPATH": python_path(),
                    "OPENBLAS_NUM_THREADS": "1",  # NumPy would start a thread for each core, which it never uses
                },
                pass_fds=descriptors,
                stdin=subprocess.DEVNULL,
                stdout=self._log,
                stderr=self._log,
                start_new_session=True,  # Ctrl-C is for pytest, which then stops the worker
            )
        self.is_alive = True

    @property
    def is_stale(self) -> bool:
        """Whether a conftest.py has set a variable, such as CUDA_VISIBLE_DEVICES, since it started."""
        return self._environment != _environment()

    def ask(self, request: str, *arguments: object, timeout_s: float = _HOUSEKEEPING_TIMEOUT_S) -> Any:
        """`timeout_s` bounds each launch."""
        doing, kind = Working("preparing the device"), DeviceFaultError
        try:
            self._channel.send((request, arguments))
            while isinstance(
                reply := self._channel.receive(timeout_s * doing.launches or _HOUSEKEEPING_TIMEOUT_S), Working
            ):
                doing = reply
        except TimeoutError:
            kind = DeviceStallError
            problem = (
                f"it did not finish within the timeout of {timeout_s:g} s; if it needs longer, raise --gpuperf-timeout"
                if doing.launches
                else f"the worker process gave no answer for {_HOUSEKEEPING_TIMEOUT_S:g} s"
            )
        except (EOFError, OSError):
            problem = f"the worker process ended with status {self._process.wait()}"
        except BaseException:
            self.stop()  # its answer would be taken for that of the next request
            raise
        else:
            if not isinstance(reply, Failed):
                return reply
            if not reply.is_fault:
                raise InputError(reply.message)
            problem = reply.message
        printed = self.printed()
        self._give_up()
        raise kind(f"{doing.what}: {problem}\n{printed}".strip())

    def _give_up(self) -> None:
        self.stop()

    def printed(self) -> str:
        """The start of what kernels printed since the last call, failed asserts included."""
        start, self._log_read = self._log_read, os.fstat(self._log.fileno()).st_size
        return os.pread(self._log.fileno(), _MOST_OUTPUT_BYTES, start).decode(errors="replace")

    def stop(self, patience_s: float = 0) -> None:
        """A worker ends by itself once its socket closes; with patience, so does the program that launched it."""
        self.is_alive = False
        self._channel.close()
        try:
            with suppress(subprocess.TimeoutExpired):
                self._process.wait(patience_s)
        finally:
            if self._process.returncode is None:
                os.killpg(self._process.pid, signal.SIGKILL)
                self._process.wait()
            self._log.close()
            self.memory.close()
