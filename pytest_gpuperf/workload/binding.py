"""Gives each array of a test's launches and callables a buffer and a name."""

import zlib
from collections.abc import Collection, Container, Iterable, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass

import numpy as np

from pytest_gpuperf.errors import InputError
from pytest_gpuperf.model.array_types import Bytes
from pytest_gpuperf.model.buffers import Buffer, Role, does_not_fit
from pytest_gpuperf.workload.arrays import (
    ArrayArgument,
    InOut,
    Out,
    Output,
    Scratch,
    device_dtype,
    dtype_name,
    raw_bytes,
    size_bytes_of,
)
from pytest_gpuperf.workload.function import Invocation
from pytest_gpuperf.workload.launches import BoundLaunch, PackedLaunch, TypedLaunch, bind_launch, pack_launch
from pytest_gpuperf.workload.packing import ArrayReference, identity_of

MAIN = ""  # the variant name of the launches that the test is about

# Each array with its buffer's name, by `identity_of` the array.
NamedArrays = dict[object, tuple[str, ArrayArgument]]


@dataclass(frozen=True)
class Workload:
    launches: dict[str, list[BoundLaunch]]  # by variant
    buffers: dict[str, Buffer]
    contents: dict[str, Bytes]  # of inputs, and of InOut arrays before a run
    outputs: dict[str, Output]
    arrays: NamedArrays
    returned: tuple[Out, ...] = ()  # the outputs that nothing is given, which a callable returns

    @property
    def names(self) -> dict[object, str]:
        return _names(self.arrays)


def bind(
    variants: Mapping[str, Sequence[TypedLaunch]],
    memory_bytes: int | None = None,
    callables: Mapping[str, Invocation] | None = None,
    returned: Sequence[Out] = (),
) -> Workload:
    """Arrays larger than the GPU's `memory_bytes` are refused before any of them is read."""
    callables = callables or {}
    packed = {variant: list(map(pack_launch, launches)) for variant, launches in variants.items()}
    arrays: NamedArrays = {}
    for launches in packed.values():
        _add_arrays(arrays, _in_naming_order(launches))
    for invocation in callables.values():
        _add_arrays(arrays, invocation.arrays())
    _add_arrays(arrays, [("result", output) for output in returned])

    names = _names(arrays)
    bound = {variant: [bind_launch(launch, names) for launch in launches] for variant, launches in packed.items()}
    by_name = dict(arrays.values())
    _check_size(by_name, memory_bytes)
    outputs = {name: array for name, array in by_name.items() if isinstance(array, Out | InOut)}
    _check_outputs(bound, callables, set(outputs))

    contents = _contents(by_name)
    checksums = _checksums(contents)
    buffers = {name: buffer_for(name, array, checksums.get(name)) for name, array in by_name.items()}
    return Workload(bound, buffers, contents, outputs, arrays, tuple(returned))


def unused_name(wanted: str, taken: Container[str]) -> str:
    name, copies = wanted, 1
    while name in taken:
        copies += 1
        name = f"{wanted}#{copies}"
    return name


def _in_naming_order(launches: Sequence[PackedLaunch]) -> list[tuple[str, ArrayArgument]]:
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
            name = unused_name(wanted, taken)
            taken.add(name)
            arrays[identity_of(array)] = name, array


def _names(arrays: NamedArrays) -> dict[object, str]:
    return {identity: name for identity, (name, _) in arrays.items()}


def _check_size(arrays: Mapping[str, ArrayArgument], memory_bytes: int | None) -> None:
    sizes = {name: size_bytes_of(array) for name, array in arrays.items()}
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


def _contents(arrays: Mapping[str, ArrayArgument]) -> dict[str, Bytes]:
    contents = {}
    for name, array in arrays.items():
        if isinstance(array, InOut):
            contents[name] = raw_bytes(array.array)
        elif isinstance(array, np.ndarray):
            contents[name] = raw_bytes(array)
    return contents


def checksum_of(data: Bytes) -> str:
    return f"{zlib.crc32(data.data):08x}"


def _checksums(contents: Mapping[str, Bytes]) -> dict[str, str]:
    with ThreadPoolExecutor() as pool:  # zlib lets other threads run
        return dict(zip(contents, pool.map(checksum_of, contents.values()), strict=True))


def _role(array: ArrayArgument) -> Role:
    for kind, role in ((Out, Role.OUT), (InOut, Role.INOUT), (Scratch, Role.SCRATCH)):
        if isinstance(array, kind):
            return role
    return Role.INPUT


def buffer_for(name: str, array: ArrayArgument, checksum: str | None) -> Buffer:
    fill = None
    if isinstance(array, Scratch) and array.fill is not None:
        fill = raw_bytes(array.fill).tobytes()
    dtype = dtype_name(device_dtype(array.dtype))
    return Buffer(name, _role(array), array.shape, dtype, size_bytes_of(array), fill, checksum)
