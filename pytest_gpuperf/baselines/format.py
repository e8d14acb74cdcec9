"""A test's baseline, and the JSON file that holds it. docs/baselines.md describes the format."""

import json
import math
from dataclasses import asdict, dataclass
from typing import Any, TypeVar

from pytest_gpuperf.baselines import document as file
from pytest_gpuperf.baselines.document import BASELINE, REMEDY, UnreadableError, binary_id
from pytest_gpuperf.settings import ARCH
from pytest_gpuperf.workload.hardware import Hardware
from pytest_gpuperf.workload.kernel import Dim3
from pytest_gpuperf.workload.program import MANNERS, Argument, Buffer, Call, Code, Program, PythonCall, Role, Step

T = TypeVar("T")


@dataclass(frozen=True)
class Yardstick:
    """Another build of the same race, and how many times as long as that a callable took."""

    build: str
    fingerprint: str
    ratio: float


@dataclass(frozen=True)
class Timing:
    samples_us: tuple[float, ...]
    method: str
    environment: dict[str, str]
    yardstick: Yardstick | None = None
    busy_us: float | None = None  # the GPU's own work, if the samples include the host's


@dataclass(frozen=True)
class Entry:
    """One build, whole: unless it is a callable, it can be run with nothing but today's arrays."""

    program: Program
    cache: str
    toolkit: str | None
    timing: Timing | None


Calls = dict[str, dict[str, Entry]]  # by the call's name ("" for none), then the build's


@dataclass(frozen=True)
class Baseline:
    test: str
    hardware: Hardware
    calls: Calls


def _step_data(step: Step) -> dict[str, Any]:
    code = asdict(step.code)
    return {
        "binary": binary_id(code.pop("cubin")),
        **code,
        "grid": step.call.grid,
        "block": step.call.block,
        "shared_mem": step.call.shared_mem,
        **dict.fromkeys(step.call.manner, True),
        "arguments": [
            {
                "parameter": a.parameter,
                **({"array": a.value} if isinstance(a.value, str) else {"bytes": a.value.hex()}),
            }
            for a in step.call.arguments
        ],
    }


def _entry_data(entry: Entry) -> dict[str, Any]:
    return {
        "arrays": [{**asdict(b), "fill": b.fill and b.fill.hex()} for b in entry.program.buffers],
        "launches": [_step_data(step) for step in entry.program.steps],
        "cache": entry.cache,
        "toolkit": entry.toolkit,
        "timing": entry.timing and {name: value for name, value in asdict(entry.timing).items() if value is not None},
        **({"callable": entry.program.python.name} if entry.program.python else {}),
    }


def _format_of(entry: Entry) -> int:
    """The oldest that holds it, so that earlier releases read all that they can run."""
    return 2 if entry.program.python or any(step.call.manner for step in entry.program.steps) else 1


def dumps(baseline: Baseline) -> bytes:
    entries = [entry for builds in baseline.calls.values() for entry in builds.values()]
    cubins = {step.code.cubin for entry in entries for step in entry.program.steps}
    document = {
        "format": max(map(_format_of, entries), default=1),
        "test": baseline.test,
        "hardware": asdict(baseline.hardware),
        "calls": {
            call: {build: _entry_data(entry) for build, entry in builds.items()}
            for call, builds in baseline.calls.items()
        },
        "binaries": file.pack(cubins),
    }
    data = json.dumps(document, indent=1, sort_keys=True).encode() + b"\n"
    if len(data) > file.LARGEST_FILE_BYTES or sum(map(len, cubins)) > file.LARGEST_BINARIES_BYTES:
        raise ValueError(
            f"it would pass the limits of {file.LARGEST_FILE_BYTES >> 20} MB for a file and "
            f"{file.LARGEST_BINARIES_BYTES >> 20} MB for its binaries; split the test"
        )
    return data


def required(data: dict[str, Any], key: str, kind: type[T]) -> T:
    value = data[key]
    if type(value) is not kind or (isinstance(value, int) and not 0 <= value < 2**63):
        raise TypeError(f"{key} is {value!r:.40}")
    return value


def _optional(data: dict[str, Any], key: str, kind: type[T]) -> T | None:
    return None if data[key] is None else required(data, key, kind)


