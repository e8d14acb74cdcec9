"""Finds the values that neither LLVM nor ptxas can reduce to a constant."""

from xdsl.dialects import arith
from xdsl.dialects.func import FuncOp
from xdsl.ir import BlockArgument

from pytest_gpuperf.sass import dialect as sass
from pytest_gpuperf.sass.dialect import Value, flag, text
from pytest_gpuperf.sass.graph import blocks_of, followers, incoming, operations

# Integer arithmetic is not among them: a shift and a mask can drop every bit of an unknown operand.
_KEEPERS = sass.Float | sass.Convert | sass.Approximate | sass.Reinterpret | arith.BitcastOp


def _stays_opaque(value: Value, opaque: set[Value]) -> bool:
    if isinstance(value, BlockArgument):  # a branch may fold, and a loop may be peeled
        return opaque.issuperset(incoming(value))
    op = value.owner
    if isinstance(op, arith.SelectOp):
        return opaque.issuperset(op.operands[1:])
    if isinstance(op, sass.Load):  # any other load may be replaced by what was stored
        return flag(op, "read_only") or text(op, "space") == "shared"
    if isinstance(op, _KEEPERS):
        return not opaque.isdisjoint(op.operands)
    return isinstance(op, sass.LoadMatrices | sass.MultiplyMatrices)


def opaque_values(function: FuncOp) -> set[Value]:
    pending: list[Value] = [argument for block in blocks_of(function) for argument in block.args]
    pending += (result for op in operations(function) for result in op.results)
    opaque = set(pending)
    while pending:
        value = pending.pop()
        if value in opaque and not _stays_opaque(value, opaque):
            opaque.remove(value)
            pending += followers(value)
    return opaque
