"""Arithmetic on floats and doubles, and the special function unit."""

from collections.abc import Callable, Sequence
from dataclasses import replace

from xdsl.dialects.builtin import f32, f64, i1
from xdsl.ir import Attribute

from pytest_gpuperf.sass import dialect as sass
from pytest_gpuperf.sass.builder import Builder
from pytest_gpuperf.sass.dialect import Setting, Value
from pytest_gpuperf.sass.families.logic import COMBINATIONS, put_comparison
from pytest_gpuperf.sass.instructions import Operand
from pytest_gpuperf.sass.machine import Machine

ROUNDINGS = {"": "rn", "RN": "rn", "RZ": "rz", "RM": "rm", "RP": "rp"}
_ORDERS = ("EQ", "NE", "LT", "LE", "GT", "GE")
RELATIONS = {"NUM": "ord", "NAN": "uno"} | {
    f"{order}{suffix}": f"{prefix}{order.lower()}" for order in _ORDERS for suffix, prefix in (("", "o"), ("U", "u"))
}
ONE = 0x3F800000
_EXPONENTS = {"": None, "M2": 1, "M4": 2, "M8": 3, "D2": -1, "D4": -2, "D8": -3}
_FUNCTIONS = {name: name.lower() for name in ("RCP", "RSQ", "SQRT", "EX2", "LG2", "TANH", "RCP64H", "RSQ64H")}
_FUNCTIONS |= {"RSQ": "rsqrt", "SIN": "sin_of_turns", "COS": "cos_of_turns"}


def _kind(m: Machine) -> Attribute:
    return f64 if m.instruction.opcode.startswith("D") else f32


def _arithmetic(operation: str, count: int) -> Callable[[Machine], None]:
    def meaning(m: Machine) -> None:
        target, *sources = m.operands(count + 1)
        kind = _kind(m)
        values = [m.real(source, kind) for source in sources]
        settings: dict[str, Setting] = {"operation": operation, "rounding": m.choose(ROUNDINGS)}
        if kind == f32:
            settings |= {"ftz": m.take("FTZ"), "sat": m.take("SAT")}
        if m.instruction.opcode.endswith("FMUL") and settings["rounding"] == "rn":
            settings["exponent"] = m.choose(_EXPONENTS)
        m.put(target, m.b.pure(sass.Float, values, kind, None, **settings))

    return meaning


def extreme(b: Builder, is_least: Value, x: Value, y: Value, **settings: Setting) -> Value:
    least, most = (b.pure(sass.Float, (x, y), x.type, None, operation=name, **settings) for name in ("min", "max"))
    return b.select(is_least, least, most)


def _min_max(m: Machine) -> None:
    target, *sources, choice = m.operands(5 if m.instruction.opcode.endswith("3") else 4)
    is_least, flushes, keeps_nan = m.predicate(choice), m.take("FTZ"), m.take("NAN")
    result, *others = map(m.real, sources)
    for other in others:
        result = extreme(m.b, is_least, result, other, ftz=flushes, nan=keeps_nan)
    m.put(target, _with_xored_sign(m, result, sources) if m.take("XORSIGN") else result)


def _with_xored_sign(m: Machine, magnitude: Value, sources: Sequence[Operand]) -> Value:
    """The operands' signs count as they were before `abs`. A NaN gets none."""
    m.check(len(sources) == 2 and not any(source.sign for source in sources))
    b, (first, second) = m.b, (m.word(replace(source, absolute=False)) for source in sources)
    signed = b.or_(b.and_(b.bits(magnitude), 0x7FFFFFFF), b.and_(b.xor(first, second), 0x80000000))
    return b.select(b.compare_floats("uno", magnitude, magnitude), b.bits(magnitude), signed)


def _select(m: Machine) -> None:
    """It moves bits, which may be half of a double, so it changes nothing but the sign."""

    def bits(operand: Operand) -> Value:
        word = m.word(replace(operand, sign="", absolute=False))
        return m.b.xor(m.b.and_(word, 0x7FFFFFFF if operand.absolute else -1), 0x80000000 if operand.sign else 0)

    target, x, y, choice = m.operands(4)
    m.put(target, m.b.select(m.predicate(choice), bits(x), bits(y)))


def _comparison(m: Machine, first: Operand, second: Operand) -> Value:
    x, y = (m.real(source, _kind(m)) for source in (first, second))
    if x.type == f32 and m.take("FTZ"):
        return m.b.pure(sass.CompareFlushed, (x, y), i1, relation=m.choose(RELATIONS))
    return m.b.compare_floats(m.choose(RELATIONS), x, y)


def _compare(m: Machine) -> None:
    target, opposite, first, second, other = m.operands(5)
    relation = m.choose({"MIN": "olt", "MAX": "ogt", "": ""}) if _kind(m) == f64 else ""
    if not relation:
        return put_comparison(m, _comparison(m, first, second), other, target, opposite)
    # The first predicate says that the first operand is the one wanted, and the second that both are NaN.
    b, x, y = m.b, m.real(first, f64), m.real(second, f64)
    x_is_nan, y_is_nan = (b.compare_floats("uno", value, value) for value in (x, y))
    by_sign = b.and_(b.compare_floats("oeq", x, y), b.compare("slt", b.high(b.bits(x if relation == "olt" else y)), 0))
    combination, given = m.choose(COMBINATIONS), m.predicate(other)
    m.put(target, b.binary(combination, b.or_(b.or_(b.compare_floats(relation, x, y), y_is_nan), by_sign), given))
    return m.put(opposite, b.binary(combination, b.and_(x_is_nan, y_is_nan), given))


def _compare_to_float(m: Machine) -> None:
    m.need("BF")
    target, first, second, other = m.operands(4)
    holds = m.b.binary(m.choose(COMBINATIONS), _comparison(m, first, second), m.predicate(other))
    m.put(target, m.b.select(holds, ONE, 0))


def _special_function(m: Machine) -> None:
    target, source = m.operands(2)
    b, function, value = m.b, m.choose(_FUNCTIONS), m.real(source)
    if function.endswith("64h"):  # on the high word of a double
        double = b.bitcast(b.pack(0, b.bits(value)), f64)
        name = "rcp" if function == "rcp64h" else "rsqrt"
        return m.put(target, b.high(b.bits(b.pure(sass.Approximate, (double,), f64, function=name, refined=True))))
    at = m.instruction.address if function.endswith("turns") else None
    return m.put(target, b.pure(sass.Approximate, (value,), f32, function=function, at=at))


def _check_division(m: Machine) -> None:
    target, dividend, divisor = m.operands(3)
    m.put(target, m.b.pure(sass.OutOfRange, (m.real(dividend), m.real(divisor)), i1, at=m.instruction.address))


MEANINGS: dict[str, Callable[[Machine], None]] = {
    "FADD": _arithmetic("add", 2),
    "FMUL": _arithmetic("mul", 2),
    "FFMA": _arithmetic("fma", 3),
    "DADD": _arithmetic("add", 2),
    "DMUL": _arithmetic("mul", 2),
    "DFMA": _arithmetic("fma", 3),
    "FMNMX": _min_max,
    "FMNMX3": _min_max,
    "FSEL": _select,
    "FSETP": _compare,
    "DSETP": _compare,
    "FSET": _compare_to_float,
    "MUFU": _special_function,
    "FCHK": _check_division,
}
