"""Turns addresses into a parameter plus an offset. LLVM can tell nothing about an integer that is cast to a pointer."""

from collections.abc import Sequence
from dataclasses import dataclass

from xdsl.dialects import arith
from xdsl.dialects.builtin import DenseArrayBase, FunctionType, i64
from xdsl.dialects.func import FuncOp
from xdsl.ir import Block, BlockArgument, Operation
from xdsl.rewriter import Rewriter

from pytest_gpuperf.model.facts import LaunchFacts, PointerFacts
from pytest_gpuperf.sass import dialect as sass
from pytest_gpuperf.sass.builder import Builder
from pytest_gpuperf.sass.dialect import Value, text
from pytest_gpuperf.sass.graph import blocks_of, closure, edges_into, entry_of, followers, operations, sources
from pytest_gpuperf.sass.passes.base import KernelPass


def address_position(op: Operation) -> int | None:
    """Of the operand that may be an address in global memory."""
    if isinstance(op, sass.Copy):
        return 1
    return (
        0
        if isinstance(op, sass.Load | sass.Store | sass.Atomic) and text(op, "space") in ("global", "generic")
        else None
    )


def _values_of(block: Block) -> list[Value]:
    return [*block.args, *(result for op in block.ops for result in op.results)]


def _derived(function: FuncOp, roots: set[Value]) -> set[Value]:
    """The roots, one of them plus or minus an integer, and choices among those."""

    def steps(value: Value) -> list[Value]:
        carriers = arith.AddiOp | arith.SubiOp | arith.SelectOp
        return [v for v in followers(value) if isinstance(v, BlockArgument) or isinstance(v.owner, carriers)]

    def holds(value: Value) -> bool:
        pattern = [source in found for source in sources(value)]
        if isinstance(value.owner, arith.AddiOp | arith.SubiOp):
            return pattern == [True, False] or (pattern == [False, True] and isinstance(value.owner, arith.AddiOp))
        return all(pattern[isinstance(value.owner, arith.SelectOp) :])

    found = closure(roots, steps)
    # In the order of the code, so that a difference of two pointers is known for an integer before it is added to one.
    in_order = [value for block in blocks_of(function) for value in _values_of(block) if value not in roots]
    size = 0
    while size != (size := len(found)):
        for value in in_order:
            if value in found and not holds(value):
                found.remove(value)
    return found


def _likely_pointers(function: FuncOp, addresses: Sequence[Value]) -> list[PointerFacts]:
    """With no launch to ask: the long parameters that are added into an address as they are."""
    kinds = arith.AddiOp | arith.SelectOp
    terms = closure(
        addresses, lambda v: sources(v) if isinstance(v, BlockArgument) or isinstance(v.owner, kinds) else ()
    )
    return [PointerFacts(a.index, None) for a in entry_of(function).args if a in terms and a.type == i64]


def _as_pointer(b: Builder, op: Operation, twins: dict[Value, Value]) -> Value:
    if isinstance(op, arith.SelectOp):
        return b.select(op.cond, twins[op.lhs], twins[op.rhs])
    base, distance = op.operands if op.operands[0] in twins else op.operands[::-1]
    return b.pure(
        sass.Offset, (twins[base], b.sub(0, distance) if isinstance(op, arith.SubiOp) else distance), sass.POINTER
    )


@dataclass(frozen=True)
class RecoverPointers(KernelPass):
    name = "recover-pointers"

    def rewrite(self, function: FuncOp, builder: Builder, launch: LaunchFacts) -> bool:
        accesses = [(op, at) for op in operations(function) if (at := address_position(op)) is not None]
        pointers = launch.pointers
        if pointers is None:
            pointers = tuple(_likely_pointers(function, [op.operands[at] for op, at in accesses]))
        twins = self._retyped_parameters(function, builder, pointers)
        derived, joins = _derived(function, set(twins)), []
        for block in blocks_of(function):
            for argument in [argument for argument in block.args if argument in derived]:
                twins[argument] = block.insert_arg(sass.POINTER, len(block.args))
                joins.append(argument)
            for op in [
                op for op in block.ops if op.results and op.results[0] in derived and op.results[0] not in twins
            ]:
                twins[op.results[0]] = _as_pointer(builder.before(op), op, twins)
        for argument in joins:
            for edge in edges_into(argument.block):
                edge.operands = [*edge.operands, twins[edge.operands[argument.index]]]
        for op, at in accesses:
            if op.operands[at] in twins:
                op.operands[at] = twins[op.operands[at]]
                op.attributes |= sass.attributes(space="global" if text(op, "space") else None)
        for value, twin in twins.items():
            if not isinstance(value.owner, sass.ToInteger):
                value.replace_all_uses_with(builder.after(twin).pure(sass.ToInteger, (twin,), i64))
        return True

    def _retyped_parameters(
        self, function: FuncOp, builder: Builder, pointers: Sequence[PointerFacts]
    ) -> dict[Value, Value]:
        """Each one as an integer, and as the pointer that it now is."""
        entry, twins = entry_of(function), {}
        alignments, sizes = [1] * len(entry.args), [0] * len(entry.args)
        for pointer in (pointer for pointer in pointers if entry.args[pointer.position].type == i64):
            argument = Rewriter.replace_value_with_new_type(entry.args[pointer.position], sass.POINTER)
            integer = builder.after(argument).pure(sass.ToInteger, (argument,), i64)
            argument.replace_uses_with_if(integer, lambda use: not isinstance(use.operation, sass.ToInteger))
            twins[integer] = argument
            alignments[pointer.position], sizes[pointer.position] = pointer.alignment_bytes, pointer.size_bytes
        function.function_type = FunctionType.from_lists(entry.arg_types, ())
        for name, values in (("alignments", alignments), ("buffer_bytes", sizes)) if twins else ():
            function.attributes[name] = DenseArrayBase.from_list(i64, values)
        return twins
