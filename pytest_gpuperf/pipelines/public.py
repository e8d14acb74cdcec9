"""What a user's own pipeline is given, and what it hands back."""

import os
import shlex
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Protocol

from pytest_gpuperf.errors import CompileError
from pytest_gpuperf.model.steps import Dim3
from pytest_gpuperf.toolchain.tools import run_tool
from pytest_gpuperf.workload.kernel import StrPath


@dataclass(frozen=True)
class PipelineLaunch:
    symbol: str
    grid: Dim3
    block: Dim3
    shared_mem: int
    # An array's name, or the bytes that are passed. None for one that holds other addresses, which are not known yet.
    arguments: tuple[str | bytes | None, ...]
    cluster: Dim3 | None = field(default=None, repr=False)
    symbols: tuple[str, ...] = field(default=(), repr=False)  # the variables that the host sets ahead of it


@dataclass(frozen=True)
class PipelineJob:
    """One file's kernels, as one call of the fixture launches them. Its paths last until the pipeline returns."""

    arch: str
    folder: Path
    source: Path | None
    flags: tuple[str, ...]
    options: tuple[str, ...]
    ptx: Path | None
    cubin: Path
    launches: tuple[PipelineLaunch, ...]
    _logs: list[str] = field(default_factory=list, repr=False)

    def run(self, command: Sequence[StrPath]) -> str:
        """Run a program in `folder`, with no shell, and return all that it printed. A failure crashes the build."""
        if isinstance(command, str):
            raise TypeError("run() takes a list of words, as no shell splits them")
        words = [os.fspath(word) for word in command]
        try:
            status, log = run_tool(words, self.folder)
        except OSError as error:
            raise CompileError(f"{words[0]} does not run: {error.strerror}") from None
        if status:
            raise CompileError(f"{shlex.join(words)} ended with status {status}:\n{log.strip()}")
        self._logs.append(log)
        return log


class Pipeline(Protocol):
    def __call__(self, job: PipelineJob, /) -> Path | bytes | str | None:
        """A cubin or PTX, as a file or as its contents. None leaves the vendor's code."""
