"""What a device runs and a baseline stores, and what a device saw when it ran it."""

import hashlib
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field, replace
from enum import StrEnum
from functools import cached_property

import numpy as np
from numpy.typing import NDArray

from pytest_gpuperf.errors import InputError
from pytest_gpuperf.workload.arrays import Output
from pytest_gpuperf.workload.function import Invocation
from pytest_gpuperf.workload.kernel import Dim3

# Memory that a kernel should not depend on is filled with one of these bytes, a run each. The first
# reads as NaN in every float type and the second as an ordinary number, so a stale value shows
# either way. The first comes again to tell such dependence from results that merely vary.
POISONS = (0xFF, 0x42, 0xFF)
# Every buffer starts at a multiple of this, as one from cudaMalloc does.
ALIGNMENT_BYTES = 256
# On each side of a buffer. Wide enough for an index that is off by a whole row of most matrices.
GUARD_BYTES = 256 * ALIGNMENT_BYTES
MANNERS = ("cooperative", "in_graph")


def short_hash(value: object) -> str:
    return hashlib.sha256(repr(value).encode()).hexdigest()[:16]


def does_not_fit(sizes: Mapping[str, int], needed_bytes: int, room: str) -> InputError:
    largest = max(sizes, key=sizes.__getitem__)
    return InputError(
        f"the test's arrays need {needed_bytes / 1e9:.2f} GB on the GPU, which has {room}. "
        f"The largest is `{largest}`, of {sizes[largest] / 1e9:.2f} GB, and an InOut is held twice: use smaller arrays"
    )


class Role(StrEnum):
    INPUT = "input"
    OUT = "out"
    INOUT = "inout"
    SCRATCH = "scratch"


@dataclass(frozen=True)
class Buffer:
    name: str
    role: Role
    shape: tuple[int, ...]
    dtype: str
    size_bytes: int
    fill: bytes | None = None  # one element, for a Scratch that is refilled
    checksum: str | None = None  # of an input's values

    @property
    def is_output(self) -> bool:
        return self.role in (Role.OUT, Role.INOUT)

    @property
    def is_restored(self) -> bool:
        """Before every run."""
        return self.role is Role.INOUT or bool(self.fill)

    @property
    def layout(self) -> str:
        return f"{self.dtype}{list(self.shape)}"


@dataclass(frozen=True)
class Argument:
    """A parameter's value: the name of a buffer to point at, or the bytes to pass."""

    parameter: str
    value: str | bytes


@dataclass(frozen=True)
class Call:
    """A launch whose arguments have been fitted to the kernel's parameters."""

    grid: Dim3
    block: Dim3
    shared_mem: int
    arguments: tuple[Argument, ...]
    cooperative: bool = False
    in_graph: bool = False  # with its neighbours that are too

    @property
    def manner(self) -> list[str]:
        """The fields that set it apart from an ordinary launch."""
        return [name for name in MANNERS if getattr(self, name)]

    @property
    def buffer_names(self) -> list[str]:
        return [argument.value for argument in self.arguments if isinstance(argument.value, str)]


@dataclass(frozen=True)
class Code:
    """One kernel's machine code, and the resources it takes."""

    kernel: str
    entry: str
    cubin: bytes = field(repr=False)
    code_hash: str
    registers: int
    spill_store_bytes: int | None  # unknown for a cubin that was built elsewhere
    spill_load_bytes: int | None
    local_bytes: int
    shared_bytes: int

    @property
    def spill_bytes(self) -> int | None:
        return _total([self.spill_store_bytes, self.spill_load_bytes])


@dataclass(frozen=True)
class Step:
    code: Code
    call: Call


@dataclass(frozen=True)
class PythonCall:
    """A baseline keeps only its name."""

    name: str
    variant: str = field(default="", compare=False)
    invocation: Invocation | None = field(default=None, compare=False)
    names: Mapping[int, str] = field(default_factory=dict, compare=False)  # of buffers, by their arrays' identity
    returned: Mapping[str, Output] = field(default_factory=dict, compare=False)  # the outputs that it is not given


