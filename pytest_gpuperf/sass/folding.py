"""What an operation on integers comes to, where that can be seen from its operands."""

import operator
from collections.abc import Callable, Mapping, Sequence

from xdsl.dialects import arith
from xdsl.dialects.builtin import IntegerAttr
from xdsl.ir import Attribute, Operation

from pytest_gpuperf.sass import dialect as sass
from pytest_gpuperf.sass.dialect import Value, width

Folded = Value | int | None
_WORD = 0xFFFFFFFF
_ORDERS = {
    "eq": operator.eq,
    "ne": operator.ne,
    "lt": operator.lt,
    "le": operator.le,
    "gt": operator.gt,
    "ge": operator.ge,
}


def constant_of(value: Value) -> int | None:
    """As an unsigned number."""
    owner = value.owner
    if type(owner) is arith.ConstantOp and isinstance(attribute := owner.properties["value"], IntegerAttr):
        return attribute.value.data & ones(value.type)
    return None


def made_by(value: Value, kind: type[Operation]) -> Sequence[Value]:
    """The operands of the operation that gives `value`, if it is of that kind."""
    owner = value.owner
    return tuple(owner.operands) if type(owner) is kind else ()


def ones(kind: Attribute) -> int:
    return (1 << width(kind)) - 1


def signed(number: int, bits: int) -> int:
    return number - (number >> (bits - 1) << bits)


def relation_of(properties: Mapping[str, Attribute], names: Sequence[str] = arith.CMPI_COMPARISON_OPERATIONS) -> str:
    predicate = properties["predicate"]
    assert isinstance(predicate, IntegerAttr)
    return names[predicate.value.data]


# Each takes the width of the first operand, then the operands as unsigned numbers.
_EVALUATIONS: dict[type[Operation], Callable[..., int]] = {
    arith.AddiOp: lambda _, a, b: a + b,
    arith.SubiOp: lambda _, a, b: a - b,
    arith.MuliOp: lambda _, a, b: a * b,
    arith.DivUIOp: lambda _, a, b: a // b,
    arith.RemUIOp: lambda _, a, b: a % b,
    arith.AndIOp: lambda _, a, b: a & b,
    arith.OrIOp: lambda _, a, b: a | b,
    arith.XOrIOp: lambda _, a, b: a ^ b,
    arith.ShLIOp: lambda bits, a, b: a << min(b, bits),
    arith.ShRUIOp: lambda bits, a, b: a >> min(b, bits),
    arith.ShRSIOp: lambda bits, a, b: signed(a, bits) >> min(b, bits),
    arith.MinUIOp: lambda _, a, b: min(a, b),
    arith.MaxUIOp: lambda _, a, b: max(a, b),
    arith.MinSIOp: lambda bits, a, b: min(signed(a, bits), signed(b, bits)),
    arith.MaxSIOp: lambda bits, a, b: max(signed(a, bits), signed(b, bits)),
    arith.ExtUIOp: lambda _, a: a,
    arith.ExtSIOp: lambda bits, a: signed(a, bits),
    arith.TruncIOp: lambda _, a: a,
    sass.Pack: lambda _, low, high: high << 32 | low,
    sass.High: lambda _, a: a >> 32,
    sass.AddHigh: lambda _, *terms: sum(terms),
}
_NEUTRAL_ZERO = {arith.AddiOp, arith.SubiOp, arith.OrIOp, arith.XOrIOp, arith.ShLIOp, arith.ShRUIOp, arith.ShRSIOp}
COMMUTATIVE = {arith.AddiOp, arith.MuliOp, arith.AndIOp, arith.OrIOp, arith.XOrIOp}
FOLDABLE = {*_EVALUATIONS, arith.CmpiOp, arith.SelectOp, arith.BitcastOp, sass.Reinterpret, sass.Carry}


def fold(
    kind: type[Operation], operands: Sequence[Value], result: Attribute, settings: Mapping[str, Attribute]
) -> Folded:
    """An existing value, a constant, or None."""
    constants = [constant_of(operand) for operand in operands]
    known = [constant for constant in constants if constant is not None]
    if kind is arith.SelectOp:
        if constants[0] is not None or operands[1] is operands[2]:
            return operands[1] if constants[0] else operands[2]
        return operands[0] if constants[1:] == [1, 0] and width(result) == 1 else None
    if len(known) == len(operands):
        bits = width(operands[0].type)
        if kind is arith.CmpiOp:
            relation = relation_of(settings)
            return int(_ORDERS[relation[-2:]](*(signed(n, bits) if relation[0] == "s" else n for n in known)))
        if kind is sass.Carry:
            return int(known[0] >= known[1] if "subtracts" in settings else sum(known) > _WORD)
        return _EVALUATIONS[kind](bits, *known) & ones(result) if kind in _EVALUATIONS else None
    if len(operands) == 2 and known:
        at = 1 if constants[1] is not None else 0
        return _with_constant(kind, operands[1 - at], known[0], result) if at or kind in COMMUTATIVE else None
    return _undone(kind, operands, result)


def _with_constant(kind: type[Operation], value: Value, constant: int, result: Attribute) -> Folded:
    if constant == 0 and kind in (arith.MuliOp, arith.AndIOp):
        return 0
    if (constant == 0 and kind in _NEUTRAL_ZERO) or (constant == 1 and kind is arith.MuliOp):
        return value
    if constant == ones(result) and kind in (arith.AndIOp, arith.OrIOp):
        return value if kind is arith.AndIOp else constant
    inner = made_by(value, arith.XOrIOp) if kind is arith.XOrIOp else ()
    return inner[0] if inner and constant_of(inner[1]) == constant else None


def _undone(kind: type[Operation], operands: Sequence[Value], result: Attribute) -> Folded:
    first = operands[0]
    inner: Sequence[Value] = ()
    if kind in (arith.BitcastOp, sass.Reinterpret):
        inner = made_by(first, kind)
    elif kind is arith.TruncIOp:
        inner = made_by(first, sass.Pack) or made_by(first, arith.ExtUIOp) or made_by(first, arith.ExtSIOp)
    elif kind is sass.High:
        inner = made_by(first, sass.Pack)[1:]
        if made_by(first, arith.ExtUIOp):
            return 0
    elif kind is sass.Pack and made_by(first, arith.TruncIOp) == made_by(operands[1], sass.High):
        inner = made_by(first, arith.TruncIOp)
    return inner[0] if inner and inner[0].type == result else None