def _sizes(data: dict[str, Any], key: str) -> tuple[int, ...]:
    return tuple(required({key: size}, key, int) for size in required(data, key, list))


def _dim3(data: dict[str, Any], key: str) -> Dim3:
    x, y, z = _sizes(data, key)
    if not x * y * z:
        raise ValueError(f"{key} is empty")
    return x, y, z


def _step(data: dict[str, Any], cubins: dict[str, bytes]) -> Step:
    if (binary := required(data, "binary", str)) not in cubins:
        raise UnreadableError(f"its binary {binary:.40} is missing. {REMEDY}")
    code = Code(
        required(data, "kernel", str),
        required(data, "entry", str),
        cubins[binary],
        required(data, "code_hash", str),
        required(data, "registers", int),
        _optional(data, "spill_store_bytes", int),
        _optional(data, "spill_load_bytes", int),
        required(data, "local_bytes", int),
        required(data, "shared_bytes", int),
    )
    arguments = tuple(
        Argument(
            required(a, "parameter", str), required(a, "array", str) if "array" in a else bytes.fromhex(a["bytes"])
        )
        for a in data["arguments"]
    )
    manner = {name: required(data, name, bool) for name in MANNERS if name in data}
    return Step(
        code, Call(_dim3(data, "grid"), _dim3(data, "block"), required(data, "shared_mem", int), arguments, **manner)
    )


def _buffer(data: dict[str, Any]) -> Buffer:
    return Buffer(
        required(data, "name", str),
        Role(data["role"]),
        _sizes(data, "shape"),
        required(data, "dtype", str),
        required(data, "size_bytes", int),
        None if data["fill"] is None else bytes.fromhex(data["fill"]),
        _optional(data, "checksum", str),
    )


def _timing(data: dict[str, Any]) -> Timing:
    samples = tuple(map(float, required(data, "samples_us", list)))
    if not samples or not all(0 < sample < math.inf for sample in samples):
        raise ValueError("samples_us must hold positive times")
    environment = {name: str(value) for name, value in required(data, "environment", dict).items()}
    yardstick = _yardstick(required(data, "yardstick", dict)) if "yardstick" in data else None
    busy_us = float(data["busy_us"]) if "busy_us" in data else None
    if busy_us is not None and not 0 <= busy_us < math.inf:
        raise ValueError("busy_us must be a time")
    return Timing(samples, required(data, "method", str), environment, yardstick, busy_us)


def _yardstick(data: dict[str, Any]) -> Yardstick:
    if not 0 < (ratio := float(data["ratio"])) < math.inf:
        raise ValueError("a yardstick's ratio must be positive")
    return Yardstick(required(data, "build", str), required(data, "fingerprint", str), ratio)


def _entry(data: dict[str, Any], cubins: dict[str, bytes]) -> Entry:
    buffers = {buffer.name: buffer for buffer in map(_buffer, data["arrays"])}
    steps = [_step(step, cubins) for step in data["launches"]]
    if lost := next((name for step in steps for name in step.call.buffer_names if name not in buffers), None):
        raise ValueError(f"a launch uses the array {lost!r}, which is not listed")
    program = Program.of(steps, buffers)
    if "callable" in data:
        program = Program((), tuple(buffers.values()), PythonCall(required(data, "callable", str)))
    elif not program.steps:
        raise ValueError("a build has no launches")
    timing = None if data["timing"] is None else _timing(data["timing"])
    return Entry(program, required(data, "cache", str), _optional(data, "toolkit", str), timing)


def loads(data: bytes) -> Baseline:
    """Raises UnreadableError, saying what is wrong and what to do."""
    document = file.parse(data)
    with file.explained(BASELINE):
        return _baseline(document)


def hardware_from(document: dict[str, Any]) -> Hardware:
    card = document["hardware"]
    if not ARCH.fullmatch(required(card, "arch", str)):
        raise ValueError(f"arch is {card['arch']!r:.40}")
    return Hardware(required(card, "model", str), required(card, "arch", str), required(card, "sm_count", int))


def _baseline(document: dict[str, Any]) -> Baseline:
    cubins = file.unpack(required(document, "binaries", dict))
    return Baseline(
        required(document, "test", str),
        hardware_from(document),
        {
            call: {build: _entry(entry, cubins) for build, entry in builds.items()}
            for call, builds in document["calls"].items()
        },
    )
