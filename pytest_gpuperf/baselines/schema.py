"""The JSON of baseline and recipe files, field by field. docs/reference/formats.md describes it.

A field with a default is left out where it has that value, so a file holds only what its format knows.
"""

import sys
from typing import Annotated, Any, Literal

from msgspec import UNSET, Meta, Struct, UnsetType

from pytest_gpuperf.model.buffers import Role
from pytest_gpuperf.model.hardware import Hardware
from pytest_gpuperf.model.targets import is_arch

Count = Annotated[int, Meta(ge=0, le=2**63 - 1)]
Size = Annotated[int, Meta(ge=1, le=2**63 - 1)]
Sizes = tuple[Size, Size, Size]
Positive = Annotated[float, Meta(gt=0, le=sys.float_info.max)]
Duration = Annotated[float, Meta(ge=0, le=sys.float_info.max)]
Hex = str
BinaryId = Annotated[str, Meta(pattern=r"\A[0-9a-f]{16}\Z")]  # it becomes a file's name


class Record(Struct, omit_defaults=True):
    pass


class HardwareRecord(Record):
    model: str
    arch: str
    sm_count: Count

    @classmethod
    def of(cls, hardware: Hardware) -> "HardwareRecord":
        return cls(hardware.model, hardware.arch, hardware.sm_count)

    def read(self) -> Hardware:
        if not is_arch(self.arch):
            raise ValueError(f"arch is {self.arch!r:.40}")
        return Hardware(self.model, self.arch, self.sm_count)


class ArrayRecord(Record):
    name: str
    role: Role
    shape: tuple[Count, ...]
    dtype: str
    size_bytes: Count
    fill: Hex | None
    checksum: str | None


class AddressRecord(Record):
    array: str
    offset_bytes: Count


class TensorMapRecord(Record):
    dtype: Literal["uint8", "uint16", "uint32", "uint64", "int32", "int64", "float16", "float32", "float64", "bfloat16"]
    shape: tuple[Count, ...]
    strides_bytes: tuple[Count, ...]
    box: tuple[Count, ...]
    element_strides: tuple[Count, ...]
    swizzle_bytes: Literal[0, 32, 64, 128]
    l2_promotion_bytes: Literal[0, 64, 128, 256]
    fills_with_nan: bool


class PointerRecord(Record):
    at: Count
    to: AddressRecord
    tensor_map: TensorMapRecord | None = None


class ArgumentRecord(Record):
    """It has either `array`, for a pointer to a whole one, or `bytes`."""

    parameter: str
    array: str | None = None
    bytes: Hex | None = None  # from format 3, with runs of zeros counted
    pointers: tuple[PointerRecord, ...] = ()  # format 3


class LaunchRecord(Record):
    binary: str
    kernel: str
    entry: str
    code_hash: str
    registers: Count
    spill_store_bytes: Count | None
    spill_load_bytes: Count | None
    local_bytes: Count
    shared_bytes: Count
    grid: Sizes
    block: Sizes
    shared_mem: Count
    arguments: list[ArgumentRecord]
    cooperative: bool = False  # format 2
    in_graph: bool = False  # format 2
    cluster: Sizes | None = None  # format 3
    programmatic: bool = False  # format 3


class KernelRecord(Record):
    """Of a captured program, whose binaries are files of their own. Format 3."""

    binary: BinaryId
    binary_bytes: Count
    kernel: str
    entry: str
    code_hash: str
    registers: Count
    local_bytes: Count
    shared_bytes: Count
    spill_store_bytes: Count | None = None
    spill_load_bytes: Count | None = None
    is_closed: bool = False


class CapturedLaunchRecord(Record):
    """Format 3."""

    kernel: Count  # its position among the build's
    grid: Sizes
    block: Sizes
    arguments: list[ArgumentRecord]
    shared_mem: Count = 0
    cooperative: bool = False
    in_graph: bool = False
    cluster: Sizes | None = None
    programmatic: bool = False


class VariableRecord(Record):
    launch: Count
    symbol: str
    section: str
    offset_bytes: Count


class MemoryStepRecord(Record):
    """It has one of `to` and `to_variable`, and one of `fill`, `source` and `value`."""

    size_bytes: Count
    after_launches: Count | None  # None for one that comes before the run, outside its time
    to: AddressRecord | None = None
    to_variable: VariableRecord | None = None
    fill: Hex | None = None
    source: AddressRecord | None = None
    value: ArgumentRecord | None = None


class ReferenceBuildRecord(Record):
    build: str
    fingerprint: str
    ratio: Positive
    bounds: tuple[Positive, Positive] | None = None  # format 3


class TimingRecord(Record):
    samples_us: Annotated[tuple[Positive, ...], Meta(min_length=1)]
    method: str
    environment: dict[str, str]
    yardstick: ReferenceBuildRecord | UnsetType = UNSET  # format 2
    busy_us: Duration | UnsetType = UNSET  # format 2
    isolated: bool = False  # format 3


class BuildRecord(Record):
    arrays: list[ArrayRecord]
    launches: list[LaunchRecord]
    cache: str
    toolkit: str | None
    timing: TimingRecord | None
    callable: str | None = None  # format 2
    memory_steps: tuple[MemoryStepRecord, ...] = ()  # format 3
    captured_from: str | None = None  # format 3
    kernels: tuple[KernelRecord, ...] = ()  # format 3
    captured_launches: tuple[CapturedLaunchRecord, ...] = ()  # format 3, in place of `launches`
    peak_bytes: Count | None = None  # format 3
    waits: bool | None = None  # format 3


class BaselineFile(Record):
    format: int
    test: str
    hardware: HardwareRecord
    calls: dict[str, dict[str, BuildRecord]]
    binaries: dict[str, str]
    project: str | None = None


class SentBinary(Record):
    """A binary's file, on its way from a remote worker."""

    format: int
    hardware: HardwareRecord
    binary: BinaryId
    xz: bytes


class FoundForRecord(Record):
    toolkit: str | None
    vendor: str
    optimized: str


class RecipeRecord(Record):
    build: Literal["vendor", "specialize"]
    settings: dict[str, Any]  # msgspec would not name the one that is at fault
    measured: dict[str, Any]
    found_for: FoundForRecord


class RecipeFile(Record):
    format: int
    test: str
    hardware: HardwareRecord
    recipes: dict[str, RecipeRecord]
    project: str | None = None
