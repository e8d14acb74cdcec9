"""Integer arithmetic and comparisons."""

from collections.abc import Callable, Sequence
from itertools import takewhile

from xdsl.dialects import arith
from xdsl.dialects.builtin import i1, i8, i16, i32, i64

from pytest_gpuperf.sass import dialect as sass
from pytest_gpuperf.sass.builder import Builder
from pytest_gpuperf.sass.dialect import Value, width
from pytest_gpuperf.sass.families.logic import put_comparison
from pytest_gpuperf.sass.folding import constant_of, relation_of
from pytest_gpuperf.sass.instructions import Kind, Operand
from pytest_gpuperf.sass.machine import Machine, unsigned

Signed = tuple[Value, bool]  # a term of a sum, and whether it is subtracted
_RELATIONS = {name: name.lower() for name in ("EQ", "NE", "LT", "LE", "GT", "GE")}
# The width of each type, and whether it has a sign.
_TYPES = {"": (32, True), "S32": (32, True), "U32": (32, False), "S64": (64, True), "U64": (64, False)}


def _is_discarded(predicate: Operand) -> bool:
    return predicate.name in ("PT", "UPT")


def _parts(m: Machine, *counts: int) -> tuple[Operand, list[Operand], list[Operand], list[Value]]:
    """The result, the carries out, the other operands, and the carries in."""
    m.check(m.instruction.operands)
    target, *rest = m.instruction.operands
    outs = list(takewhile(lambda operand: operand.kind is Kind.PREDICATE, rest))
    sources = list(takewhile(lambda operand: operand.kind is not Kind.PREDICATE, rest[len(outs) :]))
    ins = [m.predicate(operand) for operand in rest[len(outs) + len(sources) :]]
    m.check(len(sources) in counts and len(outs) <= 2 and bool(ins) == m.take("X"))
    while outs and _is_discarded(outs[-1]):  # only Blackwell's listings show those
        outs.pop()
    return target, outs, sources, ins


def _term(m: Machine, operand: Operand) -> Signed:
    return (m.word(unsigned(operand)), True) if operand.sign == "-" else (m.integer(operand), False)


def _put_sum(m: Machine, target: Operand, outs: Sequence[Operand], terms: list[Signed], ins: list[Value]) -> None:
    """Three terms can carry twice. Only the number of carries has a meaning, not which predicate holds each."""
    b, carries = m.b, []
    terms = sorted((term for term in terms if term[1] or constant_of(term[0]) != 0), key=lambda term: term[1])
    if ins:
        m.check(not any(is_subtracted for _, is_subtracted in terms))
        addends = [value for value in (*(value for value, _ in terms), *ins) if constant_of(value) != 0]
        total = b.pure(sass.AddHigh, addends, i32) if addends else b.constant(0)
        if outs:
            wide = b.constant(0, i64)
            for value in addends:
                wide = b.add(wide, b.resize(value, i64))
            carries = [b.compare("ugt", b.high(wide), count) for count in range(len(outs))]
    else:
        total = terms.pop(0)[0] if terms and not terms[0][1] else b.constant(0)
        for value, is_subtracted in terms:
            carries += [b.pure(sass.Carry, (total, value), i1, subtracts=is_subtracted)] if outs else []
            total = b.sub(total, value) if is_subtracted else b.add(total, value)
        m.check(len(carries) <= 2)
        if len(carries) > len(outs):
            carries = [b.or_(*carries)]
    m.put(target, total)
    for index, out in enumerate(outs):
        m.put(out, carries[index] if index < len(carries) else b.constant(0, i1))


def _add(m: Machine) -> None:
    target, outs, sources, ins = _parts(m, 3 if m.instruction.opcode.endswith("3") else 2)
    if m.width() == 32:
        return _put_sum(m, target, outs, [_term(m, source) for source in sources], ins)
    m.check(not outs and not ins)
    total, *others = (m.integer(source, 64) for source in sources)
    for other in others:
        total = m.b.add(total, other)
    return m.put(target, total)


def _multiply_add(m: Machine) -> None:
    target, outs, (first, second, third), ins = _parts(m, 3)
    b, is_signed, form = m.b, not m.take("U32"), m.choose({"WIDE": "wide", "HI": "high", "": "low"})
    if form == "low":
        m.choose(dict.fromkeys(("MOV", "SHL", "IADD", "")))  # names for what the operands already say
        return _put_sum(m, target, outs, [(b.mul(m.integer(first), m.integer(second)), False), _term(m, third)], ins)
    m.check(not (outs and (is_signed or third.sign == "-" or outs[1:])))
    product = b.mul(*(b.resize(m.word(factor), i64, is_signed=is_signed) for factor in (first, second)))
    addend = m.integer(third, 64)
    if form == "high" and not (outs or ins) and constant_of(b.low(addend)) == 0:
        return m.put(target, b.add(b.high(product), b.high(addend)))
    total = b.add(product, addend)
    carry = b.compare("ult", total, product) if outs else None
    for carry_in in ins:
        before, total = total, b.add(total, b.resize(carry_in, i64))
        carry = carry and b.or_(carry, b.compare("ult", total, before))
    m.put(target, total if form == "wide" else b.high(total))
    if carry:
        m.put(outs[0], carry)
    return None


