"""A GPU, as the test process sees it: through a worker process that a fault or a stall can take down."""

import ctypes
import fcntl
import os
import socket
import subprocess
import sys
import tempfile
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from pytest_gpuperf.devices.channel import Channel, Failed, Working
from pytest_gpuperf.devices.protocol import Bench, Device, Samples
from pytest_gpuperf.errors import DeviceFaultError, InputError, NoGpuError
from pytest_gpuperf.workload.hardware import Hardware
from pytest_gpuperf.workload.program import Observation, Program

WORKER_MODULE = "pytest_gpuperf.devices.cuda.worker"
# For work that is not the user's kernel: starting CUDA, moving arrays, loading modules.
_HOUSEKEEPING_TIMEOUT_S = 300.0
_MOST_OUTPUT_BYTES = 4000


def open_gpu() -> Device:
    """The first visible GPU. Raises NoGpuError with the reason."""
    try:
        ctypes.CDLL("libcuda.so.1")
    except OSError as error:
        raise NoGpuError(f"the NVIDIA driver does not load ({error})") from None
    return Gpu()


class _Worker:
    """A fresh interpreter, not a fork: the test process may have started CUDA already."""

    def __init__(self) -> None:
        ours, theirs = socket.socketpair()
        self._channel = Channel(ours)
        self._log = tempfile.TemporaryFile(mode="a+b")  # noqa: SIM115
        self._log_read = 0
        with theirs:
            self._process = subprocess.Popen(
                [sys.executable, "-P", "-m", WORKER_MODULE, str(theirs.fileno())],
                env={**os.environ, "PYTHONPATH": os.pathsep.join(filter(None, sys.path))},
                pass_fds=[theirs.fileno()],
                stdin=subprocess.DEVNULL,
                stdout=self._log,
                stderr=self._log,
                start_new_session=True,  # Ctrl-C is for pytest, which then stops the worker
            )
        self.is_alive = True

    def ask(self, request: str, *arguments: object, timeout_s: float = _HOUSEKEEPING_TIMEOUT_S) -> Any:
        """`timeout_s` bounds each launch."""
        doing = Working("preparing the GPU")
        try:
            self._channel.send((request, arguments))
            while isinstance(
                reply := self._channel.receive(timeout_s * doing.launches or _HOUSEKEEPING_TIMEOUT_S), Working
            ):
                doing = reply
        except TimeoutError:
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
        self.stop()
        raise DeviceFaultError(f"{doing.what}: {problem}\n{printed}".strip())

    def printed(self) -> str:
        """The start of what kernels printed since the last call, failed asserts included."""
        start, self._log_read = self._log_read, os.fstat(self._log.fileno()).st_size
        return os.pread(self._log.fileno(), _MOST_OUTPUT_BYTES, start).decode(errors="replace")

    def stop(self) -> None:
        self.is_alive = False
        self._process.kill()
        self._process.wait()
        self._channel.close()
        self._log.close()


class Gpu:
    def __init__(self) -> None:
        self._worker = _Worker()
        try:
            card = self._worker.ask("describe")
        except DeviceFaultError as error:
            raise NoGpuError(str(error)) from None
        self.hardware = Hardware(card["model"], card["arch"], card["sm_count"])
        self.environment: dict[str, str] = card["environment"]
        self._lock_path = Path(tempfile.gettempdir()) / f"pytest-gpuperf-{card['uuid']}.lock"

    def worker(self) -> _Worker:
        if not self._worker.is_alive:
            self._worker = _Worker()
        return self._worker

    @contextmanager
    def bench(self, contents: Mapping[str, NDArray[np.uint8]], timeout_s: float) -> Iterator[Bench]:
        with _locked(self._lock_path):
            try:
                yield _GpuBench(self, contents, timeout_s)
            finally:
                if self._worker.is_alive:
                    with suppress(DeviceFaultError):
                        self._worker.ask("clear")

    def close(self) -> None:
        self._worker.stop()


@contextmanager
def _locked(path: Path) -> Iterator[None]:
    """Runs that share a card take turns on it."""
    # Opened for reading only, and created apart, so that another user's lock file serves too.
    with suppress(FileExistsError):
        os.close(os.open(path, os.O_CREAT | os.O_EXCL, 0o644))
        path.chmod(0o644)
    with path.open("rb") as file:
        fcntl.flock(file, fcntl.LOCK_EX)
        yield


class _GpuBench:
    def __init__(self, gpu: Gpu, contents: Mapping[str, NDArray[np.uint8]], timeout_s: float) -> None:
        self._gpu, self._contents, self._timeout_s = gpu, dict(contents), timeout_s
        self._filled: _Worker | None = None
        self._outputs: dict[object, NDArray[np.uint8]] = {}
        self._has_printed = False

    def _ask(self, request: str, *arguments: object) -> Any:
        worker = self._gpu.worker()
        if worker is not self._filled:
            worker.ask("fill", self._contents)
            self._filled = worker
        reply = worker.ask(request, *arguments, timeout_s=self._timeout_s)
        printed = worker.printed()
        if not self._has_printed:
            self._has_printed = True
            print(printed, end="")  # pytest shows it as the test's own output
        return reply

    def observe(self, program: Program) -> Observation:
        keys, new_outputs, stray_writes, changed_inputs = self._ask("observe", program, set(self._outputs))
        self._outputs |= new_outputs
        outputs = {name: [self._outputs[key] for key in runs] for name, runs in keys.items()}
        return Observation(outputs, stray_writes, changed_inputs)

    def sample(self, programs: Sequence[Program], rounds: int, cache: str) -> Samples:
        samples: Samples = self._ask("sample", list(programs), rounds, cache)
        return samples

    def is_quiet(self) -> bool:
        return bool(self._ask("is_quiet"))
