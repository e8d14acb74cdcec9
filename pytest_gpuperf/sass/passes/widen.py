"""Joins loads of neighbouring words into one of up to 16 bytes, and tells LLVM how every access is aligned."""

from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass

from xdsl.dialects.builtin import i32, i64
from xdsl.dialects.func import FuncOp
from xdsl.ir import Block, Operation

from pytest_gpuperf.model.facts import LaunchFacts
from pytest_gpuperf.sass import dialect as sass
from pytest_gpuperf.sass.builder import Builder
from pytest_gpuperf.sass.dialect import flag, guard_of, number, text, width
from pytest_gpuperf.sass.graph import blocks_of, erase
from pytest_gpuperf.sass.passes.addresses import Addresses
from pytest_gpuperf.sass.passes.base import KernelPass

_WIDEST_BYTES = 16


def _is_plain(op: Operation) -> bool:
    is_access = isinstance(op, sass.Load | sass.Store) and op.operands[0].type == sass.POINTER
    return is_access and not any(flag(op, name) for name in ("scope", "cache", "prefetch"))


def _may_change(op: Operation, load: Operation) -> bool:
    if flag(load, "read_only") or (isinstance(op, sass.Load) and not flag(op, "scope")):
        return False
    are_apart = flag(op, "buffer") and flag(load, "buffer") and number(op, "buffer") != number(load, "buffer")
    return not (isinstance(op, sass.Store) and (are_apart or text(op, "space") == "local"))


def _groups(block: Block, addresses: Addresses) -> Iterator[list[Operation]]:
    """Loads from one base under one guard, in order, with nothing between them that could change what they read."""
    groups: dict[object, list[Operation]] = defaultdict(list)
    mutable: set[object] = set()
    for op in block.ops:
        if isinstance(op, sass.Load) and _is_plain(op) and op.results[0].type == i32:
            key: object = addresses.split(op.operands[0])[0], guard_of(op), flag(op, "read_only")
            groups[key].append(op)
            mutable |= set() if flag(op, "read_only") else {key}
        elif isinstance(op, sass.Effect):
            for key in [key for key in mutable if _may_change(op, groups[key][0])]:
                mutable.remove(key)
                yield groups.pop(key)
    yield from groups.values()


def _join(builder: Builder, loads: list[Operation], addresses: Addresses) -> None:
    starts = {load: addresses.split(load.operands[0])[1] for load in loads}
    order, at = {load: index for index, load in enumerate(loads)}, {start: load for load, start in starts.items()}
    for size in (_WIDEST_BYTES, _WIDEST_BYTES // 2):
        for start in sorted(at):
            run, end = [], start
            while start in at and end in at and end < start + size:
                run.append(at[end])
                end += 4 * len(at[end].results)
            if len(run) < 2 or end != start + size or addresses.alignment_bytes(run[0].operands[0]) < size:
                continue
            first = min(run, key=order.__getitem__)
            b, pointer = builder.before(first), first.operands[0]
            if starts[first] != start:
                pointer = b.pure(sass.Offset, (pointer, b.constant(start - starts[first], i64)), sass.POINTER)
            settings = first.attributes | sass.attributes(align=size)
            wide = b.insert(
                sass.Load.create(
                    operands=[pointer, *first.operands[1:]], result_types=[i32] * (size // 4), attributes=settings
                )
            )
            for old, new in zip((result for load in run for result in load.results), wide.results, strict=True):
                old.replace_all_uses_with(new)
            for load in run:
                del at[starts[load]]
                erase(load)


@dataclass(frozen=True)
class WidenLoads(KernelPass):
    name = "widen-loads"

    def rewrite(self, function: FuncOp, builder: Builder, launch: LaunchFacts) -> bool:
        addresses, blocks = Addresses(function, launch), blocks_of(function)
        for op in (op for block in blocks for op in block.ops if _is_plain(op)):
            moved = op.results or sass.inputs_of(op)[1:]
            align = min(addresses.alignment_bytes(op.operands[0]), _WIDEST_BYTES)
            if align > len(moved) * width(moved[0].type) // 8:
                op.attributes |= sass.attributes(align=align)
        for loads in [loads for block in blocks for loads in _groups(block, addresses) if loads[1:]]:
            _join(builder, loads, addresses)
        return True