def _shift_add(m: Machine) -> None:
    """LEA adds the low word of a shifted value, or with .HI the high word of a shifted pair."""
    b, is_high, is_extended = m.b, m.take("HI"), m.take("SX32")
    target, outs, (first, addend, *upper, count), ins = _parts(m, 4 if is_high and not is_extended else 3)
    value, shift = m.word(unsigned(first)), m.number(count)
    m.check(shift < 32)
    if is_high:
        pair = b.resize(value, i64, is_signed=True) if is_extended else b.pack(value, m.word(upper[0]))
        shifted = b.high(b.shl(pair, shift))
    else:
        shifted = b.shl(value, shift)
    term = (b.not_(shifted), False) if first.sign == "~" else (shifted, first.sign == "-")
    _put_sum(m, target, outs, [term, _term(m, addend)], ins)


def _extreme(b: Builder, is_least: Value, x: Value, y: Value, *, is_signed: bool) -> Value:
    least, most = (arith.MinSIOp, arith.MaxSIOp) if is_signed else (arith.MinUIOp, arith.MaxUIOp)
    return b.select(is_least, b.binary(least, x, y), b.binary(most, x, y))


def _without_comparisons(m: Machine) -> list[Operand]:
    """Blackwell's minimum can also tell how its operands compare. That is understood only where it is not used."""
    operands = list(m.operands(4, 5, 6, 7))
    if len(operands) == 7:  # the two results come first, and the last operand only goes into them
        operands.pop()
    *others, choice = operands
    m.check(all(_is_discarded(operand) for operand in others if operand.kind is Kind.PREDICATE))
    return [*(operand for operand in others if operand.kind is not Kind.PREDICATE), choice]


def _min_max(m: Machine) -> None:
    """VIADDMNMX adds its first two operands first."""
    adds = m.instruction.opcode == "VIADDMNMX"
    target, *sources, choice = _without_comparisons(m)
    m.check(len(sources) == (3 if adds or m.instruction.opcode.endswith("3") else 2))
    bits, is_signed = m.choose(_TYPES)
    values = [m.integer(source, bits) for source in sources]
    result, *others = [m.b.add(*values[:2]), values[2]] if adds else values
    for other in others:
        result = _extreme(m.b, m.predicate(choice), result, other, is_signed=is_signed)
    m.put(target, m.b.binary(arith.MaxSIOp, result, 0) if is_signed and m.take("RELU") else result)


def _absolute(m: Machine) -> None:
    target, source = m.operands(2)
    value = m.word(source)
    m.put(target, m.b.binary(arith.MaxSIOp, value, m.b.sub(0, value)))


def _absolute_difference(m: Machine) -> None:
    target, *sources = m.operands(4)
    b, (x, y, addend) = m.b, map(m.word, sources)
    is_less = b.compare("ult" if m.take("U32") else "slt", x, y)
    m.put(target, b.add(b.select(is_less, b.sub(y, x), b.sub(x, y)), addend))


def _dot(m: Machine) -> None:
    """Of four pairs of bytes; or of two halves and the lower or upper two bytes."""
    target, *sources = m.operands(4)
    b, (x, y, total) = m.b, map(m.word, sources)
    if m.choose({"4A": True, "2A": False}):
        types = ".".join(m.choose({"S8": "s32", "U8": "u32"}) for _ in range(2))
        return m.put(target, b.pure(sass.Dot, (x, y, total), i32, types=types))
    first = m.choose({"LO": 0, "HI": 2})
    sides = (x, i16, 0, m.choose({"S16": True, "U16": False})), (y, i8, first, m.choose({"S8": True, "U8": False}))
    for at in (0, 1):
        parts = ((b.resize(b.shr(word, (start + at) * width(kind)), kind), sign) for word, kind, start, sign in sides)
        total = b.add(total, b.mul(*(b.resize(part, i32, is_signed=sign) for part, sign in parts)))
    return m.put(target, total)


def _compare(m: Machine) -> None:
    """With .EX these are the high words, and the last operand is the same comparison of the low ones."""
    b, is_extended, order = m.b, m.take("EX"), m.choose(_RELATIONS)
    target, opposite, first, second, other, *lower = m.operands(6 if is_extended else 5)
    plain = order in ("eq", "ne")
    bits, is_signed = m.choose(_TYPES)
    m.check(bits == 32 or not is_extended)
    read = m.word if bits == 32 else m.long
    relation, x, y = order if plain else ("s" if is_signed else "u") + order, read(first), read(second)
    result = b.compare(relation, x, y)
    if is_extended:
        low = m.predicate(lower[0])
        made = low.owner
        if (
            isinstance(made, arith.CmpiOp)
            and made.lhs.type == i32
            and relation_of(made.properties) in (order, f"u{order}")
        ):
            result = b.compare(relation, b.pack(made.lhs, x), b.pack(made.rhs, y))
        else:
            result = b.select(b.compare("eq", x, y), low, result)
    put_comparison(m, result, other, target, opposite)


MEANINGS: dict[str, Callable[[Machine], None]] = {
    "IADD": _add,
    "IADD3": _add,
    "VIADD": _add,
    "IMAD": _multiply_add,
    "LEA": _shift_add,
    "IMNMX": _min_max,
    "VIMNMX": _min_max,
    "VIMNMX3": _min_max,
    "VIADDMNMX": _min_max,
    "IABS": _absolute,
    "VABSDIFF": _absolute_difference,
    "IDP": _dot,
    "ISETP": _compare,
}
