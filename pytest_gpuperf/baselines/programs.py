"""A program to and from the records of a baseline file. Reading raises ValueError for one that could not run."""

from collections import defaultdict
from collections.abc import Callable, Mapping, Sequence
from dataclasses import asdict, dataclass, replace
from typing import Any

import msgspec

from pytest_gpuperf.baselines import schema, zero_runs
from pytest_gpuperf.baselines.document import REMEDY, UnreadableError
from pytest_gpuperf.model.arguments import Address, Argument, Pointer, Tiling
from pytest_gpuperf.model.buffers import Buffer, Role
from pytest_gpuperf.model.program import Program
from pytest_gpuperf.model.steps import (
    Attributes,
    Binary,
    Call,
    Code,
    Copy,
    Fill,
    HostCall,
    KernelLaunch,
    MemoryStep,
    Step,
    Variable,
)

# What a Code and its record have under the same names.
_CODE_FIELDS = (
    "kernel",
    "entry",
    "code_hash",
    "registers",
    "spill_store_bytes",
    "spill_load_bytes",
    "local_bytes",
    "shared_bytes",
)
ToHex = Callable[[bytes], str]
AnyLaunchRecord = schema.LaunchRecord | schema.CapturedLaunchRecord


def distinct_codes(program: Program) -> list[Code]:
    """Unlike `Program.codes`, it keeps apart the kernels that only share a code hash."""
    return list(dict.fromkeys(launch.code for launch in program.launches))


def keeps_binaries_apart(program: Program) -> bool:
    """Whether its baseline only names them."""
    return program.captured_from is not None or any(launch.code.is_closed for launch in program.launches)


def oldest_format(program: Program) -> int:
    """That holds it, so that earlier releases read all that they can run."""
    attributes = [launch.call.attributes for launch in program.launches]
    has_memory_steps = program.setup or any(isinstance(step, Fill | Copy) for step in program.steps)
    has_state = any(buffer.role is Role.STATE for buffer in program.buffers)
    is_plain = all(argument.is_plain for argument in program.arguments)
    if keeps_binaries_apart(program) or has_memory_steps or has_state or not is_plain:
        return 3
    if any(each.cluster or each.programmatic for each in attributes):
        return 3
    if program.host_call or any(each.cooperative or each.in_graph for each in attributes):
        return 2
    return 1


def _array_record(buffer: Buffer) -> schema.ArrayRecord:
    fill = buffer.fill.hex() if buffer.fill else None
    return schema.ArrayRecord(
        buffer.name, buffer.role, buffer.shape, buffer.dtype, buffer.size_bytes, fill, buffer.checksum
    )


def _address_record(address: Address) -> schema.AddressRecord:
    return schema.AddressRecord(address.buffer, address.offset_bytes)


def _pointer_record(pointer: Pointer) -> schema.PointerRecord:
    tensor_map = schema.TensorMapRecord(**asdict(pointer.tiling)) if pointer.tiling else None
    return schema.PointerRecord(pointer.at, _address_record(pointer.address), tensor_map)


def _argument_record(argument: Argument, to_hex: ToHex) -> schema.ArgumentRecord:
    if argument.whole_buffer is not None:
        return schema.ArgumentRecord(argument.name, array=argument.whole_buffer)
    pointers = tuple(map(_pointer_record, argument.pointers))
    return schema.ArgumentRecord(argument.name, bytes=to_hex(argument.data), pointers=pointers)


def _code_fields(source: Code | schema.LaunchRecord | schema.KernelRecord) -> dict[str, Any]:
    return {name: getattr(source, name) for name in _CODE_FIELDS}


def _launch_record(launch: KernelLaunch) -> schema.LaunchRecord:
    code, call = launch.code, launch.call
    return schema.LaunchRecord(
        binary=code.binary.id,
        grid=call.grid,
        block=call.block,
        shared_mem=call.shared_mem,
        arguments=[_argument_record(argument, bytes.hex) for argument in call.arguments],
        **_code_fields(code),
        **asdict(call.attributes),
    )


def _kernel_record(code: Code) -> schema.KernelRecord:
    return schema.KernelRecord(code.binary.id, code.binary.size_bytes, is_closed=code.is_closed, **_code_fields(code))


def _captured_launch_record(call: Call, kernel: int) -> schema.CapturedLaunchRecord:
    arguments = [_argument_record(argument, zero_runs.to_hex) for argument in call.arguments]
    return schema.CapturedLaunchRecord(
        kernel, call.grid, call.block, arguments, call.shared_mem, **asdict(call.attributes)
    )


def _memory_step_record(step: MemoryStep, after_launches: int | None, to_hex: ToHex) -> schema.MemoryStepRecord:
    record = schema.MemoryStepRecord(step.size_bytes, after_launches)
    if isinstance(step.target, Variable):
        record.to_variable = schema.VariableRecord(**asdict(step.target))
    else:
        record.to = _address_record(step.target)
    if isinstance(step, Fill):
        record.fill = step.pattern.hex()
    elif isinstance(step.source, Argument):
        record.value = _argument_record(step.source, to_hex)
    else:
        record.source = _address_record(step.source)
    return record


def _memory_step_records(program: Program, to_hex: ToHex) -> tuple[schema.MemoryStepRecord, ...]:
    records = [_memory_step_record(step, None, to_hex) for step in program.setup]
    launches = 0
    for step in program.steps:
        if isinstance(step, KernelLaunch):
            launches += 1
        elif isinstance(step, Fill | Copy):
            records.append(_memory_step_record(step, launches, to_hex))
    return tuple(records)


