"""Moves, selections, shifts, and logic on bits and predicates."""

import operator
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import cache
from itertools import product

from xdsl.dialects import arith, math
from xdsl.dialects.builtin import i8, i16, i32, i64
from xdsl.ir import Operation

from pytest_gpuperf.sass import dialect as sass
from pytest_gpuperf.sass.builder import Builder
from pytest_gpuperf.sass.dialect import Value, width
from pytest_gpuperf.sass.folding import constant_of
from pytest_gpuperf.sass.instructions import Kind, Operand
from pytest_gpuperf.sass.machine import Machine

COMBINATIONS: dict[str, type[Operation]] = {"AND": arith.AndIOp, "OR": arith.OrIOp, "XOR": arith.XOrIOp}
_TABLES_OF_INPUTS = (0xF0, 0xCC, 0xAA)
_PREDICATES = 7
# The selectors that only extend the lowest byte or half with its sign.
_SIGN_EXTENSIONS = {0x8880: i8, 0x9910: i16}


@cache
def _formulas() -> dict[int, tuple[type[Operation], int, int]]:
    """For each truth table of three inputs, the last step of a shortest formula, with the tables of its two sides."""
    steps = ((arith.AndIOp, operator.and_), (arith.OrIOp, operator.or_), (arith.XOrIOp, operator.xor))
    levels, formulas = [[0, 0xFF, *_TABLES_OF_INPUTS]], {}
    while sum(map(len, levels)) < 256:
        found = []
        for lefts, rights in zip(levels, reversed(levels), strict=True):
            for left, right, (kind, function) in product(lefts, rights, steps):
                if (table := function(left, right)) not in formulas and table not in levels[0]:
                    formulas[table] = kind, left, right
                    found.append(table)
        levels.append(found)
    return formulas


def look_up(b: Builder, table: int, inputs: Sequence[Value]) -> Value:
    if table in _TABLES_OF_INPUTS:
        return inputs[_TABLES_OF_INPUTS.index(table)]
    if table in (0, 0xFF):
        return b.constant(-bool(table), inputs[0].type)
    kind, left, right = _formulas()[table]
    return b.binary(kind, look_up(b, left, inputs), look_up(b, right, inputs))


def put_comparison(m: Machine, result: Value, other: Operand, target: Operand, opposite: Operand) -> None:
    """A comparison and its opposite, each combined with another predicate."""
    combination, given = m.choose(COMBINATIONS), m.predicate(other)
    m.put(target, m.b.binary(combination, result, given))
    if not opposite.name.endswith("PT"):
        m.put(opposite, m.b.binary(combination, m.b.not_(result), given))


def _bitwise(m: Machine) -> None:
    """A predicate ahead of the result says whether that is not zero."""
    m.need("LUT")
    *nonzero, target, x, y, z, table, other = m.operands(6, 7)
    result, given = look_up(m.b, m.number(table), [m.word(source) for source in (x, y, z)]), m.predicate(other)
    m.put(target, result)
    if nonzero:
        m.put(nonzero[0], m.b.or_(m.b.compare("ne", result, 0), given))


def _predicate_logic(m: Machine) -> None:
    def truth(operand: Operand) -> Value:
        if operand.suffix == "SIGN":
            return m.b.compare("slt", m.word(replace(operand, suffix="")), 0)
        return m.predicate(operand)

    m.need("LUT")
    first, second, *sources, table, second_table = m.operands(7)
    inputs = list(map(truth, sources))
    m.put(first, look_up(m.b, m.number(table), inputs))
    m.put(second, look_up(m.b, m.number(second_table), inputs))


def _shifted(b: Builder, value: Value, count: Value, *, left: bool, is_signed: bool) -> Value:
    """By any count, where MLIR and LLVM leave those from the width on undefined."""
    bits = width(value.type)
    if is_signed and not left:
        return b.shr(value, b.resize(b.binary(arith.MinUIOp, count, bits - 1), value.type), is_signed=True)
    shifted = (b.shl if left else b.shr)(value, b.resize(count, value.type))
    return b.select(b.compare("ult", count, bits), shifted, 0)


def _funnel_shift(m: Machine) -> None:
    """One word of a shifted pair. The count wraps at the type's width with .W, and else stops there."""
    target, *sources = m.operands(4)
    b, (low, count, high) = m.b, map(m.word, sources)
    left, wants_high = m.choose({"L": True, "R": False}), m.take("HI")
    bits, is_signed = m.choose({"U32": (32, False), "S32": (32, True), "U64": (64, False), "S64": (64, True)})
    count = b.and_(count, bits - 1) if m.take("W") else count
    if left != wants_high:  # then the other word has no part in the result
        return m.put(target, _shifted(b, low if left else high, count, left=left, is_signed=is_signed))
    count = b.binary(arith.MinUIOp, count, 32) if bits == 32 else count
    pair = _shifted(b, b.pack(low, high), count, left=left, is_signed=is_signed)
    return m.put(target, b.high(pair) if left else b.low(pair))


