"""Fits launches to their kernels' parameters, and gives each array a buffer and a name."""

import math
import zlib
from collections.abc import Collection, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, replace
from typing import TypeGuard

import numpy as np
from numpy.typing import NDArray

from pytest_gpuperf.errors import InputError
from pytest_gpuperf.workload.arrays import (
    ArrayArgument,
    InOut,
    Out,
    Output,
    Scratch,
    device_dtype,
    dtype_name,
    raw_bytes,
)
from pytest_gpuperf.workload.function import Invocation
from pytest_gpuperf.workload.kernel import Launch
from pytest_gpuperf.workload.parameters import Parameter, check_array, pack_value
from pytest_gpuperf.workload.program import Argument, Buffer, Call, Role, does_not_fit

Signed = tuple[Launch, Sequence[Parameter]]
MAIN = ""  # the variant name of the launches that the test is about


@dataclass(frozen=True)
class Workload:
    calls: dict[str, list[Call]]  # by variant
    buffers: dict[str, Buffer]
    contents: dict[str, NDArray[np.uint8]]  # of inputs, and of InOut arrays before a run
    outputs: dict[str, Output]
    arrays: dict[int, tuple[str, ArrayArgument]]  # by identity, with their names

    @property
    def names(self) -> dict[int, str]:
        return {identity: name for identity, (name, _) in self.arrays.items()}


def bind(
    variants: Mapping[str, Sequence[Signed]],
    memory_bytes: int | None = None,
    callables: Mapping[str, Invocation] | None = None,
    returned: Sequence[Out] = (),
) -> Workload:
    """Arrays larger than the GPU's `memory_bytes` are refused before any of them is read.

    `returned` are outputs that nothing is given.
    """
    callables = callables or {}
    arrays: dict[int, tuple[str, ArrayArgument]] = {}
    for launches in variants.values():
        for launch, parameters in launches:
            _check_count(launch, parameters)
        _name_arrays(launches, arrays)
    others = [pair for invocation in callables.values() for pair in invocation.arrays()]
    for wanted, array in (*others, *(("result", output) for output in returned)):
        arrays.setdefault(id(array), (_unused(wanted, {name for name, _ in arrays.values()}), array))
    names = {identity: name for identity, (name, _) in arrays.items()}
    calls = {
        variant: [_call(launch, parameters, names) for launch, parameters in launches]
        for variant, launches in variants.items()
    }
    sizes = {name: _size_bytes(array) for name, array in arrays.values()}
    if memory_bytes is not None and sum(sizes.values()) > memory_bytes:
        raise does_not_fit(sizes, sum(sizes.values()), f"{memory_bytes / 1e9:.2f} GB")
    contents = {
        name: raw_bytes(array.array if isinstance(array, InOut) else array)
        for name, array in arrays.values()
        if isinstance(array, np.ndarray | InOut)
    }
    outputs = {name: array for name, array in arrays.values() if isinstance(array, Out | InOut)}
    _check_outputs(calls, callables, set(outputs))
    with ThreadPoolExecutor() as pool:  # zlib lets other threads run
        checksums = dict(zip(contents, pool.map(zlib.crc32, (data.data for data in contents.values())), strict=True))
    buffers = {name: _buffer(name, array, checksums.get(name)) for name, array in arrays.values()}
    return Workload(calls, buffers, contents, outputs, arrays)


def bind_also(workload: Workload, launches: Sequence[Signed]) -> tuple[list[Call], dict[str, Buffer]]:
    """Other launches on a workload's arrays. Only working memory may be new."""
    names, buffers = workload.names, dict(workload.buffers)
    taken = {names[id(value)] for launch, _ in launches for value in launch.args if id(value) in names}
    for launch, parameters in launches:
        _check_count(launch, parameters)
        for value, parameter in zip(launch.args, parameters, strict=True):
            if id(value) in names or not _is_array(value, parameter):
                continue
            if not isinstance(value, Scratch):
                raise InputError(
                    f"{parameter} of {launch.kernel.name} is given another array than with the default macros: "
                    "make inputs and outputs outside Tunable's function. Only a Scratch may depend on the macros"
                )
            buffer = _scratch(_buffer(parameter.name, value, None), workload.buffers, taken)
            names[id(value)], buffers[buffer.name] = buffer.name, buffer
            taken.add(buffer.name)
    if lost := sorted(workload.outputs.keys() - taken):
        raise InputError(f"with these macros, no launch is given the output `{lost[0]}`")
    return [_call(launch, parameters, names) for launch, parameters in launches], buffers


