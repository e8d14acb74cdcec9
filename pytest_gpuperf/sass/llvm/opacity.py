"""Finds values that LLVM and ptxas have no means to reduce to a constant. In doubt, a value is not among them."""

from xdsl.dialects import arith
from xdsl.dialects.func import FuncOp
from xdsl.ir import BlockArgument, Operation

from pytest_gpuperf.sass import dialect as sass
from pytest_gpuperf.sass.dialect import Value, flag, text
from pytest_gpuperf.sass.graph import blocks_of, closure, followers, incoming, operations, sources

# Integer arithmetic is not among them: a shift and a mask can drop every bit of an unknown operand.
_KEEPERS = sass.Float | sass.Convert | sass.Approximate | sass.Reinterpret | arith.BitcastOp
_EQUALITIES = {arith.CMPF_COMPARISON_OPERATIONS.index(relation) for relation in ("oeq", "one", "ueq", "une")}


def _may_equate(op: Operation) -> bool:
    """Integers count in any relation, as two bounds can leave one value."""
    return isinstance(op, arith.CmpiOp) or (isinstance(op, arith.CmpfOp) and op.predicate.value.data in _EQUALITIES)


def _equated(ops: list[Operation]) -> set[Value]:
    """What a compiler may know behind a branch, such as `v` after `if (v - 1 == 4)`."""
    compared: list[Value] = [operand for op in ops if _may_equate(op) for operand in op.operands]
    return closure(compared, lambda value: () if isinstance(value.owner, sass.Effect) else sources(value))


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
    return isinstance(op, sass.LoadMatrices | sass.MultiplyMatrices | sass.Undefined)


def opaque_values(function: FuncOp) -> set[Value]:
    ops = operations(function)
    pending: list[Value] = [argument for block in blocks_of(function) for argument in block.args]
    pending += (result for op in ops for result in op.results)
    opaque = set(pending) - _equated(ops)
    while pending:
        value = pending.pop()
        if value in opaque and not _stays_opaque(value, opaque):
            opaque.remove(value)
            pending += followers(value)
    return opaque
