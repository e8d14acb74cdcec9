"""What a program is made of: kernel launches, fills, copies, and calls of Python on the host.

Each kind of step names its buffers, can be moved to other buffers, and has an identity that is free of names.
"""

import hashlib
import math
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property

from pytest_gpuperf.model.arguments import Address, Argument, scalar_sizes

Dim3 = tuple[int, int, int]
CONSTANT_SECTION = ".nv.constant3"  # where a cubin has its `__constant__` variables


@dataclass(frozen=True)
class Attributes:
    """How a kernel is launched, besides its sizes."""

    cooperative: bool = False
    in_graph: bool = False  # with its neighbours that are too
    cluster: Dim3 | None = None
    programmatic: bool = False  # a programmatic dependent launch, which may start before the last kernel has ended

    @property
    def identity(self) -> list[object]:
        """Empty for an ordinary launch. Stored recipes hold digests of these words."""
        identity: list[object] = []
        if self.cooperative:
            identity.append("cooperative")
        if self.in_graph:
            identity.append("in_graph")
        if self.cluster:
            identity.append(self.cluster)
        if self.programmatic:
            identity.append("programmatic")
        return identity


@dataclass(frozen=True)
class Call:
    """All of a launch but its code."""

    grid: Dim3
    block: Dim3
    shared_mem: int
    arguments: tuple[Argument, ...]
    attributes: Attributes = Attributes()

    @property
    def buffer_names(self) -> list[str]:
        return [name for argument in self.arguments for name in argument.buffer_names]

    @property
    def threads(self) -> int:
        """In a block."""
        return math.prod(self.block)


@dataclass(frozen=True)
class Binary:
    """What stands for a cubin where its bytes are kept elsewhere."""

    id: str
    size_bytes: int

    @classmethod
    def of(cls, cubin: bytes) -> "Binary":
        return cls(hashlib.sha256(cubin).hexdigest()[:16], len(cubin))


@dataclass(frozen=True)
class Code:
    """One kernel's machine code, and the resources it takes."""

    kernel: str
    entry: str
    cubin: bytes = field(repr=False, hash=False)  # a library's takes milliseconds to hash
    code_hash: str
    registers: int
    spill_store_bytes: int | None  # unknown for a cubin that was built elsewhere
    spill_load_bytes: int | None
    local_bytes: int
    shared_bytes: int
    is_closed: bool = False  # from one of NVIDIA's closed libraries, and so not the user's to publish
    absent: Binary | None = field(default=None, repr=False)  # a stored cubin that is not loaded, so `cubin` is empty

    @property
    def is_at_hand(self) -> bool:
        return bool(self.cubin)

    @cached_property
    def binary(self) -> Binary:
        if self.absent and not self.is_at_hand:
            return self.absent
        return Binary.of(self.cubin)

    @property
    def spill_bytes(self) -> int | None:
        return known_total([self.spill_store_bytes, self.spill_load_bytes])


def known_total(counts: Iterable[int | None]) -> int | None:
    known = [count for count in counts if count is not None]
    return sum(known) if known else None


@dataclass(frozen=True)
class KernelLaunch:
    code: Code
    call: Call

    def __str__(self) -> str:
        call = self.call
        shared = f", {call.shared_mem}" if call.shared_mem else ""
        return f"{self.code.kernel}<<<{call.grid}, {call.block}{shared}>>>"

    @property
    def buffer_names(self) -> list[str]:
        return self.call.buffer_names

    def renamed(self, names: Mapping[str, str]) -> "KernelLaunch":
        arguments = tuple(argument.renamed(names) for argument in self.call.arguments)
        return replace(self, call=replace(self.call, arguments=arguments))

    def identity(self, numbers: Mapping[str, int]) -> object:
        call = self.call
        arguments = [argument.identity(numbers) for argument in call.arguments]
        return self.code.code_hash, call.grid, call.block, call.shared_mem, arguments, *call.attributes.identity

    @property
    def outline(self) -> object:
        """Its identity without its buffers and its structs."""
        call = self.call
        return self.code.code_hash, call.grid, call.block, call.shared_mem, call.attributes, *self.scalars

    @property
    def scalars(self) -> list[bytes]:
        sizes = scalar_sizes(self.code.entry)
        return [argument.data for argument in self.call.arguments if len(argument.data) in sizes]


@dataclass(frozen=True)
class Variable:
    """A `__constant__` or `__device__` variable."""

    launch: int  # the position, among the program's launches, of one whose module has it
    symbol: str
    section: str  # of the cubin
    offset_bytes: int  # in that

    @property
    def is_constant(self) -> bool:
        return self.section == CONSTANT_SECTION

    @property
    def buffer_names(self) -> list[str]:
        return []

    def renamed(self, names: Mapping[str, str]) -> "Variable":
        return self

    def identity(self, numbers: Mapping[str, int]) -> object:
        return self.launch, self.section, self.offset_bytes


@dataclass(frozen=True)
class Fill:
    target: Address | Variable
    pattern: bytes  # which is repeated
    size_bytes: int

    @property
    def buffer_names(self) -> list[str]:
        return self.target.buffer_names

    def renamed(self, names: Mapping[str, str]) -> "Fill":
        return replace(self, target=self.target.renamed(names))

    def identity(self, numbers: Mapping[str, int]) -> object:
        return "fill", self.target.identity(numbers), self.pattern, self.size_bytes


@dataclass(frozen=True)
class Copy:
    target: Address | Variable
    source: Address | Argument  # the device's memory, or the host's bytes
    size_bytes: int

    @property
    def buffer_names(self) -> list[str]:
        return self.target.buffer_names + self.source.buffer_names

    def renamed(self, names: Mapping[str, str]) -> "Copy":
        return replace(self, target=self.target.renamed(names), source=self.source.renamed(names))

    def identity(self, numbers: Mapping[str, int]) -> object:
        return "copy", self.target.identity(numbers), self.source.identity(numbers), self.size_bytes


@dataclass(frozen=True)
class HostCall:
    """Python code that queues work which we cannot see. A baseline keeps only its name."""

    name: str
    variant: str = field(default="", compare=False)

    def __str__(self) -> str:
        return f"the callable {self.name}"

    @property
    def buffer_names(self) -> list[str]:
        return []

    def renamed(self, names: Mapping[str, str]) -> "HostCall":
        return self


MemoryStep = Fill | Copy
Step = KernelLaunch | MemoryStep | HostCall
