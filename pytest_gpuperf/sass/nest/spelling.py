"""One spelling for what ptxas spells now this way and now that, even in the copies of one unrolled loop."""

from collections.abc import Sequence

from xdsl.dialects import arith
from xdsl.dialects.builtin import i1
from xdsl.ir import Attribute, Operation

from pytest_gpuperf.sass import dialect as sass
from pytest_gpuperf.sass.builder import Builder
from pytest_gpuperf.sass.dialect import Value, width
from pytest_gpuperf.sass.folding import constant_of, made_by

_ORDERED_OPPOSITES = {"ult": "oge", "ule": "ogt", "ugt": "ole", "uge": "olt", "une": "oeq"}
# The low byte of a permutation's selector, if the result starts with a half of an operand; and which half that is.
_HALVES = {0x10: (0, 0), 0x32: (0, 16), 0x54: (1, 0), 0x76: (1, 16)}


def _chosen(condition: Value, value: Value, side: int) -> Value:
    """What the value is on that side of the condition. The other side is often a register's stale contents."""
    choice = made_by(value, arith.SelectOp)
    return choice[side] if choice and choice[0] is condition else value


def _select(b: Builder, condition: Value, first: Value, second: Value) -> Value | None:
    """Between truth values it stays as it is, since one of those may be undefined."""
    if first.type == i1:
        return None
    negated = made_by(condition, arith.XOrIOp)
    if negated and constant_of(negated[1]):
        return b.select(negated[0], second, first)
    plain = _chosen(condition, first, 1), _chosen(condition, second, 2)
    return None if plain == (first, second) else b.select(condition, *plain)


def _comparison(b: Builder, predicate: int, operands: Sequence[Value]) -> Value | None:
    opposite = _ORDERED_OPPOSITES.get(arith.CMPF_COMPARISON_OPERATIONS[predicate])
    return b.not_(b.compare_floats(opposite, *operands)) if opposite else None


def _low_half(b: Builder, word: Value, kind: Attribute) -> Value | None:
    """The other half of its register holds whatever was there before, which would tie each trip to the last."""
    permuted = made_by(word, sass.Permute)
    selector = constant_of(permuted[2]) if permuted else None
    if selector is None or selector & 0xFF not in _HALVES:
        return None
    operand, shift = _HALVES[selector & 0xFF]
    return b.resize(b.shr(permuted[operand], shift), kind)


def respelled(
    b: Builder, kind: type[Operation], operands: Sequence[Value], result: Attribute, predicate: int | None
) -> Value | None:
    """None if it is spelled as it should be."""
    if kind is arith.SelectOp:
        return _select(b, *operands)
    if kind is arith.CmpfOp and predicate is not None:
        return _comparison(b, predicate, operands)
    if kind is arith.TruncIOp and width(result) <= 16:
        return _low_half(b, operands[0], result)
    return None
