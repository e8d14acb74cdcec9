"""A test's baseline, to and from the JSON file that holds it."""

from collections.abc import Mapping
from dataclasses import asdict, dataclass, replace

import msgspec

from pytest_gpuperf.baselines import document as file
from pytest_gpuperf.baselines import schema
from pytest_gpuperf.baselines.document import BASELINE
from pytest_gpuperf.baselines.programs import (
    array_record,
    launch_record,
    memory_step_records,
    oldest_format,
    read_program,
)
from pytest_gpuperf.model.hardware import Hardware
from pytest_gpuperf.model.program import Program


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


@dataclass(frozen=True)
class Timing:
    samples_us: tuple[float, ...]
    method: str
    environment: dict[str, str]
    reference_build: ReferenceBuild | None = None
    busy_us: float | None = None  # the GPU's own work, if the samples include the host's


@dataclass(frozen=True)
class Entry:
    """One build, whole: if its program is replayable, that can run with nothing but today's arrays."""

    program: Program
    cache: str
    toolkit: str | None
    timing: Timing | None
    peak_bytes: int | None = None  # the most memory that a callable had allocated at once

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


def _timing_record(timing: Timing) -> schema.TimingRecord:
    record = schema.TimingRecord(timing.samples_us, timing.method, timing.environment)
    if timing.reference_build:
        record.yardstick = schema.ReferenceBuildRecord(**asdict(timing.reference_build))
    if timing.busy_us is not None:
        record.busy_us = timing.busy_us
    return record


def _build_record(entry: Entry) -> schema.BuildRecord:
    program = entry.program
    return schema.BuildRecord(
        arrays=list(map(array_record, program.buffers)),
        launches=list(map(launch_record, program.launches)),
        cache=entry.cache,
        toolkit=entry.toolkit,
        timing=_timing_record(entry.timing) if entry.timing else None,
        callable=program.host_call.name if program.host_call else None,
        memory_steps=memory_step_records(program),
        captured_from=program.captured_from,
        peak_bytes=entry.peak_bytes,
    )


def _oldest_format(entry: Entry) -> int:
    has_bounds = entry.reference_build is not None and entry.reference_build.bounds is not None
    if has_bounds or entry.peak_bytes is not None:
        return 3
    return oldest_format(entry.program)


def dumps(baseline: Baseline, project: str | None = None) -> bytes:
    entries = [entry for builds in baseline.calls.values() for entry in builds.values()]
    cubins = {launch.code.cubin for entry in entries for launch in entry.program.launches}
    calls = {}
    for call, builds in baseline.calls.items():
        calls[call] = {name: _build_record(entry) for name, entry in builds.items()}
    version = max(map(_oldest_format, entries), default=1)
    hardware = schema.HardwareRecord.of(baseline.hardware)
    document = schema.BaselineFile(version, baseline.test, hardware, calls, file.pack(cubins), project)
    data = file.to_json(document, indent=1, sort_keys=True)
    if len(data) > file.LARGEST_FILE_BYTES or sum(map(len, cubins)) > file.LARGEST_BINARIES_BYTES:
        raise ValueError(
            f"it would pass the limits of {file.LARGEST_FILE_BYTES >> 20} MB for a file and "
            f"{file.LARGEST_BINARIES_BYTES >> 20} MB for its binaries; split the test"
        )
    return data


def _read_timing(record: schema.TimingRecord) -> Timing:
    timing = Timing(record.samples_us, record.method, record.environment)
    if record.yardstick is not msgspec.UNSET:
        timing = replace(timing, reference_build=ReferenceBuild(**msgspec.structs.asdict(record.yardstick)))
    if record.busy_us is not msgspec.UNSET:
        timing = replace(timing, busy_us=record.busy_us)
    return timing


def _read_entry(record: schema.BuildRecord, cubins: Mapping[str, bytes]) -> Entry:
    timing = _read_timing(record.timing) if record.timing else None
    return Entry(read_program(record, cubins), record.cache, record.toolkit, timing, record.peak_bytes)


def loads(data: bytes) -> Baseline:
    """Raises UnreadableError, saying what is wrong and what to do."""
    parsed = file.parse(data)
    with file.explained(BASELINE):
        document = msgspec.convert(parsed, schema.BaselineFile)
        cubins = file.unpack(document.binaries)
        calls = {}
        for call, builds in document.calls.items():
            calls[call] = {name: _read_entry(record, cubins) for name, record in builds.items()}
        return Baseline(document.test, document.hardware.read(), calls)
