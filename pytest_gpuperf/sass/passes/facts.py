"""What is known of all the launches of a kernel. Parameters are given by position."""

from dataclasses import dataclass

from pytest_gpuperf.workload.kernel import Dim3


@dataclass(frozen=True)
class Pointer:
    position: int
    buffer: int | None  # parameters with different numbers do not overlap; None if that is not known
    size_bytes: int = 0
    alignment_bytes: int = 1
    is_input: bool = False


@dataclass(frozen=True)
class Launch:
    grid: Dim3 | None = None
    block: Dim3 | None = None
    max_threads: int | None = None
    constants: tuple[tuple[int, bytes], ...] = ()
    pointers: tuple[Pointer, ...] | None = None  # None if it is not known which parameters are
