"""What a library asked of the driver, with the addresses as they were."""

from collections.abc import Iterable
from dataclasses import dataclass, field

from pytest_gpuperf.capture.modules import LoadedKernel
from pytest_gpuperf.capture.spans import Span
from pytest_gpuperf.model.steps import Attributes, Dim3


@dataclass(frozen=True)
class Launched:
    kernel: LoadedKernel
    grid: Dim3
    block: Dim3
    shared_mem: int
    parameters: tuple[bytes, ...]
    attributes: Attributes = field(default_factory=Attributes)
    stream: int = 0
    refusal: str | None = None  # why it cannot be replayed


@dataclass(frozen=True)
class Filled:
    target: Span
    pattern: bytes


@dataclass(frozen=True)
class Copied:
    """Either side may be the host's memory."""

    target: int
    source: int
    size_bytes: int


@dataclass(frozen=True)
class Allocated:
    span: Span
    is_mapped: bool = False  # it may then have contents already, and cannot be used until access is granted


@dataclass(frozen=True)
class Freed:
    address: int


@dataclass(frozen=True)
class Unsupported:
    """Work that a program cannot hold."""

    reason: str


Event = Launched | Filled | Copied | Allocated | Freed | Unsupported


def peak_bytes(events: Iterable[Event]) -> int:
    """The most that was allocated at once. Freeing what was there before makes up for nothing."""
    sizes: dict[int, int] = {}
    held = peak = 0
    for event in events:
        if isinstance(event, Allocated):
            sizes[event.span.start] = event.span.size_bytes
            held += event.span.size_bytes
        elif isinstance(event, Freed):
            held -= sizes.pop(event.address, 0)
        peak = max(peak, held)
    return peak


def launch_sizes(events: Iterable[Event]) -> list[tuple[str, Dim3, Dim3]]:
    return [(event.kernel.entry, event.grid, event.block) for event in events if isinstance(event, Launched)]