def _scratch(wanted: Buffer, existing: Mapping[str, Buffer], taken: set[str]) -> Buffer:
    """One that the workload has, if that is free and alike. A name never stands for two layouts."""
    for buffer in existing.values():
        if buffer.name not in taken and buffer == replace(wanted, name=buffer.name):
            return buffer
    name = f"{wanted.name} ({wanted.layout}{f' of {wanted.fill.hex()}' if wanted.fill else ''})"
    return replace(wanted, name=_unused(name, taken))


def _unused(wanted: str, taken: set[str]) -> str:
    name, copies = wanted, 1
    while name in taken:
        copies += 1
        name = f"{wanted}#{copies}"
    return name


def _check_count(launch: Launch, parameters: Sequence[Parameter]) -> None:
    if len(launch.args) != len(parameters):
        raise InputError(
            f"{launch.kernel.name} takes {len(parameters)} arguments, but was given {len(launch.args)}. "
            f"Its parameters are: {', '.join(map(str, parameters)) or 'none'}"
        )


def _is_array(value: object, parameter: Parameter) -> TypeGuard[ArrayArgument]:
    if isinstance(value, np.ndarray):
        return value.ndim > 0 or parameter.may_point
    return isinstance(value, Out | InOut | Scratch)


def _name_arrays(launches: Sequence[Signed], named: dict[int, tuple[str, ArrayArgument]]) -> None:
    """Name each new array after the parameter it is first passed for.

    Where names clash, the first input and the last output keep the plain one: those are the arrays
    that remain when launches are fused, and a baseline finds them by name.
    """
    found: dict[int, tuple[tuple[int, int], str, ArrayArgument]] = {}
    for index, (launch, parameters) in enumerate(launches):
        for value, parameter in zip(launch.args, parameters, strict=True):
            if _is_array(value, parameter) and id(value) not in named:
                rank = (0, -index) if isinstance(value, Out | InOut) else (1 + isinstance(value, Scratch), index)
                found.setdefault(id(value), (rank, parameter.name, value))
    taken = {name for name, _ in named.values()}
    for _, wanted, array in sorted(found.values(), key=lambda entry: entry[0]):
        name = _unused(wanted, taken)
        taken.add(name)
        named[id(array)] = name, array


def _call(launch: Launch, parameters: Sequence[Parameter], names: Mapping[int, str]) -> Call:
    arguments = []
    for position, (value, parameter) in enumerate(zip(launch.args, parameters, strict=True), start=1):
        try:
            if _is_array(value, parameter):
                check_array(parameter, device_dtype(value.dtype))
                arguments.append(Argument(parameter.name, names[id(value)]))
            else:
                scalar = value[()] if isinstance(value, np.ndarray) else value
                arguments.append(Argument(parameter.name, pack_value(parameter, scalar)))
        except InputError as error:
            raise InputError(f"argument {position} of {launch.kernel.name}: {error}") from None
    return Call(launch.grid, launch.block, launch.shared_mem, tuple(arguments), launch.cooperative, launch.in_graph)


def _check_outputs(calls: Mapping[str, Sequence[Call]], callables: Collection[str], outputs: set[str]) -> None:
    written = {
        variant: outputs.intersection(name for call in its_calls for name in call.buffer_names)
        for variant, its_calls in calls.items()
    }
    written |= dict.fromkeys(callables, outputs)  # they return those that they are not given
    if not written[MAIN] and MAIN in calls:
        raise InputError(
            "the launch has no output to check, since a plain array is a read-only input: "
            "pass Out(shape, dtype) or InOut(array) for what the kernel writes"
        )
    for variant, names in written.items():
        if different := names ^ written[MAIN]:
            raise InputError(
                f"the variant {variant!r} must be given the same Out and InOut objects as the main launch, "
                f"but only one of them has {', '.join(f'`{name}`' for name in sorted(different))}. "
                "Use Scratch for intermediate results."
            )


def _size_bytes(array: ArrayArgument) -> int:
    return math.prod(array.shape) * array.dtype.itemsize


def _buffer(name: str, array: ArrayArgument, checksum: int | None) -> Buffer:
    role = {Out: Role.OUT, InOut: Role.INOUT, Scratch: Role.SCRATCH}.get(type(array), Role.INPUT)
    fill = array.fill if isinstance(array, Scratch) else None
    return Buffer(
        name,
        role,
        array.shape,
        dtype_name(device_dtype(array.dtype)),
        _size_bytes(array),
        None if fill is None else raw_bytes(fill).tobytes(),
        None if checksum is None else f"{checksum:08x}",
    )
