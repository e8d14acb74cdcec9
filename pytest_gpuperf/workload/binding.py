"""Fits launches to their kernels' parameters, and gives each array a buffer and a name."""

import math
import zlib
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from dataclasses import dataclass, field, replace

import numpy as np
from numpy.typing import NDArray

from pytest_gpuperf.errors import InputError
from pytest_gpuperf.model.arguments import Address, Argument, Pointer
from pytest_gpuperf.model.buffers import Buffer, Role, does_not_fit
from pytest_gpuperf.model.steps import Attributes, Call, Copy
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
from pytest_gpuperf.workload.packing import ArrayReference, Packed, Table, identity_of, pack_argument, pack_variable
from pytest_gpuperf.workload.parameters import Parameter

MAIN = ""  # the variant name of the launches that the test is about

# Each array with its buffer's name, by `identity_of` the array.
NamedArrays = dict[object, tuple[str, ArrayArgument]]


@dataclass(frozen=True)
class TypedLaunch:
    """A launch, with what its kernel's file says of the things that it gives values to."""

    launch: Launch
    parameters: Sequence[Parameter]
    variables: Mapping[str, Parameter] = field(default_factory=dict)  # by their keys in `symbols=`


@dataclass(frozen=True)
class Assignment:
    """The host sets a variable ahead of a launch."""

    variable: str
    source: Address | Argument
    size_bytes: int
    is_timed: bool = False  # if it must come between two launches


@dataclass(frozen=True)
class BoundLaunch:
    call: Call
    tables: tuple[Copy, ...] = ()  # what the host writes into buffers for it
    assignments: tuple[Assignment, ...] = ()

    @property
    def buffer_names(self) -> list[str]:
        sources = [assignment.source for assignment in self.assignments]
        parts: list[Call | Copy | Address | Argument] = [self.call, *self.tables, *sources]
        return [name for part in parts for name in part.buffer_names]


@dataclass(frozen=True)
class Workload:
    launches: dict[str, list[BoundLaunch]]  # by variant
    buffers: dict[str, Buffer]
    contents: dict[str, NDArray[np.uint8]]  # of inputs, and of InOut arrays before a run
    outputs: dict[str, Output]
    arrays: NamedArrays
    returned: tuple[Out, ...] = ()  # the outputs that nothing is given, if a run of a callable had to show them

    @property
    def names(self) -> dict[object, str]:
        return _names(self.arrays)


@dataclass(frozen=True)
class _PackedLaunch:
    launch: Launch
    arguments: list[tuple[str, Packed]]
    variables: list[tuple[str, Packed | ArrayReference]]

    def references(self) -> Iterator[ArrayReference]:
        for _, value in (*self.arguments, *self.variables):
            if isinstance(value, Packed):
                yield from value.reachable()
            else:
                yield value


def bind(
    variants: Mapping[str, Sequence[TypedLaunch]],
    memory_bytes: int | None = None,
    callables: Mapping[str, Invocation] | None = None,
    returned: Sequence[Out] = (),
) -> Workload:
    """Arrays larger than the GPU's `memory_bytes` are refused before any of them is read."""
    callables = callables or {}
    packed = {variant: list(map(_packed, launches)) for variant, launches in variants.items()}
    arrays: NamedArrays = {}
    for launches in packed.values():
        _add_arrays(arrays, _in_naming_order(launches))
    for invocation in callables.values():
        _add_arrays(arrays, invocation.arrays())
    _add_arrays(arrays, [("result", output) for output in returned])

    names = _names(arrays)
    bound = {variant: [_bound(launch, names) for launch in launches] for variant, launches in packed.items()}
    by_name = dict(arrays.values())
    _check_size(by_name, memory_bytes)
    outputs = {name: array for name, array in by_name.items() if isinstance(array, Out | InOut)}
    _check_outputs(bound, callables, set(outputs))

    contents = _contents(by_name)
    checksums = _checksums(contents)
    buffers = {name: _buffer(name, array, checksums.get(name)) for name, array in by_name.items()}
    return Workload(bound, buffers, contents, outputs, arrays, tuple(returned))


