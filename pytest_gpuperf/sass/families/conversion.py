"""Conversions between floats of any width and integers."""

from collections.abc import Callable
from dataclasses import replace

from xdsl.dialects.builtin import bf16, f16, f32, f64, i32
from xdsl.ir import Attribute

from pytest_gpuperf.sass import dialect as sass
from pytest_gpuperf.sass.builder import integer_type
from pytest_gpuperf.sass.dialect import Value, width
from pytest_gpuperf.sass.families.floating import ROUNDINGS
from pytest_gpuperf.sass.instructions import Operand
from pytest_gpuperf.sass.machine import Machine

_FLOATS: dict[str, Attribute] = {"f16": f16, "bf16": bf16, "f32": f32, "f64": f64}
_INTEGERS = {f"{sign}{bits}": integer_type(bits) for sign in "su" for bits in (8, 16, 32, 64)}
_TYPES = {**_FLOATS, **_INTEGERS}
_TO_INTEGRAL = {"": "rn", "TRUNC": "rz", "FLOOR": "rm", "CEIL": "rp"}
_PARTS = {"": 0, "H0": 0, "H1": 16, "B0": 0, "B1": 8, "B2": 16, "B3": 24}


def _float_name(m: Machine) -> str:
    return m.choose({name.upper(): name for name in _FLOATS} | {"": "f32"})


def _integer_name(m: Machine) -> str:
    return m.choose({name.upper(): name for name in _INTEGERS} | {"": "s32"})


def _source(m: Machine, operand: Operand, name: str) -> Value:
    kind = _TYPES[name]
    if width(kind) >= 32:
        return m.real(operand, kind) if name in _FLOATS else (m.long if width(kind) == 64 else m.word)(operand)
    m.check(operand.suffix in _PARTS)
    word = m.word(replace(operand, suffix="", sign="", absolute=False))
    bits = m.b.resize(m.b.shr(word, _PARTS[operand.suffix]), integer_type(width(kind)))
    m.check(name in _FLOATS or not (operand.sign or operand.absolute))
    return m.with_sign(operand, bits, kind) if name in _FLOATS else bits


def _convert(m: Machine, source: str, target: str, rounding: str | None, *, integral: bool = False) -> None:
    destination, operand = m.operands(2)
    value, ftz = _source(m, operand, source), "f32" in (source, target) and m.take("FTZ")
    if source in _INTEGERS and width(value.type) < 32:
        value, source = m.b.resize(value, i32, is_signed=source[0] == "s"), f"{source[0]}32"
    settings = {"source": source, "target": target, "rounding": rounding, "integral": integral, "ftz": ftz}
    result = m.b.pure(sass.Convert, (value,), _TYPES[target], None, **settings)
    m.put(destination, m.b.resize(result, i32, is_signed=True) if target in ("s8", "s16") else result)


def _integer_to_float(m: Machine) -> None:
    _convert(m, _integer_name(m), _float_name(m), m.choose(ROUNDINGS))


def _float_to_integer(m: Machine) -> None:
    """.NTZ sends NaN to zero. PTX has it so just from a half or a float to at most 32 bits."""
    source, target = _float_name(m), _integer_name(m)
    m.check(m.take("NTZ") == ("64" not in source + target) and width(_TYPES[target]) > 8)
    _convert(m, source, target, m.choose(_TO_INTEGRAL), integral=True)


def _float_to_float(m: Machine) -> None:
    target, source, rounding = _float_name(m), _float_name(m), m.choose(ROUNDINGS)
    m.check(width(_TYPES[target]) != width(_TYPES[source]))
    _convert(m, source, target, rounding if width(_TYPES[target]) < width(_TYPES[source]) else None)


def _round(m: Machine) -> None:
    name = _float_name(m)
    _convert(m, name, name, m.choose(_TO_INTEGRAL), integral=True)


def _pack(m: Machine) -> None:
    """The first source becomes the high half."""
    m.need("PACK_AB")
    m.take("F32")
    target, *sources = m.operands(3)
    name, kind = m.choose({"BF16": ("bf16x2", sass.BF16X2)} | dict.fromkeys(("F16", ""), ("f16x2", sass.F16X2)))
    values, rounding = [m.real(source) for source in sources], m.choose({"": "rn", "RZ": "rz"})
    m.put(target, m.b.pure(sass.Convert, values, kind, source="f32", target=name, rounding=rounding))


MEANINGS: dict[str, Callable[[Machine], None]] = {
    "I2F": _integer_to_float,
    "I2FP": _integer_to_float,
    "F2I": _float_to_integer,
    "F2F": _float_to_float,
    "FRND": _round,
    "F2FP": _pack,
}
