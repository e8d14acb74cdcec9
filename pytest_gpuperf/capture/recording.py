"""Steps whose pointers lead to blocks of memory, which have no buffers yet."""

from dataclasses import dataclass, field

from pytest_gpuperf.capture.arrays import DeviceArray
from pytest_gpuperf.capture.modules import LoadedKernel
from pytest_gpuperf.capture.spans import Span
from pytest_gpuperf.model.array_types import Bytes
from pytest_gpuperf.model.buffers import Buffer
from pytest_gpuperf.model.steps import Call, MemoryStep

NamedArray = tuple[str, DeviceArray]

NO_KERNEL = "it launches no kernel"


@dataclass(eq=False)
class Block:
    """One allocation, from its first use until it is freed."""

    key: str  # by which the steps name it
    span: Span
    first_step: int
    freed_before_step: int | None = None
    buffer: Buffer | None = None  # if it is one of the test's own
    array: NamedArray | None = None  # if Python code can reach it
    before: Bytes | None = None  # its contents, if they were not the call's own work
    after: Bytes | None = None  # its contents, if they are to be compared
    is_upload: bool = False  # whether it lies on the host, and is copied to the GPU
    results: list[NamedArray] = field(default_factory=list)  # those that lie in it


@dataclass(frozen=True)
class RecordedLaunch:
    kernel: LoadedKernel
    call: Call


@dataclass(frozen=True)
class Recording:
    steps: tuple[RecordedLaunch | MemoryStep, ...] = ()
    blocks: tuple[Block, ...] = ()  # in order of first use
    peak_bytes: int | None = None
    refusal: str | None = None  # why it cannot become a program
