"""Replaces sequences that use instructions which PTX cannot name, and refuses what is then left of those."""

from xdsl.dialects import arith
from xdsl.dialects.builtin import f32, i1
from xdsl.dialects.func import FuncOp
from xdsl.ir import Operation

from pytest_gpuperf.errors import LiftError
from pytest_gpuperf.sass import dialect as sass
from pytest_gpuperf.sass.builder import Builder
from pytest_gpuperf.sass.dialect import Value, flag, inputs_of, number, text
from pytest_gpuperf.sass.folding import constant_of, made_by
from pytest_gpuperf.sass.graph import closure, entry_of, erase, followers, operations
from pytest_gpuperf.sass.image import Image
from pytest_gpuperf.sass.instructions import INSTRUCTION_BYTES
from pytest_gpuperf.sass.simplify import simplify

_SIGN = 0x80000000
_TURNS_PER_RADIAN = 0x3E22F983
_Identity = tuple[object, bool, bool]


def _float(value: Value, operation: str, rounding: str = "") -> list[Value]:
    """The operands, if it is that operation with nothing else asked of it."""
    op = value.owner
    if not isinstance(op, sass.Float) or (text(op, "operation"), text(op, "rounding")) != (operation, rounding):
        return []
    return [] if flag(op, "sat") else list(op.operands)


def _identity(value: Value) -> _Identity:
    """Its bits, and whether they are made absolute and negated: equal for floats that are read from one register."""
    is_negated = bool(inner := _float(value, "neg"))
    is_absolute = bool(core := _float(value := inner[0] if inner else value, "abs"))
    value = core[0] if core else value
    bits = (made_by(value, arith.BitcastOp) or [value])[0]
    known = constant_of(bits)
    return (bits, is_absolute, is_negated) if known is None else (known & ~_SIGN, False, known >= _SIGN)


def _quotients(ops: list[Operation]) -> dict[tuple[_Identity, _Identity], list[Operation]]:
    """By dividend and divisor. The last step corrects a guess by a multiple of dividend - guess * divisor."""
    found: dict[tuple[_Identity, _Identity], list[Operation]] = {}
    for op in ops:
        if not isinstance(op, sass.Float) or not (last := _float(op.results[0], "fma", "rn")):
            continue
        guess = _identity(last[2])
        for remainder in filter(None, (_float(factor, "fma", "rn") for factor in last[:2])):
            for one, other in (map(_identity, remainder[:2]), map(_identity, remainder[1::-1])):
                if one[:2] == guess[:2]:
                    divisor = *other[:2], not (other[2] ^ one[2] ^ guess[2])
                    found.setdefault((_identity(remainder[2]), divisor), []).append(op)
    return found


def _divisions(builder: Builder, ops: list[Operation], image: Image) -> None:
    """The fast path's result is the rounded quotient wherever FCHK lets it stand, and the slow path's is elsewhere."""
    markers = [op for op in ops if isinstance(op, sass.FastPath)]
    quotients, flushing = _quotients(ops) if markers else {}, dict[Operation, bool]()
    checks: dict[Operation, Value] = {}
    for marker in markers:
        operands = made_by(marker.operands[0], sass.OutOfRange)
        lasts = quotients.get((_identity(operands[0]), _identity(operands[1]))) if operands else None
        if not lasts or any(flushing.setdefault(op, flag(marker, "ftz")) != flag(marker, "ftz") for op in lasts):
            raise _refusal(image, marker, "the division that it belongs to is not recognised")
        checks |= dict.fromkeys(lasts, marker.operands[0])
    for last, check in checks.items():  # only now, since one quotient may be an operand of the next
        b = builder.before(last)
        operands = [_rebuilt(b, operand) for operand in made_by(check, sass.OutOfRange)]
        quotient = b.pure(sass.Float, operands, f32, operation="div", rounding="rn", ftz=flushing[last])
        last.results[0].replace_all_uses_with(quotient)
    for check in {marker.operands[0] for marker in markers}:
        check.replace_all_uses_with(builder.constant(0, i1))
    for marker in markers:
        erase(marker)


def _rebuilt(b: Builder, value: Value) -> Value:
    """FCHK may come after the quotient, and so may the operations that read its operands."""
    op = value.owner
    if isinstance(op, arith.BitcastOp):
        return b.bitcast(op.input, f32)
    if isinstance(op, sass.Float) and text(op, "operation") in ("neg", "abs"):
        return b.pure(sass.Float, [_rebuilt(b, op.operands[0])], f32, operation=text(op, "operation"))
    return value


def _in_radians(op: Operation) -> None:
    """MUFU takes turns, and PTX's `sin` is that together with the multiplication before it."""
    factors = _float(op.operands[0], "mul", "rz")
    if factors and _identity(factors[1]) == (_TURNS_PER_RADIAN, False, False):
        op.operands = factors[:1]
        op.attributes |= sass.attributes(function=text(op, "function").removesuffix("_of_turns"))


def _starts_integer_division(op: Operation) -> bool:
    source = op.operands[0].owner
    return text(op, "function") == "rcp" and isinstance(source, sass.Convert) and text(source, "rounding") == "rp"


def _refusal(image: Image, op: Operation, reason: str) -> LiftError:
    return image.instructions[number(op, "at") // INSTRUCTION_BYTES].refusal(reason)


def _reaches_results(time: Operation) -> bool:
    """Whether it is more than a condition, or the length of a sleep."""
    values: set[Value] = closure(time.results, followers)
    users = {use.operation for value in values for use in value.uses}
    effects = [op for op in users if isinstance(op, sass.Effect) and not isinstance(op, sass.Order)]
    return any(not values.isdisjoint(inputs_of(op)) for op in effects)


def replace_idioms(function: FuncOp, image: Image) -> None:
    simplify(function)
    ops = operations(function)
    _divisions(Builder(entry_of(function)), ops, image)
    for op in ops:
        if isinstance(op, sass.Approximate) and text(op, "function").endswith("_of_turns"):
            _in_radians(op)
        elif isinstance(op, sass.Approximate) and _starts_integer_division(op):
            op.attributes |= sass.attributes(refined=True)
    if any(isinstance(op, sass.FastPath | sass.Approximate) for op in ops):
        simplify(function)
    for op in operations(function):
        if isinstance(op, sass.Unknown):
            raise _refusal(image, op, text(op, "reason"))
        if isinstance(op, sass.Time) and _reaches_results(op):
            raise _refusal(image, op, "it reads a clock")
        if isinstance(op, sass.OutOfRange) or (isinstance(op, sass.Approximate) and "turns" in text(op, "function")):
            raise _refusal(image, op, "the sequence that it belongs to is not recognised")
