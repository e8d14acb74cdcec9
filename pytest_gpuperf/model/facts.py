"""What holds for every launch of a kernel, and so may be told to a compiler. Parameters are given by position."""

import math
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import combinations
from typing import TypeVar

from pytest_gpuperf.model.arguments import Argument
from pytest_gpuperf.model.buffers import ALIGNMENT_BYTES, Buffer, Role
from pytest_gpuperf.model.steps import Call, Dim3

T = TypeVar("T")


@dataclass(frozen=True, order=True)
class Constant:
    """Bytes of a parameter that are known: all of it, or what lies between a struct's pointers."""

    position: int
    data: bytes
    at: int = 0

    def bytes_at(self, start: int, size_bytes: int) -> bytes | None:
        """Those of the parameter's bytes, if this has them all."""
        start -= self.at
        is_inside = 0 <= start <= len(self.data) - size_bytes
        return self.data[start : start + size_bytes] if is_inside else None


@dataclass(frozen=True)
class PointerFacts:
    position: int
    group: int | None  # pointers of different groups do not overlap; None if that is not known
    size_bytes: int = 0  # from where it points to the end of its buffer
    alignment_bytes: int = 1
    is_read_only: bool = False
    is_exclusive: bool = False  # whether no write reaches its buffer by any other way
    at: int = 0  # among the parameter's bytes, in a struct


@dataclass(frozen=True)
class LaunchFacts:
    grid: Dim3 | None = None
    block: Dim3 | None = None
    max_threads: int | None = None
    constants: tuple[Constant, ...] = ()
    pointers: tuple[PointerFacts, ...] | None = None  # None if it is not known which parameters are

    def known_bytes(self, position: int, start: int, size_bytes: int) -> bytes | None:
        for constant in self.constants:
            if constant.position == position and (data := constant.bytes_at(start, size_bytes)):
                return data
        return None

    def pointer(self, position: int, at: int = 0) -> PointerFacts | None:
        return next((found for found in self.pointers or () if (found.position, found.at) == (position, at)), None)


def _constants(position: int, argument: Argument) -> Iterator[Constant]:
    start = 0
    for pointer in sorted(argument.pointers, key=lambda pointer: pointer.at):
        if start < pointer.at:
            yield Constant(position, argument.data[start : pointer.at], start)
        start = pointer.at + pointer.size_bytes
    if start < len(argument.data):
        yield Constant(position, argument.data[start:], start)


def facts_of(call: Call, buffers: Mapping[str, Buffer], indirect: Collection[str] = ()) -> LaunchFacts:
    """`indirect` are the buffers whose address the kernel could also find in memory."""
    names = call.buffer_names
    constants: list[Constant] = []
    pointers: list[PointerFacts] = []
    for position, argument in enumerate(call.arguments):
        constants += _constants(position, argument)
        for pointer in argument.pointers:
            buffer, offset_bytes = buffers[pointer.address.buffer], pointer.address.offset_bytes
            is_input = buffer.role is Role.INPUT
            is_alone = names.count(buffer.name) == 1 and buffer.name not in indirect
            facts = PointerFacts(
                position,
                group=names.index(buffer.name),
                size_bytes=buffer.size_bytes - offset_bytes,
                alignment_bytes=1 if pointer.tiling else math.gcd(ALIGNMENT_BYTES, offset_bytes),
                is_read_only=is_input,
                is_exclusive=is_input or is_alone,
                at=pointer.at,
            )
            pointers.append(facts)
    return LaunchFacts(call.grid, call.block, call.threads, tuple(constants), tuple(pointers))


def _the_same(values: Iterable[T]) -> T | None:
    distinct = set(values)
    return distinct.pop() if len(distinct) == 1 else None


def _common_pointers(launches: Sequence[LaunchFacts]) -> tuple[PointerFacts, ...]:
    # For each place that holds a pointer in every launch, what is known of it in each.
    rows: list[list[PointerFacts]] = []
    for first in launches[0].pointers or ():
        row = [found for launch in launches if (found := launch.pointer(first.position, first.at))]
        if len(row) == len(launches):
            rows.append(row)
    # Pointers that share a buffer in any launch are one group.
    groups = list(range(len(rows)))
    for one, other in combinations(range(len(rows)), 2):
        if any(a.group == b.group for a, b in zip(rows[one], rows[other], strict=True)):
            kept, dropped = groups[one], groups[other]
            groups = [kept if group == dropped else group for group in groups]
    return tuple(
        replace(
            row[0],
            group=group,
            size_bytes=min(pointer.size_bytes for pointer in row),
            alignment_bytes=min(pointer.alignment_bytes for pointer in row),
            is_read_only=all(pointer.is_read_only for pointer in row),
            is_exclusive=all(pointer.is_exclusive for pointer in row),
        )
        for row, group in zip(rows, groups, strict=True)
    )


def common_facts(launches: Sequence[LaunchFacts]) -> LaunchFacts:
    threads = [facts.max_threads for facts in launches]
    constants = set.intersection(*(set(facts.constants) for facts in launches))
    return LaunchFacts(
        _the_same(facts.grid for facts in launches),
        _the_same(facts.block for facts in launches),
        None if None in threads else max(filter(None, threads)),
        tuple(sorted(constants)),
        _common_pointers(launches),
    )
