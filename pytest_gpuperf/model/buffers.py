"""The device memory that programs work on."""

from collections.abc import Mapping
from dataclasses import dataclass
from enum import StrEnum
from functools import cached_property

from pytest_gpuperf.errors import InputError

# Every buffer starts at a multiple of this, as one from cudaMalloc does.
ALIGNMENT_BYTES = 256
# On each side of a buffer. Wide enough for an index that is off by a whole row of most matrices.
GUARD_BYTES = 256 * ALIGNMENT_BYTES


def aligned(size_bytes: int) -> int:
    return -(-size_bytes // ALIGNMENT_BYTES) * ALIGNMENT_BYTES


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
    STATE = "state"  # a library's own memory, such as a workspace: restored before every run, and never compared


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
    def is_working_memory(self) -> bool:
        """Whether it belongs to one way of doing the work, and not to the work itself."""
        return self.role in (Role.SCRATCH, Role.STATE)

    @property
    def is_internal(self) -> bool:
        """Whether capture found it and made up its name. Its size is then a wrapper's choice, and not the test's."""
        return self.name.startswith("<")

    @property
    def has_original(self) -> bool:
        """Whether a device keeps a copy of its contents, to restore it from."""
        return self.role in (Role.INOUT, Role.STATE)

    @property
    def is_restored(self) -> bool:
        """Before every run."""
        return self.has_original or bool(self.fill)

    @property
    def is_undefined(self) -> bool:
        """Whether a run must not depend on what it holds at the start."""
        return self.role is not Role.INPUT and not self.is_restored

    @cached_property
    def layout(self) -> str:
        return f"{self.dtype}{list(self.shape)}"
