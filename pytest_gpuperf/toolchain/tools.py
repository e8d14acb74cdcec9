"""Finding the toolkit's programs, and running them side by side."""

import hashlib
import os
import shutil
import signal
import subprocess
import threading
import time
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from concurrent.futures import CancelledError, ThreadPoolExecutor
from contextlib import contextmanager, suppress
from contextvars import ContextVar, copy_context
from dataclasses import dataclass, field
from pathlib import Path
from typing import TypeVar

from pytest_gpuperf.errors import CompileError

T = TypeVar("T")
R = TypeVar("R")

CORES = len(os.sched_getaffinity(0))
# Limits processes, not threads, so that parallel steps can nest without starving each other.
PROCESS_SLOTS = threading.BoundedSemaphore(max(2, CORES))
_POLL_S = 0.1
_BACKGROUND_NICENESS = 10
_interrupted = threading.Event()


def locate(name: str) -> str | None:
    """That of the toolkit's wheels, conda or CUDA_HOME; else that on PATH."""
    try:
        from cuda.pathfinder import find_nvidia_binary_utility
    except ImportError:
        return shutil.which(name)
    return find_nvidia_binary_utility(name) or shutil.which(name)


@dataclass(frozen=True)
class OptionalTool:
    name: str
    requirement: str

    def find(self) -> str | None:
        return locate(self.name)

    @property
    def missing(self) -> str:
        return f'{self.name} was not found: pip install "{self.requirement}"'


NVDISASM = OptionalTool("nvdisasm", "nvidia-cuda-nvdisasm")
SANITIZER = OptionalTool("compute-sanitizer", "cuda-toolkit[sanitizer]")


@dataclass(frozen=True)
class Leash:
    """Bounds the programs that are run within `held`, in threads started by `in_parallel` too."""

    timeout_s: float
    pulled: threading.Event = field(default_factory=threading.Event)

    @contextmanager
    def held(self) -> Iterator[None]:
        token = _leash.set(self)
        try:
            yield
        finally:
            _leash.reset(token)

    def check(self, running_s: float) -> None:
        if self.pulled.is_set():
            raise CancelledError
        if running_s > self.timeout_s:
            raise CompileError(f"the compiler did not finish within {self.timeout_s:.0f} s")


_leash: ContextVar[Leash | None] = ContextVar("leash", default=None)


def leash_of_at_most(timeout_s: float) -> Leash:
    """One that is also as short as the leash now held, and is pulled with it."""
    held = _leash.get()
    if held is None:
        return Leash(timeout_s)
    return Leash(min(timeout_s, held.timeout_s), held.pulled)


def turns(pid: int) -> Iterator[None]:
    """For a loop that waits for a process. It never runs out, but raises once the process must be given up."""
    leash, started = _leash.get(), time.monotonic()
    if leash:
        with suppress(OSError):  # work in the background yields to that which feeds the GPU
            os.setpriority(os.PRIO_PROCESS, pid, _BACKGROUND_NICENESS)
    while not _interrupted.is_set():
        if leash:
            leash.check(time.monotonic() - started)
        yield
    raise KeyboardInterrupt


def run_tool(
    command: Sequence[str | Path], folder: Path, environment: Mapping[str, str] | None = None
) -> tuple[int, str]:
    """Run in `folder`, and return the exit status and all that was printed."""
    leash = _leash.get()
    with (
        PROCESS_SLOTS,
        subprocess.Popen(
            command,
            cwd=folder,
            env={**os.environ, **(environment or {}), "TMPDIR": str(folder)},
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            process_group=0 if leash else None,  # with no Ctrl-C, nothing else would end what nvcc has started
        ) as process,
    ):
        try:
            for _ in turns(process.pid):
                with suppress(subprocess.TimeoutExpired):
                    output = process.communicate(timeout=_POLL_S)[0]
                    break
            return process.returncode, output.decode(errors="replace")
        finally:
            if leash and process.returncode is None:
                os.killpg(process.pid, signal.SIGKILL)
            process.kill()


def in_parallel(function: Callable[[T], R], items: Iterable[T]) -> list[R]:
    """Ctrl-C reaches only the main thread, which then has the others give up their programs."""
    context = copy_context()
    try:
        with ThreadPoolExecutor(max(2, CORES)) as pool:
            try:
                return list(pool.map(lambda item: context.copy().run(function, item), items))
            except KeyboardInterrupt:
                _interrupted.set()
                raise
    finally:
        if threading.current_thread() is threading.main_thread():
            _interrupted.clear()


def stamp_of(tool: Path) -> tuple[int, str]:
    """Its size and its start: all of a script, or a program's headers and symbols.

    Not its time, which is new with each install: a CI job would never find its cache of use.
    """
    with tool.open("rb") as file:
        return tool.stat().st_size, hashlib.sha256(file.read(1 << 16)).hexdigest()