@dataclass(frozen=True)
class Program:
    """Launches in a row, or else one Python callable, with the buffers they use in order of first use."""

    steps: tuple[Step, ...]
    buffers: tuple[Buffer, ...]
    python: PythonCall | None = None

    @classmethod
    def of(cls, steps: Iterable[Step], buffers: Mapping[str, Buffer]) -> "Program":
        steps = tuple(steps)
        used = dict.fromkeys(name for step in steps for name in step.call.buffer_names)
        return cls(steps, tuple(buffers[name] for name in used))

    def rebound(self, bound: Mapping[str, Buffer]) -> "Program":
        """On other buffers, given by the names of its own."""

        def argument(old: Argument) -> Argument:
            return replace(old, value=bound[old.value].name) if isinstance(old.value, str) else old

        steps = (Step(s.code, replace(s.call, arguments=tuple(map(argument, s.call.arguments)))) for s in self.steps)
        return Program.of(steps, {buffer.name: buffer for buffer in bound.values()})

    @cached_property
    def fingerprint(self) -> str:
        """Equal for programs that run the same code in the same way, whatever the names and values."""
        position = {buffer.name: index for index, buffer in enumerate(self.buffers)}
        steps = [
            (
                step.code.code_hash,
                step.call.grid,
                step.call.block,
                step.call.shared_mem,
                [position[a.value] if isinstance(a.value, str) else a.value for a in step.call.arguments],
                *step.call.manner,
            )
            for step in self.steps
        ]
        return short_hash((steps, [(str(b.role), b.layout, b.fill) for b in self.buffers]))

    @cached_property
    def key(self) -> str:
        """Equal for programs that also use the same buffers, so that running one stands for both."""
        own = [self.python.variant] if self.python else []  # nothing shows whether two callables do the same
        return short_hash((self.fingerprint, [buffer.name for buffer in self.buffers], *own))

    @property
    def checksums(self) -> list[str | None]:
        return [buffer.checksum for buffer in self.buffers]

    @property
    def array_bytes(self) -> int:
        """The least that a run moves, if it reads each input and writes each output once."""
        passes = {Role.INPUT: 1, Role.OUT: 1, Role.INOUT: 2, Role.SCRATCH: 0}
        return sum(buffer.size_bytes * passes[buffer.role] for buffer in self.buffers)

    @property
    def codes(self) -> list[Code]:
        """Each kernel once, however often it is launched."""
        return list({step.code.code_hash: step.code for step in self.steps}.values())

    @property
    def code_hash(self) -> str:
        hashes = [code.code_hash for code in self.codes]
        return hashes[0] if len(hashes) == 1 else short_hash(hashes)

    @property
    def registers(self) -> int:
        return max((code.registers for code in self.codes), default=0)

    @property
    def spill_store_bytes(self) -> int | None:
        return _total([code.spill_store_bytes for code in self.codes])

    @property
    def spill_load_bytes(self) -> int | None:
        return _total([code.spill_load_bytes for code in self.codes])

    @property
    def spill_bytes(self) -> int | None:
        return _total([code.spill_bytes for code in self.codes])

    @property
    def local_bytes(self) -> int:
        return sum(code.local_bytes for code in self.codes)


def _total(counts: list[int | None]) -> int | None:
    known = [count for count in counts if count is not None]
    return sum(known) if known else None


@dataclass(frozen=True)
class StrayWrite:
    buffer: str
    before_start: bool
    distance_bytes: int

    def __str__(self) -> str:
        side = "before the start" if self.before_start else "past the end"
        return f"a write {self.distance_bytes} bytes {side} of `{self.buffer}`"


@dataclass(frozen=True)
class Observation:
    """One run of a program for each of `POISONS`."""

    outputs: dict[str, list[NDArray[np.uint8]]]  # equal bytes are one object
    stray_writes: list[StrayWrite]
    changed_inputs: dict[str, int]  # the first byte that changed
    approximations: tuple[str, ...] = ()  # the instructions whose results the device only came near
    blocks: tuple[int, int] | None = None  # how many ran, and of how many, if only some did
    reached: dict[str, NDArray[np.bool_]] = field(default_factory=dict)  # then, the bytes that those wrote
    poisons_shared: bool = False  # whether it has shared memory, and that started out poisoned too
    waits: bool = False  # whether a callable waits for the GPU before it returns