def build_record(program: Program, cache: str, toolkit: str | None) -> schema.BuildRecord:
    """With no timing yet."""
    arrays = list(map(_array_record, program.buffers))
    record = schema.BuildRecord(arrays, [], cache, toolkit, timing=None, captured_from=program.captured_from)
    if program.host_call:
        record.callable = program.host_call.name
    if not keeps_binaries_apart(program):
        record.launches = list(map(_launch_record, program.launches))
        record.memory_steps = _memory_step_records(program, bytes.hex)
        return record
    positions = {code: position for position, code in enumerate(distinct_codes(program))}
    record.kernels = tuple(map(_kernel_record, positions))
    record.captured_launches = tuple(
        _captured_launch_record(launch.call, positions[launch.code]) for launch in program.launches
    )
    record.memory_steps = _memory_step_records(program, zero_runs.to_hex)
    return record


def read_program(build: schema.BuildRecord, cubins: Mapping[str, bytes]) -> Program:
    buffers = {record.name: _read_buffer(record) for record in build.arrays}
    if build.callable is not None:
        return Program.of([HostCall(build.callable)], buffers.values())
    if build.launches and build.captured_launches:
        raise ValueError("a build has launches of both kinds")
    launches: Sequence[AnyLaunchRecord] = build.launches or build.captured_launches
    if not launches:
        raise ValueError("a build has no launches")

    reader = _StepReader(buffers, cubins, list(map(_read_kernel, build.kernels)), len(launches))
    placed: dict[int | None, list[MemoryStep]] = defaultdict(list)
    for record in build.memory_steps:
        placed[record.after_launches].append(reader.memory_step(record))
    steps: list[Step] = [*placed[0]]
    for count, launch in enumerate(launches, start=1):
        steps += [reader.launch(launch), *placed[count]]
    return replace(Program.of(steps, buffers.values(), placed[None]), captured_from=build.captured_from)


def _read_kernel(record: schema.KernelRecord) -> Code:
    binary = Binary(record.binary, record.binary_bytes)
    return Code(cubin=b"", is_closed=record.is_closed, absent=binary, **_code_fields(record))


def _read_buffer(record: schema.ArrayRecord) -> Buffer:
    fill = bytes.fromhex(record.fill) if record.fill else None
    return Buffer(record.name, record.role, record.shape, record.dtype, record.size_bytes, fill, record.checksum)


@dataclass(frozen=True)
class _StepReader:
    buffers: Mapping[str, Buffer]
    cubins: Mapping[str, bytes]
    kernels: Sequence[Code]
    launches: int

    def address(self, record: schema.AddressRecord, size_bytes: int = 0) -> Address:
        if record.array not in self.buffers:
            raise ValueError(f"a launch uses the array {record.array!r}, which is not listed")
        if record.offset_bytes + size_bytes > self.buffers[record.array].size_bytes:
            raise ValueError(f"a step reaches past the end of the array {record.array!r}")
        return Address(record.array, record.offset_bytes)

    def pointer(self, record: schema.PointerRecord) -> Pointer:
        tiling = Tiling(**msgspec.structs.asdict(record.tensor_map)) if record.tensor_map else None
        return Pointer(record.at, self.address(record.to), tiling)

    def argument(self, record: schema.ArgumentRecord) -> Argument:
        if record.array is not None:
            return Argument.pointing_at(record.parameter, self.address(schema.AddressRecord(record.array, 0)).buffer)
        if record.bytes is None:
            raise ValueError(f"the argument {record.parameter!r} has neither an array nor bytes")
        data = zero_runs.from_hex(record.bytes)
        pointers = tuple(map(self.pointer, record.pointers))
        if any(pointer.at + pointer.size_bytes > len(data) for pointer in pointers):
            raise ValueError(f"a pointer lies outside the argument {record.parameter!r}")
        return Argument(record.parameter, data, pointers)

    def _code(self, record: AnyLaunchRecord) -> Code:
        if isinstance(record, schema.CapturedLaunchRecord):
            if record.kernel >= len(self.kernels):
                raise ValueError("a launch uses a kernel that is not listed")
            return self.kernels[record.kernel]
        if record.binary not in self.cubins:
            raise UnreadableError(f"its binary {record.binary:.40} is missing. {REMEDY}")
        return Code(cubin=self.cubins[record.binary], **_code_fields(record))

    def launch(self, record: AnyLaunchRecord) -> KernelLaunch:
        code = self._code(record)
        arguments = tuple(map(self.argument, record.arguments))
        attributes = Attributes(record.cooperative, record.in_graph, record.cluster, record.programmatic)
        return KernelLaunch(code, Call(record.grid, record.block, record.shared_mem, arguments, attributes))

    def memory_step(self, record: schema.MemoryStepRecord) -> MemoryStep:
        target, size_bytes = self._target(record), record.size_bytes
        if (record.after_launches or 0) > self.launches:
            raise ValueError("a fill or a copy follows a launch that is not listed")
        if record.source:
            return Copy(target, self.address(record.source, size_bytes), size_bytes)
        if record.value and len((value := self.argument(record.value)).data) == size_bytes:
            return Copy(target, value, size_bytes)
        pattern = bytes.fromhex(record.fill or "")
        if pattern and size_bytes % len(pattern) == 0:
            return Fill(target, pattern, size_bytes)
        raise ValueError("a fill or a copy has no source that fits its size")

    def _target(self, record: schema.MemoryStepRecord) -> Address | Variable:
        if record.to:
            return self.address(record.to, record.size_bytes)
        if record.to_variable and record.to_variable.launch < self.launches:
            return Variable(**msgspec.structs.asdict(record.to_variable))
        raise ValueError("a fill or a copy has no target")