def bind_also(workload: Workload, launches: Sequence[TypedLaunch]) -> tuple[list[BoundLaunch], dict[str, Buffer]]:
    """Other launches on a workload's arrays. Only working memory may be new."""
    names, buffers = workload.names, dict(workload.buffers)
    packed = list(map(_packed, launches))
    references = [(launch.launch, reference) for launch in packed for reference in launch.references()]
    identities = [identity_of(reference.array) for _, reference in references]
    taken = {names[identity] for identity in identities if identity in names}
    for (launch, reference), identity in zip(references, identities, strict=True):
        if identity in names:
            continue
        if not isinstance(reference.array, Scratch):
            raise InputError(
                f"`{reference.name}` of {launch.kernel.name} is given another array than with the default macros: "
                "make inputs and outputs outside Tunable's function. Only a Scratch may depend on the macros"
            )
        buffer = _scratch(_buffer(reference.name, reference.array, None), workload.buffers, taken)
        names[identity] = buffer.name
        buffers[buffer.name] = buffer
        taken.add(buffer.name)
    if lost := sorted(workload.outputs.keys() - taken):
        raise InputError(f"with these macros, no launch is given the output `{lost[0]}`")
    return [_bound(launch, names) for launch in packed], buffers


def _scratch(wanted: Buffer, existing: Mapping[str, Buffer], taken: set[str]) -> Buffer:
    """One that the workload has, if that is free and alike. A name never stands for two layouts."""
    for buffer in existing.values():
        if buffer.name not in taken and buffer == replace(wanted, name=buffer.name):
            return buffer
    filling = f" of {wanted.fill.hex()}" if wanted.fill else ""
    return replace(wanted, name=_unused(f"{wanted.name} ({wanted.layout}{filling})", taken))


def _unused(wanted: str, taken: set[str]) -> str:
    name, copies = wanted, 1
    while name in taken:
        copies += 1
        name = f"{wanted}#{copies}"
    return name


def _packed(typed: TypedLaunch) -> _PackedLaunch:
    launch, parameters = typed.launch, typed.parameters
    kernel = launch.kernel.name
    if len(launch.args) != len(parameters):
        raise InputError(
            f"{kernel} takes {len(parameters)} arguments, but was given {len(launch.args)}. "
            f"Its parameters are: {', '.join(map(str, parameters)) or 'none'}"
        )
    packed = _PackedLaunch(launch, [], [])
    for position, (parameter, value) in enumerate(zip(parameters, launch.args, strict=True), start=1):
        with _blaming(f"argument {position} of {kernel}"):
            packed.arguments.append((parameter.name, pack_argument(parameter, value)))
    for key, value in launch.symbols.items():
        variable = typed.variables[key]
        with _blaming(f"the symbols of {kernel}"):
            packed.variables.append((variable.name, pack_variable(variable, value)))
    return packed


@contextmanager
def _blaming(place: str) -> Iterator[None]:
    try:
        yield
    except InputError as error:
        raise InputError(f"{place}: {error}") from None


def _in_naming_order(launches: Sequence[_PackedLaunch]) -> list[tuple[str, ArrayArgument]]:
    """Each array, with the name of the parameter that it is first passed for.

    Where names clash, the first input and the last output keep the plain one: those are the arrays
    that remain when launches are fused, and a baseline finds them by name.
    """
    first_uses: dict[object, tuple[int, ArrayReference]] = {}
    for index, launch in enumerate(launches):
        for reference in launch.references():
            first_uses.setdefault(identity_of(reference.array), (index, reference))

    def rank(use: tuple[int, ArrayReference]) -> tuple[int, int]:
        index, reference = use
        if isinstance(reference.array, Out | InOut):
            return 0, -index
        return (2, index) if isinstance(reference.array, Scratch) else (1, index)

    return [(reference.name, reference.array) for _, reference in sorted(first_uses.values(), key=rank)]


