"""Conversions between floats of any width and integers."""

from collections.abc import Callable, Sequence
from dataclasses import replace

from xdsl.dialects.builtin import bf16, f16, f32, f64, i16, i32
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
SMALL_FLOATS = {"E4M3": "e4m3", "E5M2": "e5m2"}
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
    m.check(target != source)
    _convert(m, source, target, rounding if width(_TYPES[target]) <= width(_TYPES[source]) else None)


def _round(m: Machine) -> None:
    name = _float_name(m)
    _convert(m, name, name, m.choose(_TO_INTEGRAL), integral=True)


def _packed(m: Machine, operands: Sequence[Value], source: str, target: str, kind: Attribute) -> Value:
    rounding = m.choose({"": "rn", "RZ": "rz"})
    limits = {"relu": m.take("RELU"), "satfinite": m.take("SATFINITE")}
    return m.b.pure(sass.Convert, operands, kind, None, source=source, target=target, rounding=rounding, **limits)


def _pack_halves(m: Machine) -> None:
    """The first source becomes the high half."""
    m.take("F32")
    target, *sources = m.operands(3)
    name, kind = m.choose({"BF16": ("bf16x2", sass.BF16X2)} | dict.fromkeys(("F16", ""), ("f16x2", sass.F16X2)))
    m.put(target, _packed(m, [m.real(source) for source in sources], "f32", name, kind))


def _pack_small_floats(m: Machine) -> None:
    """Of two floats or a pair of halves. The last operand's low half becomes the result's high half."""
    name, source_name = m.choose(SMALL_FLOATS), m.choose({"F32": "f32", "F16": "f16x2"})
    target, *sources, other = m.operands(4 if source_name == "f32" else 3)
    values = [m.real(source, f32 if source_name == "f32" else sass.F16X2) for source in sources]
    pair = _packed(m, values, source_name, f"{name}x2", i16)
    m.put(target, m.b.or_(m.b.resize(pair, i32), m.b.shl(m.word(other), 16)))


def _unpack_small_floats(m: Machine) -> None:
    m.need("F16")
    target, source = m.operands(2)
    m.put(target, _packed(m, [_source(m, source, "u16")], f"{m.choose(SMALL_FLOATS)}x2", "f16x2", sass.F16X2))


def _round_to_tf32(m: Machine) -> None:
    m.need("TF32", "F32")
    target, source = m.operands(2)
    m.put(target, _packed(m, [m.real(source)], "f32", "tf32", i32))


_PACKINGS = {
    "PACK_AB": _pack_halves,
    "PACK_AB_MERGE_C": _pack_small_floats,
    "UNPACK_B_MERGE_C": _pack_small_floats,
    "UNPACK_B": _unpack_small_floats,
    "PACK_B": _round_to_tf32,
}
MEANINGS: dict[str, Callable[[Machine], None]] = {
    "I2F": _integer_to_float,
    "I2FP": _integer_to_float,
    "F2I": _float_to_integer,
    "F2F": _float_to_float,
    "FRND": _round,
    "F2FP": lambda m: m.choose(_PACKINGS)(m),
}
