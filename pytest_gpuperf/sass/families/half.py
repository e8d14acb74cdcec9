"""Arithmetic on pairs of float16 or bfloat16."""

from collections.abc import Callable
from dataclasses import replace

from xdsl.dialects.builtin import bf16, f16, f32, i16, i32
from xdsl.ir import Attribute

from pytest_gpuperf.sass import dialect as sass
from pytest_gpuperf.sass.dialect import Value
from pytest_gpuperf.sass.families.floating import RELATIONS, extreme
from pytest_gpuperf.sass.families.logic import COMBINATIONS, permuted
from pytest_gpuperf.sass.folding import constant_of
from pytest_gpuperf.sass.instructions import Kind, Operand
from pytest_gpuperf.sass.machine import Machine

_SWIZZLES = {"": 0x3210, "H1_H0": 0x3210, "H0_H0": 0x1010, "H1_H1": 0x3232}
_ONES: dict[Attribute, int] = {sass.F16X2: 0x3C00, sass.BF16X2: 0x3F80}


def _kind(m: Machine) -> Attribute:
    m.take("MMA")  # which unit runs it
    return sass.BF16X2 if m.take("BF16_V2") else sass.F16X2


def _plain_word(m: Machine, operand: Operand) -> Value:
    m.check(operand.suffix in _SWIZZLES and operand.kind is not Kind.INTEGER)
    return m.word(replace(operand, sign="", absolute=False, suffix=""))


def _pair(m: Machine, operand: Operand, kind: Attribute) -> Value:
    if operand.suffix == "F32":  # on Turing: a float, rounded towards zero into both halves
        m.check(kind == sass.F16X2)
        value = m.real(replace(operand, suffix=""))
        half = m.b.pure(sass.Convert, (value,), f16, source="f32", target="f16", rounding="rz")
        word = m.b.resize(m.b.bits(half), i32)
        return m.b.bitcast(m.b.or_(word, m.b.shl(word, 16)), kind)
    word = _plain_word(m, operand)
    if not operand.is_zero:
        word = permuted(m.b, word, m.b.constant(_SWIZZLES[operand.suffix]), word)
    return m.with_sign(operand, word, kind)


def _widened(m: Machine, operand: Operand, kind: Attribute, half: int) -> Value:
    """One of the pair, as a float."""
    b, word = m.b, _plain_word(m, operand)
    is_high = _SWIZZLES[operand.suffix] >> 8 * half & 2
    narrow, name = (f16, "f16") if kind == sass.F16X2 else (bf16, "bf16")
    value = b.bitcast(b.resize(b.shr(word, 16 if is_high else 0), i16), narrow)
    return m.with_sign(operand, b.bits(b.pure(sass.Convert, (value,), f32, source=name, target="f32")), f32)


def _is_minus_zero(operand: Operand) -> bool:
    return operand.is_zero and operand.sign == "-"


def _arithmetic(operation: str, count: int) -> Callable[[Machine], None]:
    def meaning(m: Machine) -> None:
        kind, is_rectified = _kind(m), operation == "fma" and m.take("RELU")
        target, *sources = m.operands(count + 1)
        if operation == "add" and kind == sass.F16X2 and m.take("F32"):  # how ptxas widens a half
            others = [source for source in sources if not _is_minus_zero(source)]
            m.check(len(others) == 1 and others[0].suffix in ("H0_H0", "H1_H1"))
            return m.put(target, _widened(m, others[0], kind, 0))
        values = [_pair(m, source, kind) for source in sources]
        settings = {"relu": is_rectified, "sat": kind == sass.F16X2 and m.take("SAT")}
        settings["ftz"] = kind == sass.F16X2 and m.take("FTZ")
        is_move = operation == "fma" and _is_minus_zero(sources[0]) and sources[1].is_zero and not sources[1].sign
        if is_move and not any(settings.values()) and constant_of(m.b.bits(values[2])) is not None:
            return m.put(target, values[2])  # how ptxas loads a constant
        return m.put(target, m.b.pure(sass.Float, values, kind, None, operation=operation, rounding="rn", **settings))

    return meaning


def _min_max(m: Machine) -> None:
    """VHMNMX takes three."""
    kind, keeps_nan = _kind(m), m.take("NAN")
    target, *sources, choice = m.operands(5 if m.instruction.opcode == "VHMNMX" else 4)
    result, *others = (_pair(m, source, kind) for source in sources)
    for other in others:
        result = extreme(m.b, m.predicate(choice), result, other, nan=keeps_nan)
    m.put(target, result)


def _comparisons(m: Machine, kind: Attribute, x: Operand, y: Operand, other: Operand) -> list[Value]:
    relation, combination, given = m.choose(RELATIONS), m.choose(COMBINATIONS), m.predicate(other)
    results = (m.b.compare_floats(relation, _widened(m, x, kind, h), _widened(m, y, kind, h)) for h in (0, 1))
    return [m.b.binary(combination, result, given) for result in results]


def _compare(m: Machine) -> None:
    """A predicate for each half."""
    low, high, *sources = m.operands(5)
    for target, result in zip((low, high), _comparisons(m, _kind(m), *sources), strict=True):
        m.put(target, result)


def _compare_to_pair(m: Machine) -> None:
    kind, (target, *sources) = _kind(m), m.operands(4)
    truth = _ONES[kind] if m.take("BF") else 0xFFFF
    low, high = _comparisons(m, kind, *sources)
    m.put(target, m.b.or_(m.b.select(low, truth, 0), m.b.select(high, truth << 16, 0)))


MEANINGS: dict[str, Callable[[Machine], None]] = {
    "HADD2": _arithmetic("add", 2),
    "HMUL2": _arithmetic("mul", 2),
    "HFMA2": _arithmetic("fma", 3),
    "HMNMX2": _min_max,
    "VHMNMX": _min_max,
    "HSETP2": _compare,
    "HSET2": _compare_to_pair,
}
