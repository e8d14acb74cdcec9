"""A test's baseline, to and from the JSON file that holds it."""

from collections.abc import Callable, Iterable, Mapping
from dataclasses import asdict, dataclass, field, replace

import msgspec

from pytest_gpuperf.baselines import document as file
from pytest_gpuperf.baselines import limits, schema
from pytest_gpuperf.baselines.document import BASELINE
from pytest_gpuperf.baselines.programs import (
    build_record,
    distinct_codes,
    keeps_binaries_apart,
    oldest_format,
    read_program,
)
from pytest_gpuperf.model.hardware import Hardware
from pytest_gpuperf.model.program import Program
from pytest_gpuperf.model.steps import Code
from pytest_gpuperf.toolchain.tools import in_parallel

# In the file, its calls, a call, a build and one of its lists: so a launch or a kernel gets one line.
_LAUNCH_DEPTH = 5
FindCubin = Callable[[Code], bytes | None]  # None for a closed binary that is gone


@dataclass(frozen=True)
class ReferenceBuild:
    """Another build of the same race, and how many times as long as that a build with no binary took."""

    build: str
    fingerprint: str
    ratio: float
    bounds: tuple[float, float] | None = None  # of the ratio; format 2 has none

    @property
    def low(self) -> float:
        return self.bounds[0] if self.bounds else self.ratio

    @property
    def high(self) -> float:
        return self.bounds[1] if self.bounds else self.ratio

    @property
    def bounds_suffix(self) -> str:
        """To follow the ratio in a sentence."""
        return f" (from {self.low:.4g} to {self.high:.4g})" if self.bounds else ""


@dataclass(frozen=True)
class Timing:
    samples_us: tuple[float, ...]
    method: str
    environment: dict[str, str]
    reference_build: ReferenceBuild | None = None
    busy_us: float | None = None  # the GPU's own work, if the samples include the host's
    is_isolated: bool = False  # as `Sampling` has it

    @property
    def how(self) -> str:
        """Only times that agree in this can be compared."""
        return self.method if self.is_isolated else f"{self.method} (not isolated)"


@dataclass(frozen=True)
class Entry:
    """One build, whole: if its program is replayable, that can run with nothing but today's arrays.

    A captured program is read without its binaries, which `with_binaries` loads.
    """

    program: Program
    cache: str
    toolkit: str | None
    timing: Timing | None
    peak_bytes: int | None = None  # the most memory that a callable had allocated at once
    find_cubin: FindCubin | None = field(default=None, compare=False, repr=False)  # from the store that read it
    waits: bool | None = None  # whether a captured callable waited for the GPU, which its replay does not show

    def with_binaries(self) -> "Entry":
        """With all code at hand, but for closed code that the cache lacks. Raises BaselineError."""
        absent = {code.binary: code for code in distinct_codes(self.program) if not code.is_at_hand}
        if not absent or self.find_cubin is None:
            return self
        cubins = dict(zip(absent, in_parallel(self.find_cubin, absent.values()), strict=True))
        loaded = {}
        for code in distinct_codes(self.program):
            if cubin := cubins.get(code.binary):
                loaded[code] = replace(code, cubin=cubin, absent=None)
        return replace(self, program=self.program.with_codes(loaded))

    @property
    def reference_build(self) -> ReferenceBuild | None:
        return self.timing.reference_build if self.timing else None

    @property
    def can_gate(self) -> bool:
        """Whether it gives a later run anything to compare with."""
        return self.program.is_replayable or self.timing is not None


Calls = dict[str, dict[str, Entry]]  # by the call's name ("" for none), then the build's


@dataclass(frozen=True)
class Baseline:
    test: str
    hardware: Hardware
    calls: Calls

    @property
    def entries(self) -> list[Entry]:
        return [entry for builds in self.calls.values() for entry in builds.values()]

    @property
    def open_codes(self) -> list[Code]:
        """One for each binary that it needs in the folder of binaries."""
        by_binary = {}
        for entry in self.entries:
            if keeps_binaries_apart(entry.program):
                for code in distinct_codes(entry.program):
                    if not code.is_closed and (code.is_at_hand or code.binary not in by_binary):
                        by_binary[code.binary] = code
        return list(by_binary.values())


