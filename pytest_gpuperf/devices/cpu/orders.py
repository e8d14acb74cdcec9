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
    shared_mem: int
    parameters: bytes
    variables: tuple[int, ...]  # the address of each
    memory_bytes: int
    poison: int  # the byte that fills shared and local memory
    most_blocks: int  # in the order that the worker runs them
    allowed_s: float  # it stops early if it can tell that they would take longer
    timeout_s: float  # for one thread, running without a pause

    @property
    def blocks(self) -> int:
        return math.prod(self.grid)


@dataclass(frozen=True)
class Crash:
    fault: Fault | None  # None for a deadlock
    block: Dim3
    thread: int = 0
    at: int = 0  # the instruction's address
    address: int = 0
    size_bytes: int = 0


@dataclass(frozen=True)
class Progress:
    blocks: int  # that ended
    seconds: float  # only ever held against the budget
    crash: Crash | None = None
    is_abandoned: bool = False  # some blocks are half done, and may still be running
    is_stalled: bool = False  # a thread outlasted the timeout
