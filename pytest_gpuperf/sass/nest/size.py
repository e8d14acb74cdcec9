"""About how many machine instructions a nest's operations become."""

from collections.abc import Iterable

from xdsl.dialects import arith
from xdsl.dialects.builtin import f64
from xdsl.ir import Operation

from pytest_gpuperf.sass import dialect as sass
from pytest_gpuperf.sass.dialect import text
from pytest_gpuperf.sass.nest.ops import Nested, Sum, Yield, within

# They only name registers in another way. Most sums are addresses, whose constants an access takes for nothing.
_FREE = arith.ConstantOp | arith.BitcastOp | arith.TruncIOp | arith.ExtUIOp | sass.Reinterpret | sass.Pack | sass.High
_DIVISION, _DIVISION_BY_CONSTANT, _BRANCH = 10, 2, 2


def instructions(op: Operation) -> int:
    """Without its region's."""
    if isinstance(op, _FREE | Sum | Yield):
        return 0
    if isinstance(op, Nested):
        return _BRANCH
    if isinstance(op, arith.DivUIOp | arith.RemUIOp):
        return _DIVISION_BY_CONSTANT
    if isinstance(op, sass.Float):
        operation = text(op, "operation")
        if operation in ("neg", "abs"):  # modifiers of another instruction's operand
            return 0
        return _DIVISION if operation == "div" else 1
    return 1


def is_double(op: Operation) -> bool:
    return isinstance(op, sass.Float) and op.results[0].type == f64


def size(ops: Iterable[Operation]) -> int:
    """With all that their regions hold, counted once."""
    return sum(instructions(inner) for op in ops for inner in within(op))