def _timing_record(timing: Timing) -> schema.TimingRecord:
    record = schema.TimingRecord(timing.samples_us, timing.method, timing.environment, isolated=timing.is_isolated)
    if timing.reference_build:
        record.yardstick = schema.ReferenceBuildRecord(**asdict(timing.reference_build))
    if timing.busy_us is not None:
        record.busy_us = timing.busy_us
    return record


def _build_record(entry: Entry) -> schema.BuildRecord:
    record = build_record(entry.program, entry.cache, entry.toolkit)
    record.timing = _timing_record(entry.timing) if entry.timing else None
    record.peak_bytes, record.waits = entry.peak_bytes, entry.waits
    return record


def _oldest_format(entry: Entry) -> int:
    has_bounds = entry.reference_build is not None and entry.reference_build.bounds is not None
    is_isolated = entry.timing is not None and entry.timing.is_isolated
    if has_bounds or is_isolated or entry.peak_bytes is not None:
        return 3
    return oldest_format(entry.program)


def _excess(calls: Mapping[str, Mapping[str, schema.BuildRecord]]) -> str | None:
    return limits.excess(build for builds in calls.values() for build in builds.values())


def _inline_cubins(programs: Iterable[Program]) -> set[bytes]:
    cubins = set()
    for program in programs:
        if not keeps_binaries_apart(program):
            cubins |= {launch.code.cubin for launch in program.launches}
    return cubins


def _too_large() -> ValueError:
    return ValueError(
        f"it would pass the limits of {file.LARGEST_FILE_BYTES >> 20} MB for a file and "
        f"{file.LARGEST_BINARIES_BYTES >> 20} MB for its binaries; split the test"
    )


def dumps(baseline: Baseline, project: str | None = None) -> bytes:
    """Raises ValueError for what `loads` would refuse."""
    programs = [entry.program for entry in baseline.entries]
    cubins = _inline_cubins(programs)
    if sum(map(len, cubins)) > file.LARGEST_BINARIES_BYTES:
        raise _too_large()
    calls = {}
    for call, builds in baseline.calls.items():
        calls[call] = {name: _build_record(entry) for name, entry in builds.items()}
    if excess := _excess(calls):
        raise ValueError(f"{excess}; split the test")
    version = max(map(_oldest_format, baseline.entries), default=1)
    hardware = schema.HardwareRecord.of(baseline.hardware)
    document = schema.BaselineFile(version, baseline.test, hardware, calls, file.pack(cubins), project)
    if any(map(keeps_binaries_apart, programs)):
        data = file.to_compact_json(document, deepest=_LAUNCH_DEPTH)
    else:
        data = file.to_json(document, indent=1, sort_keys=True)
    if len(data) > file.LARGEST_FILE_BYTES:
        raise _too_large()
    return data


def _read_timing(record: schema.TimingRecord) -> Timing:
    timing = Timing(record.samples_us, record.method, record.environment, is_isolated=record.isolated)
    if record.yardstick is not msgspec.UNSET:
        timing = replace(timing, reference_build=ReferenceBuild(**msgspec.structs.asdict(record.yardstick)))
    if record.busy_us is not msgspec.UNSET:
        timing = replace(timing, busy_us=record.busy_us)
    return timing


def _read_entry(record: schema.BuildRecord, cubins: Mapping[str, bytes], find_cubin: FindCubin | None) -> Entry:
    timing = _read_timing(record.timing) if record.timing else None
    program = read_program(record, cubins)
    return Entry(program, record.cache, record.toolkit, timing, record.peak_bytes, find_cubin, record.waits)


def loads(data: bytes, find_cubin: FindCubin | None = None) -> Baseline:
    """Raises UnreadableError, saying what is wrong and what to do."""
    parsed = file.parse(data)
    with file.explained(BASELINE):
        document = msgspec.convert(parsed, schema.BaselineFile)
        if excess := _excess(document.calls):
            raise file.UnreadableError(f"{excess}. {BASELINE.remedy}")
        cubins = file.unpack(document.binaries)
        calls = {}
        for call, builds in document.calls.items():
            calls[call] = {name: _read_entry(record, cubins, find_cubin) for name, record in builds.items()}
        return Baseline(document.test, document.hardware.read(), calls)
