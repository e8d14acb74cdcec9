"""A test's baseline, and the JSON file that holds it. docs/baselines.md describes the format."""

import base64
import hashlib
import json
import lzma
from dataclasses import asdict, dataclass
from typing import Any, TypeVar

from pytest_gpuperf.files import decode
from pytest_gpuperf.workload.hardware import Hardware
from pytest_gpuperf.workload.kernel import Dim3
from pytest_gpuperf.workload.program import Argument, Buffer, Call, Code, Program, Role, Step

T = TypeVar("T")

FORMAT = 1
_LARGEST_CUBIN_BYTES = 256 << 20


@dataclass(frozen=True)
class Timing:
    samples_us: tuple[float, ...]
    method: str
    environment: dict[str, str]


@dataclass(frozen=True)
class Entry:
    """One build, whole: it can be run with nothing but today's arrays."""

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


def _binary_id(cubin: bytes) -> str:
    return hashlib.sha256(cubin).hexdigest()[:16]


def _step_data(step: Step) -> dict[str, Any]:
    code = asdict(step.code)
    return {
        "binary": _binary_id(code.pop("cubin")),
        **code,
        "grid": step.call.grid,
        "block": step.call.block,
        "shared_mem": step.call.shared_mem,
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
        "timing": entry.timing and asdict(entry.timing),
    }


def dumps(baseline: Baseline) -> bytes:
    entries = [entry for builds in baseline.calls.values() for entry in builds.values()]
    cubins = {step.code.cubin for entry in entries for step in entry.program.steps}
    document = {
        "format": FORMAT,
        "test": baseline.test,
        "hardware": asdict(baseline.hardware),
        "calls": {
            call: {build: _entry_data(entry) for build, entry in builds.items()}
            for call, builds in baseline.calls.items()
        },
        "binaries": {_binary_id(cubin): base64.b64encode(lzma.compress(cubin)).decode() for cubin in cubins},
    }
    return json.dumps(document, indent=1, sort_keys=True).encode() + b"\n"


def _get(data: dict[str, Any], key: str, kind: type[T]) -> T:
    value = data[key]
    if not isinstance(value, kind):
        raise TypeError(f"{key} is {value!r:.40}")
    return value


def _optional(data: dict[str, Any], key: str, kind: type[T]) -> T | None:
    return None if data[key] is None else _get(data, key, kind)


def _dim3(data: dict[str, Any], key: str) -> Dim3:
    x, y, z = map(int, data[key])
    return x, y, z


def _cubin(name: str, text: str) -> bytes:
    cubin = lzma.LZMADecompressor().decompress(base64.b64decode(text), _LARGEST_CUBIN_BYTES)
    if _binary_id(cubin) != name:
        raise ValueError(f"the binary {name} is damaged")
    return cubin


def _step(data: dict[str, Any], cubins: dict[str, bytes]) -> Step:
    code = Code(
        _get(data, "kernel", str),
        _get(data, "entry", str),
        cubins[data["binary"]],
        _get(data, "code_hash", str),
        _get(data, "registers", int),
        _optional(data, "spill_store_bytes", int),
        _optional(data, "spill_load_bytes", int),
        _get(data, "local_bytes", int),
        _get(data, "shared_bytes", int),
    )
    arguments = tuple(
        Argument(_get(a, "parameter", str), _get(a, "array", str) if "array" in a else bytes.fromhex(a["bytes"]))
        for a in data["arguments"]
    )
    return Step(code, Call(_dim3(data, "grid"), _dim3(data, "block"), _get(data, "shared_mem", int), arguments))


def _buffer(data: dict[str, Any]) -> Buffer:
    return Buffer(
        _get(data, "name", str),
        Role(data["role"]),
        tuple(map(int, data["shape"])),
        _get(data, "dtype", str),
        _get(data, "size_bytes", int),
        None if data["fill"] is None else bytes.fromhex(data["fill"]),
        _optional(data, "checksum", str),
    )


def _timing(data: dict[str, Any]) -> Timing:
    samples = tuple(map(float, data["samples_us"]))
    if not samples or not all(0 < sample < float("inf") for sample in samples):
        raise ValueError("samples_us must hold positive times")
    return Timing(samples, _get(data, "method", str), _get(data, "environment", dict))


def _entry(data: dict[str, Any], cubins: dict[str, bytes]) -> Entry:
    buffers = {buffer.name: buffer for buffer in map(_buffer, data["arrays"])}
    program = Program.of((_step(step, cubins) for step in data["launches"]), buffers)
    if not program.steps:
        raise ValueError("a build has no launches")
    timing = None if data["timing"] is None else _timing(data["timing"])
    return Entry(program, _get(data, "cache", str), _optional(data, "toolkit", str), timing)


def loads(data: bytes) -> Baseline:
    """Raises ValueError, saying what is wrong and what to do."""
    text = decode(data)
    remedy = "Restore it from version control, or delete it and record again with --gpuperf-update."
    if "\n<<<<<<< " in f"\n{text}":
        raise ValueError("it has merge conflict markers. Keep one side whole, then run --gpuperf-update.")
    try:
        document = json.loads(text)
        version = _get(document, "format", int)
        if version == FORMAT:
            return _baseline(document)
    except KeyError as error:
        raise ValueError(f"it lacks {error}. {remedy}") from None
    except (ValueError, TypeError, AttributeError, OverflowError, RecursionError, lzma.LZMAError) as error:
        raise ValueError(f"it is damaged ({error}). {remedy}") from None
    raise ValueError(f"it has format {version}, and this release reads format {FORMAT}. Upgrade pytest-gpuperf.")


def _baseline(document: dict[str, Any]) -> Baseline:
    cubins = {name: _cubin(name, text) for name, text in document["binaries"].items()}
    card = document["hardware"]
    return Baseline(
        _get(document, "test", str),
        Hardware(_get(card, "model", str), _get(card, "arch", str), _get(card, "sm_count", int)),
        {
            call: {build: _entry(entry, cubins) for build, entry in builds.items()}
            for call, builds in document["calls"].items()
        },
    )
