"""What the test process asks of the CPU's worker, and what it hears back."""

import math
from dataclasses import dataclass

from pytest_gpuperf.model.steps import Dim3
from pytest_gpuperf.sass.llvm.layout import Fault, NativeKernel


@dataclass(frozen=True)
class Order:
    """One launch."""

    kernel: NativeKernel
    grid: Dim3
    block: Dim3
    cluster: Dim3
    shared_mem: int
    parameters: bytes
    parameter_address: int  # of a copy of them among the arrays
    workspace_address: int  # where a cooperative launch's blocks meet. Else 0, as on a GPU
    variables: tuple[int, ...]  # the address of each
    memory_bytes: int
    poison: int  # the byte that fills shared and local memory
    most_blocks: int  # in the order that the worker runs them
    allowed_s: float  # it stops early if it can tell that they would take longer
    timeout_s: float  # for one thread, running without a pause

    @property
    def blocks(self) -> int:
        return math.prod(self.grid)

    @property
    def is_cooperative(self) -> bool:
        return bool(self.workspace_address)


@dataclass(frozen=True)
class Crash:
    fault: Fault | None  # None for a deadlock within a warp
    block: Dim3
    thread: int = 0
    at: int = 0  # the instruction's address
    address: int = 0
    size_bytes: int = 0
    deed: str = ""  # what the thread does, for a misuse


class CrashError(Exception):
    def __init__(self, crash: Crash) -> None:
        self.crash = crash


@dataclass(frozen=True)
class Progress:
    blocks: int  # that ended
    seconds: float  # only ever held against the budget
    crash: Crash | None = None
    is_abandoned: bool = False  # some blocks are half done, and may still be running
    is_stalled: bool = False  # a thread outlasted the timeout
    refusal: str | None = None  # why the CPU could not go on, through no fault of the kernel's