def _add_arrays(arrays: NamedArrays, wanted_names: Iterable[tuple[str, ArrayArgument]]) -> None:
    taken = {name for name, _ in arrays.values()}
    for wanted, array in wanted_names:
        if identity_of(array) not in arrays:
            name = _unused(wanted, taken)
            taken.add(name)
            arrays[identity_of(array)] = name, array


def _names(arrays: NamedArrays) -> dict[object, str]:
    return {identity: name for identity, (name, _) in arrays.items()}


def _bound(packed: _PackedLaunch, names: Mapping[object, str]) -> BoundLaunch:
    def address(reference: ArrayReference) -> Address:
        return Address(names[identity_of(reference.array)], reference.offset_bytes)

    def argument(name: str, value: Packed) -> Argument:
        pointers = [Pointer(reference.at, address(reference), reference.tiling) for reference in value.references]
        return Argument(name, value.data, tuple(pointers))

    tables = []
    for reference in packed.references():
        if isinstance(table := reference.array, Table):
            tables.append(Copy(address(reference), argument(table.name, table.contents), len(table.contents.data)))
    assignments = []
    for name, value in packed.variables:
        if isinstance(value, Packed):
            assignments.append(Assignment(name, argument(name, value), len(value.data)))
        else:
            assignments.append(Assignment(name, address(value), _size_bytes(value.array)))

    launch = packed.launch
    arguments = tuple(argument(name, value) for name, value in packed.arguments)
    attributes = Attributes(launch.cooperative, launch.in_graph, launch.cluster)
    call = Call(launch.grid, launch.block, launch.shared_mem, arguments, attributes)
    return BoundLaunch(call, tuple(tables), tuple(assignments))


def _check_size(arrays: Mapping[str, ArrayArgument], memory_bytes: int | None) -> None:
    sizes = {name: _size_bytes(array) for name, array in arrays.items()}
    needed_bytes = sum(sizes.values())
    if memory_bytes is not None and needed_bytes > memory_bytes:
        raise does_not_fit(sizes, needed_bytes, f"{memory_bytes / 1e9:.2f} GB")


def _check_outputs(bound: Mapping[str, Sequence[BoundLaunch]], callables: Collection[str], outputs: set[str]) -> None:
    written = {}
    for variant, launches in bound.items():
        written[variant] = outputs.intersection(name for launch in launches for name in launch.buffer_names)
    written |= dict.fromkeys(callables, outputs)  # they return those that they are not given
    if not written[MAIN] and MAIN in bound:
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


def _contents(arrays: Mapping[str, ArrayArgument]) -> dict[str, NDArray[np.uint8]]:
    contents = {}
    for name, array in arrays.items():
        if isinstance(array, InOut):
            contents[name] = raw_bytes(array.array)
        elif isinstance(array, np.ndarray):
            contents[name] = raw_bytes(array)
    return contents


def _checksums(contents: Mapping[str, NDArray[np.uint8]]) -> dict[str, str]:
    with ThreadPoolExecutor() as pool:  # zlib lets other threads run
        numbers = pool.map(zlib.crc32, [data.data for data in contents.values()])
        return {name: f"{number:08x}" for name, number in zip(contents, numbers, strict=True)}


def _size_bytes(array: ArrayArgument) -> int:
    return math.prod(array.shape) * array.dtype.itemsize


def _role(array: ArrayArgument) -> Role:
    for kind, role in ((Out, Role.OUT), (InOut, Role.INOUT), (Scratch, Role.SCRATCH)):
        if isinstance(array, kind):
            return role
    return Role.INPUT


def _buffer(name: str, array: ArrayArgument, checksum: str | None) -> Buffer:
    fill = None
    if isinstance(array, Scratch) and array.fill is not None:
        fill = raw_bytes(array.fill).tobytes()
    dtype = dtype_name(device_dtype(array.dtype))
    return Buffer(name, _role(array), array.shape, dtype, _size_bytes(array), fill, checksum)
