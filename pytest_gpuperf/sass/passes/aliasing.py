"""Marks each access with its buffer, and the loads from buffers that nothing in the launch writes."""

from dataclasses import dataclass

from xdsl.dialects import arith
from xdsl.dialects.func import FuncOp
from xdsl.ir import Operation

from pytest_gpuperf.model.facts import LaunchFacts
from pytest_gpuperf.sass import dialect as sass
from pytest_gpuperf.sass.builder import Builder
from pytest_gpuperf.sass.dialect import Value, flag, text
from pytest_gpuperf.sass.graph import closure, entry_of, followers, operations
from pytest_gpuperf.sass.passes.base import KernelPass
from pytest_gpuperf.sass.passes.pointers import address_position


def _may_cross_buffers(ops: list[Operation]) -> bool:
    """Whether an offset may depend on where buffers lie, as in `a + (b - a)`, even by way of memory."""

    def onward(value: Value) -> list[Value]:
        return [v for v in followers(value) if not isinstance(v.owner, arith.CmpiOp | sass.Load | sass.Atomic)]

    addresses: set[Value] = closure((op.results[0] for op in ops if isinstance(op, sass.ToInteger)), onward)
    carriers = sass.Offset | sass.Store | sass.Atomic
    return any(not addresses.isdisjoint(op.operands[1:]) for op in ops if isinstance(op, carriers))


def _copies_out(op: Operation) -> bool:
    return isinstance(op, sass.BulkCopy | sass.TensorCopy) and text(op, "target") == "global"


@dataclass(frozen=True)
class MarkAliasing(KernelPass):
    name = "mark-aliasing"

    def rewrite(self, function: FuncOp, builder: Builder, launch: LaunchFacts) -> bool:
        ops, pointers = operations(function), launch.pointers or ()
        if any(pointer.group is None for pointer in pointers) or _may_cross_buffers(ops):
            return False
        if any(text(op, "instruction") == "griddepcontrol.wait" for op in ops):  # till then, another grid may write
            return False
        buffers: dict[Value, set[int | None]] = {}
        for pointer in pointers:
            root: Value = entry_of(function).args[pointer.position]
            for value in closure([root], lambda v: (w for w in followers(v) if w.type == sass.POINTER)):
                buffers.setdefault(value, set()).add(pointer.group)
        accesses = {op: buffers.get(op.operands[at], {None}) for op in ops if (at := address_position(op)) is not None}
        written = {b for op, reached in accesses.items() if isinstance(op, sass.Store | sass.Atomic) for b in reached}
        # A store through an address of unknown origin may land anywhere but in an input. So may the copy engine's.
        if None in written or any(map(_copies_out, ops)):
            written |= {pointer.group for pointer in pointers if not pointer.is_read_only}
        unwritten = {pointer.group for pointer in pointers} - written
        for op, reached in accesses.items():
            if isinstance(op, sass.Load | sass.Store) and not flag(op, "scope"):
                op.attributes |= sass.attributes(
                    buffer=next(iter(reached)) if len(reached) == 1 else None,
                    read_only=isinstance(op, sass.Load) and reached <= unwritten,
                )
        return False