def permuted(b: Builder, x: Value, selector: Value, y: Value) -> Value:
    known = constant_of(selector)
    if known in _SIGN_EXTENSIONS:
        return b.resize(b.resize(x, _SIGN_EXTENSIONS[known]), i32, is_signed=True)
    return x if known == 0x3210 else b.pure(sass.Permute, (x, y, selector), i32)


def _permute(m: Machine) -> None:
    target, *sources = m.operands(4)
    m.put(target, permuted(m.b, *map(m.word, sources)))


def _move(m: Machine) -> None:
    """A third operand would name the bytes to move."""
    target, source, *chosen = m.operands(2, 3)
    m.check(not chosen or m.number(chosen[0]) == 0xF)
    m.put(target, m.long(source) if m.width() == 64 else m.word(source))


def _select(m: Machine) -> None:
    target, x, y, choice = m.operands(4)
    read = m.long if m.width() == 64 else m.word
    m.put(target, m.b.select(m.predicate(choice), read(x), read(y)))


def _unary(kind: type[Operation]) -> Callable[[Machine], None]:
    def meaning(m: Machine) -> None:
        target, source = m.operands(2)
        m.put(target, m.b.pure(kind, (m.integer(source),), i32))

    return meaning


def _leading_one(m: Machine) -> None:
    """Its position, or with .SH the shift that brings it to the top; -1 if there is none."""
    target, source = m.operands(2)
    b, value = m.b, m.integer(source)
    value = value if m.take("U32") else b.xor(value, b.shr(value, 31, is_signed=True))
    zeros = b.pure(math.CountLeadingZerosOp, (value,), i32)
    m.put(target, b.select(b.compare("eq", value, 0), -1, zeros) if m.take("SH") else b.sub(31, zeros))


def _low_ones(b: Builder, count: Value) -> Value:
    return b.not_(_shifted(b, b.constant(-1), count, left=True, is_signed=False))


def _extend(m: Machine) -> None:
    target, source, size = m.operands(3)
    b, value, count = m.b, m.word(source), m.word(size)
    count = b.and_(count, 31) if m.take("W") else b.binary(arith.MinUIOp, count, 32)
    kept = b.and_(value, _low_ones(b, count))
    sign = 0 if m.take("U32") else b.low(b.shr(b.shl(1, b.resize(count, i64)), 1))
    m.put(target, b.sub(b.xor(kept, sign), sign))


def _bit_mask(m: Machine) -> None:
    target, *sources = m.operands(3)
    wraps = m.take("W")
    start, count = (m.b.and_(m.word(source), 31 if wraps else -1) for source in sources)
    m.put(target, _shifted(m.b, _low_ones(m.b, count), start, left=True, is_signed=False))


def _chosen_predicates(m: Machine, bank: Operand, mask: Operand) -> list[tuple[int, str]]:
    m.check(bank.kind is Kind.NAME and bank.name in ("PR", "UPR") and not m.number(mask) >> _PREDICATES)
    return [(index, f"{bank.name[:-1]}{index}") for index in range(_PREDICATES) if mask.number >> index & 1]


def _predicates_to_bits(m: Machine) -> None:
    target, bank, source, mask = m.operands(4)
    b, start = m.b, m.choose({"": 0, "B1": 8, "B2": 16, "B3": 24})
    result = b.and_(m.word(source), ~(m.number(mask) << start))
    for index, name in _chosen_predicates(m, bank, mask):
        result = b.or_(result, b.shl(b.resize(m.read(name), i32), start + index))
    m.put(target, result)


def _bits_to_predicates(m: Machine) -> None:
    bank, source, mask = m.operands(3)
    starts = {"": 0, "B1": 8, "B2": 16, "B3": 24}
    m.check(source.suffix in starts)
    value = m.word(replace(source, suffix=""))
    for index, name in _chosen_predicates(m, bank, mask):
        m.write(name, m.b.compare("ne", m.b.and_(value, 1 << starts[source.suffix] + index), 0))


MEANINGS: dict[str, Callable[[Machine], None]] = {
    "MOV": _move,
    "SEL": _select,
    "LOP3": _bitwise,
    "PLOP3": _predicate_logic,
    "SHF": _funnel_shift,
    "PRMT": _permute,
    "POPC": _unary(math.CtPopOp),
    "BREV": _unary(sass.ReverseBits),
    "FLO": _leading_one,
    "SGXT": _extend,
    "BMSK": _bit_mask,
    "P2R": _predicates_to_bits,
    "R2P": _bits_to_predicates,
}
