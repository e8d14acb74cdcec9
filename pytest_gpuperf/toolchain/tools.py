"""Finding the toolkit's programs, and running them side by side."""

import os
import shutil
import subprocess
import threading
from collections.abc import Callable, Iterable, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import TypeVar

T = TypeVar("T")
R = TypeVar("R")

_CORES = len(os.sched_getaffinity(0))
# Limits processes, not threads, so that parallel steps can nest without starving each other.
_PROCESS_SLOTS = threading.BoundedSemaphore(max(2, _CORES))
_POLL_S = 0.1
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


def run_tool(command: Sequence[str | Path], folder: Path) -> tuple[int, str]:
    """Run in `folder`, and return the exit status and all that was printed."""
    with (
        _PROCESS_SLOTS,
        subprocess.Popen(
            command,
            cwd=folder,
            env={**os.environ, "TMPDIR": str(folder)},
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
        ) as process,
    ):
        try:
            while not _interrupted.is_set():
                with suppress(subprocess.TimeoutExpired):
                    output, _ = process.communicate(timeout=_POLL_S)
                    return process.returncode, output.decode(errors="replace")
            raise KeyboardInterrupt
        finally:
            process.kill()


def in_parallel(function: Callable[[T], R], items: Iterable[T]) -> list[R]:
    """Ctrl-C reaches only the main thread, which then has the others give up their programs."""
    try:
        with ThreadPoolExecutor(max(2, _CORES)) as pool:
            try:
                return list(pool.map(function, items))
            except KeyboardInterrupt:
                _interrupted.set()
                raise
    finally:
        if threading.current_thread() is threading.main_thread():
            _interrupted.clear()
