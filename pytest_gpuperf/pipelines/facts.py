"""What holds for every launch of a kernel, and so may be told to the compiler."""

import math
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import TypeVar

from pytest_gpuperf.pipelines.protocol import Job
from pytest_gpuperf.pipelines.read_only import may_hand_on, may_write_through
from pytest_gpuperf.toolchain.ptx import PtxModule
from pytest_gpuperf.toolchain.units import CubinUnit, Signature
from pytest_gpuperf.workload.kernel import Dim3
from pytest_gpuperf.workload.parameters import Parameter
from pytest_gpuperf.workload.program import Buffer, Call, Role

T = TypeVar("T")


@dataclass(frozen=True)
class Facts:
    """Parameters are given by position."""

    grid: Dim3 | None
    block: Dim3 | None
    max_threads: int | None
    constants: frozenset[tuple[int, bytes]]
    aligned: frozenset[int]
    unaliased: frozenset[int]
    read_only: frozenset[int]


def the_same(values: Iterable[T]) -> T | None:
    distinct = set(values)
    return distinct.pop() if len(distinct) == 1 else None


def reachable_indirectly(job: Job) -> set[str]:
    """The buffers whose address one launch may leave in memory for another, as in a table of pointers."""
    found = set()
    for site in set(job.sites) if len(job.sites) > 1 else ():
        unit = job.units[site.unit]
        entry = unit.kernels[site.kernel].entry
        for position, argument in enumerate(site.call.arguments):
            if isinstance(argument.value, str) and (
                isinstance(unit, CubinUnit) or may_hand_on(unit.ptx.code(entry), entry, position)
            ):
                found.add(argument.value)
    return found


def facts_of(
    call: Call, signature: Signature, ptx: PtxModule, buffers: Mapping[str, Buffer], indirect: set[str]
) -> Facts:
    def only_reads(position: int, parameter: Parameter) -> bool:
        """`const` can be cast away, so the code must bear it out."""
        return parameter.points_at_const and not may_write_through(ptx.code(signature.entry), signature.entry, position)

    names, synchronises = call.buffer_names, ptx.synchronises(signature.entry)
    constants, aligned, unaliased, read_only = set(), set(), set(), set()
    for position, (argument, parameter) in enumerate(zip(call.arguments, signature.parameters, strict=True)):
        if isinstance(argument.value, bytes):
            if parameter.number_dtypes or parameter.may_point:
                constants.add((position, argument.value))
            continue
        aligned.add(position)
        alone = names.count(argument.value) == 1 and argument.value not in indirect
        if buffers[argument.value].role is Role.INPUT or (alone and only_reads(position, parameter)):
            read_only.add(position)
        # `__restrict__` promises more than that no other parameter points here: the compiler also
        # takes it that no other thread writes here, and drops a reload after a barrier.
        if position in read_only or (alone and not synchronises):
            unaliased.add(position)
    max_threads = None if ptx.limits_resources(signature.entry) else math.prod(call.block)
    return Facts(
        call.grid,
        call.block,
        max_threads,
        frozenset(constants),
        frozenset(aligned),
        frozenset(unaliased),
        frozenset(read_only),
    )


def common_facts(launches: Sequence[Facts]) -> Facts:
    threads = [facts.max_threads for facts in launches]
    return Facts(
        the_same(facts.grid for facts in launches),
        the_same(facts.block for facts in launches),
        None if None in threads else max(filter(None, threads)),
        frozenset.intersection(*(facts.constants for facts in launches)),
        frozenset.intersection(*(facts.aligned for facts in launches)),
        frozenset.intersection(*(facts.unaliased for facts in launches)),
        frozenset.intersection(*(facts.read_only for facts in launches)),
    )
