"""A launch's way from a test's values to a call: typed by its kernel's file, packed, then bound to buffers."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field

from pytest_gpuperf.errors import InputError
from pytest_gpuperf.model.arguments import Address, Argument, Pointer
from pytest_gpuperf.model.steps import Attributes, Call, Copy
from pytest_gpuperf.workload.arrays import size_bytes_of
from pytest_gpuperf.workload.kernel import Launch
from pytest_gpuperf.workload.packing import ArrayReference, Packed, Table, identity_of, pack_argument, pack_variable
from pytest_gpuperf.workload.parameters import Parameter


@dataclass(frozen=True)
class TypedLaunch:
    """A launch, with what its kernel's file says of the things that it gives values to."""

    launch: Launch
    parameters: Sequence[Parameter]
    variables: Mapping[str, Parameter] = field(default_factory=dict)  # by their keys in `symbols=`


@dataclass(frozen=True)
class PackedLaunch:
    launch: Launch
    arguments: list[tuple[str, Packed]]
    variables: list[tuple[str, Packed | ArrayReference]]

    def references(self) -> Iterator[ArrayReference]:
        for _, value in (*self.arguments, *self.variables):
            if isinstance(value, Packed):
                yield from value.reachable()
            else:
                yield value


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


def pack_launch(typed: TypedLaunch) -> PackedLaunch:
    launch, parameters = typed.launch, typed.parameters
    kernel = launch.kernel.name
    if len(launch.args) != len(parameters):
        raise InputError(
            f"{kernel} takes {len(parameters)} arguments, but was given {len(launch.args)}. "
            f"Its parameters are: {', '.join(map(str, parameters)) or 'none'}"
        )
    packed = PackedLaunch(launch, [], [])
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


def bind_launch(packed: PackedLaunch, names: Mapping[object, str]) -> BoundLaunch:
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
            assignments.append(Assignment(name, address(value), size_bytes_of(value.array)))

    launch = packed.launch
    arguments = tuple(argument(name, value) for name, value in packed.arguments)
    attributes = Attributes(launch.cooperative, launch.in_graph, launch.cluster)
    call = Call(launch.grid, launch.block, launch.shared_mem, arguments, attributes)
    return BoundLaunch(call, tuple(tables), tuple(assignments))
