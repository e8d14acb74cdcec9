"""A program to and from the records of a baseline file. Reading raises ValueError for one that could not run."""

from collections import defaultdict
from collections.abc import Mapping
from dataclasses import asdict, dataclass, replace

import msgspec

from pytest_gpuperf.baselines import schema
from pytest_gpuperf.baselines.document import REMEDY, UnreadableError, binary_id
from pytest_gpuperf.model.arguments import Address, Argument, Pointer, Tiling
from pytest_gpuperf.model.buffers import Buffer
from pytest_gpuperf.model.program import Program
from pytest_gpuperf.model.steps import (
    Attributes,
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


def oldest_format(program: Program) -> int:
    """That holds it, so that earlier releases read all that they can run."""
    attributes = [launch.call.attributes for launch in program.launches]
    has_memory_steps = program.setup or any(isinstance(step, Fill | Copy) for step in program.steps)
    is_plain = all(argument.is_plain for argument in program.arguments)
    if program.captured_from or has_memory_steps or not is_plain or any(each.cluster for each in attributes):
        return 3
    if program.host_call or any(each.cooperative or each.in_graph for each in attributes):
        return 2
    return 1


def array_record(buffer: Buffer) -> schema.ArrayRecord:
    fill = buffer.fill.hex() if buffer.fill else None
    return schema.ArrayRecord(
        buffer.name, buffer.role, buffer.shape, buffer.dtype, buffer.size_bytes, fill, buffer.checksum
    )


def _address_record(address: Address) -> schema.AddressRecord:
    return schema.AddressRecord(address.buffer, address.offset_bytes)


def _pointer_record(pointer: Pointer) -> schema.PointerRecord:
    tensor_map = schema.TensorMapRecord(**asdict(pointer.tiling)) if pointer.tiling else None
    return schema.PointerRecord(pointer.at, _address_record(pointer.address), tensor_map)


def _argument_record(argument: Argument) -> schema.ArgumentRecord:
    if argument.whole_buffer is not None:
        return schema.ArgumentRecord(argument.name, array=argument.whole_buffer)
    pointers = tuple(map(_pointer_record, argument.pointers))
    return schema.ArgumentRecord(argument.name, bytes=argument.data.hex(), pointers=pointers)


def launch_record(launch: KernelLaunch) -> schema.LaunchRecord:
    code, call = asdict(launch.code), launch.call
    return schema.LaunchRecord(
        binary=binary_id(code.pop("cubin")),
        grid=call.grid,
        block=call.block,
        shared_mem=call.shared_mem,
        arguments=list(map(_argument_record, call.arguments)),
        **code,
        **asdict(call.attributes),
    )


def _memory_step_record(step: MemoryStep, after_launches: int | None) -> schema.MemoryStepRecord:
    record = schema.MemoryStepRecord(step.size_bytes, after_launches)
    if isinstance(step.target, Variable):
        record.to_variable = schema.VariableRecord(**asdict(step.target))
    else:
        record.to = _address_record(step.target)
    if isinstance(step, Fill):
        record.fill = step.pattern.hex()
    elif isinstance(step.source, Argument):
        record.value = _argument_record(step.source)
    else:
        record.source = _address_record(step.source)
    return record


def memory_step_records(program: Program) -> tuple[schema.MemoryStepRecord, ...]:
    records = [_memory_step_record(step, None) for step in program.setup]
    launches = 0
    for step in program.steps:
        if isinstance(step, KernelLaunch):
            launches += 1
        elif isinstance(step, Fill | Copy):
            records.append(_memory_step_record(step, launches))
    return tuple(records)


def read_program(build: schema.BuildRecord, cubins: Mapping[str, bytes]) -> Program:
    buffers = {record.name: _read_buffer(record) for record in build.arrays}
    if build.callable is not None:
        return Program.of([HostCall(build.callable)], buffers.values())
    if not build.launches:
        raise ValueError("a build has no launches")

    reader = _StepReader(buffers, cubins, len(build.launches))
    placed: dict[int | None, list[MemoryStep]] = defaultdict(list)
    for record in build.memory_steps:
        placed[record.after_launches].append(reader.memory_step(record))
    steps: list[Step] = [*placed[0]]
    for count, launch in enumerate(build.launches, start=1):
        steps += [reader.launch(launch), *placed[count]]
    return replace(Program.of(steps, buffers.values(), placed[None]), captured_from=build.captured_from)


def _read_buffer(record: schema.ArrayRecord) -> Buffer:
    fill = bytes.fromhex(record.fill) if record.fill else None
    return Buffer(record.name, record.role, record.shape, record.dtype, record.size_bytes, fill, record.checksum)


@dataclass(frozen=True)
class _StepReader:
    buffers: Mapping[str, Buffer]
    cubins: Mapping[str, bytes]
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
        data = bytes.fromhex(record.bytes)
        pointers = tuple(map(self.pointer, record.pointers))
        if any(pointer.at + pointer.size_bytes > len(data) for pointer in pointers):
            raise ValueError(f"a pointer lies outside the argument {record.parameter!r}")
        return Argument(record.parameter, data, pointers)

    def launch(self, record: schema.LaunchRecord) -> KernelLaunch:
        if record.binary not in self.cubins:
            raise UnreadableError(f"its binary {record.binary:.40} is missing. {REMEDY}")
        code = Code(
            record.kernel,
            record.entry,
            self.cubins[record.binary],
            record.code_hash,
            record.registers,
            record.spill_store_bytes,
            record.spill_load_bytes,
            record.local_bytes,
            record.shared_bytes,
            record.is_closed,
        )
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
