"""A GPU's floating-point arithmetic, on a processor that only rounds to nearest and keeps subnormal numbers."""

import math
import struct
from collections.abc import Sequence
from typing import NamedTuple

from xdsl.ir import Operation

from pytest_gpuperf.sass.dialect import flag, number, text
from pytest_gpuperf.sass.llvm.writer import Typed, Writer, result_type, word


class _Format(NamedTuple):
    fraction_bits: int
    least_exponent: int
    largest: float


_FORMATS = {
    "e4m3": _Format(3, -6, 448.0),
    "e5m2": _Format(2, -14, 57344.0),
    "tf32": _Format(10, -126, (2 - 2.0**-10) * 2.0**127),
    "f16": _Format(10, -14, 65504.0),
    "bf16": _Format(7, -126, (2 - 2.0**-7) * 2.0**127),
    "f32": _Format(23, -126, (2 - 2.0**-23) * 2.0**127),
}
_SMALL_FLOATS = ("e4m3", "e5m2")
TF32_BITS = -(1 << 13)  # those of a float that it keeps
_TO_INTEGRAL = {"rn": "roundeven", "rz": "trunc", "rm": "floor", "rp": "ceil"}
_ENVIRONMENT_MODES = {"rz": 0, "rn": 1, "rp": 2, "rm": 3}  # as llvm.set.rounding numbers them
_DYNAMIC = 'metadata !"round.dynamic", metadata !"fpexcept.strict"'
_LIBRARY = {"ex2": "exp2", "lg2": "log2", "sin": "sin", "cos": "cos", "tanh": "tanh", "sqrt": "sqrt"}
_SMALLEST_NORMAL = {"float": 2.0**-126, "double": 2.0**-1022}


def real(kind: str, value: float) -> Typed:
    return Typed(kind, f"0x{struct.pack('>d', value).hex()}")


class Numbers:
    def __init__(self, writer: Writer) -> None:
        self._w = writer

    def flushed(self, a: Typed, smallest: float | None = None) -> Typed:
        w = self._w
        is_tiny = w.compare("olt", w.intrinsic("fabs", a), real(a.type, smallest or _SMALLEST_NORMAL[a.type]))
        return w.select(is_tiny, w.intrinsic("copysign", real(a.type, 0), a), a)

    def canonical(self, a: Typed) -> Typed:
        """The bits of a float that arithmetic gave. A GPU has only one NaN for that."""
        return self._w.select(self._w.compare("uno", a, a), word(0x7FFFFFFF), self._w.cast("bitcast", a, "i32"))

    def widened(self, a: Typed, name: str) -> Typed:
        """As a double."""
        w = self._w
        if name == "e4m3":
            return self._widened_e4m3(a)
        if name == "e5m2":  # the top byte of a half
            return self.widened(w.binary("shl", w.cast("zext", a, "i16"), 8), "f16")
        if name == "f16":
            a = w.cast("fpext", w.cast("bitcast", a, "half"), "float")
        elif name == "bf16":
            a = w.cast("bitcast", w.binary("shl", w.cast("zext", a, "i32"), 16), "float")
        return w.cast("fpext", a, "double")

    def _widened_e4m3(self, a: Typed) -> Typed:
        """Its bits are those of a half that is 256 times smaller, but it has no infinity and one NaN."""
        w = self._w
        half = w.binary("and", w.binary("shl", w.cast("sext", a, "i16"), 7), -0x4001)
        value = w.binary("fmul", self.widened(half, "f16"), real("double", 256))
        return w.select(w.compare("eq", w.binary("and", a, 0x7F), 0x7F), real("double", math.nan), value)

    def _small_float(self, a: Typed, name: str) -> Typed:
        """The byte of a value that it can hold."""
        w = self._w
        if name == "e5m2":
            return w.cast("trunc", w.binary("lshr", self._stored(a, "f16"), 8), "i8")
        half = self._stored(w.binary("fdiv", a, real("double", 256)), "f16")
        sign, rest = (w.binary("and", w.binary("lshr", half, count), bits) for count, bits in ((8, 0x80), (7, 0x7F)))
        return w.cast("trunc", w.binary("or", sign, rest), "i8")

    def _rounded(self, a: Typed, name: str, rounding: str) -> Typed:
        """The double that a narrower format can hold."""
        w, form = self._w, _FORMATS[name]
        exponent = w.binary("and", w.binary("lshr", w.cast("bitcast", a, "i64"), 52), 0x7FF)
        exponent = w.intrinsic("smax", exponent, Typed("i64", str(1023 + form.least_exponent)))
        biased = w.binary("sub", exponent, form.fraction_bits)
        step, inverse = (
            w.cast("bitcast", w.binary("shl", e, 52), "double")
            for e in (biased, w.binary("sub", Typed("i64", "2046"), biased))
        )
        result = w.binary("fmul", w.intrinsic(_TO_INTEGRAL[rounding], w.binary("fmul", a, inverse)), step)
        if rounding != "rn":  # a finite number overflows only if it is rounded away from zero
            least, most = (
                sign * (math.inf if rounding == away else form.largest) for sign, away in ((-1, "rm"), (1, "rp"))
            )
            limited = w.intrinsic("minnum", w.intrinsic("maxnum", result, real("double", least)), real("double", most))
            result = w.select(w.compare("olt", w.intrinsic("fabs", a), real("double", math.inf)), limited, a)
        return result

    def _stored(self, a: Typed, name: str) -> Typed:
        """In its own format, from `_rounded`."""
        w, single = self._w, self._w.cast("fptrunc", a, "float")
        if name == "f32":
            return single
        if name == "tf32":
            return w.binary("and", self.canonical(single), TF32_BITS)
        if name in _SMALL_FLOATS:
            return self._small_float(a, name)
        if name == "f16":
            bits = w.cast("bitcast", w.cast("fptrunc", single, "half"), "i16")
        else:
            bits = w.cast("trunc", w.binary("lshr", w.cast("bitcast", single, "i32"), 16), "i16")
        return w.select(w.compare("uno", a, a), Typed("i16", "32767"), bits)

    def narrowed(self, a: Typed, name: str, rounding: str) -> Typed:
        if (name, rounding) == ("f32", "rn"):
            return self._w.cast("fptrunc", a, "float")
        return self._stored(self._rounded(a, name, rounding), name)

    def halves(self, pair: Typed) -> list[Typed]:
        bits = int(pair.type[1:]) // 2
        return [self._w.cast("trunc", self._w.binary("lshr", pair, count), f"i{bits}") for count in (0, bits)]

    def joined(self, low: Typed, high: Typed) -> Typed:
        w, bits = self._w, int(low.type[1:])
        kind = f"i{2 * bits}"
        return w.binary("or", w.binary("shl", w.cast("zext", high, kind), bits), w.cast("zext", low, kind))

    def _in_environment(self, operation: str, kind: str, rounding: str, operands: Sequence[Typed]) -> Typed:
        """No wider format holds these exactly, so the processor's rounding mode is set for the one instruction."""
        w, source = self._w, operands[0].type
        types = {"float": "f32", "double": "f64"}[kind] + f".{source}" * (source != kind)
        intrinsic, name = f"llvm.experimental.constrained.{operation}.{types}", f"{operation}.{types}.{rounding}"
        listed = ", ".join(f"{source} %a{index}" for index in range(len(operands)))
        w.declarations["llvm.set.rounding"] = "declare void @llvm.set.rounding(i32)"
        w.declarations[intrinsic] = f"declare {kind} @{intrinsic}({f'{source}, ' * len(operands)}metadata, metadata)"
        w.declarations[name] = (
            f"define internal {kind} @{name}({listed}) noinline strictfp {{\n"
            f"  call void @llvm.set.rounding(i32 {_ENVIRONMENT_MODES[rounding]}) strictfp\n"
            f"  %r = call {kind} @{intrinsic}({listed}, {_DYNAMIC}) strictfp\n"
            f"  call void @llvm.set.rounding(i32 {_ENVIRONMENT_MODES['rn']}) strictfp\n"
            f"  ret {kind} %r\n}}"
        )
        return w.call(name, kind, *operands, declare=False)

    def _clamped(self, op: Operation, a: Typed) -> Typed:
        w, zero = self._w, real(a.type, 0)
        if flag(op, "sat"):
            return w.select(w.compare("ogt", a, zero), w.intrinsic("minnum", a, real(a.type, 1)), zero)
        return w.select(w.compare("ole", a, zero), zero, a) if flag(op, "relu") else a

    def _extreme(self, a: Typed, b: Typed, *, is_least: bool, keeps_nan: bool) -> Typed:
        """-0 is less than +0. LLVM's own intrinsics differ on zeros and on signalling NaNs."""
        w = self._w
        is_negative = w.compare("slt", w.cast("bitcast", a, "i32" if a.type == "float" else "i64"), 0)
        is_less = w.select(w.compare("oeq", a, b), is_negative, w.compare("olt", a, b))
        ordered = w.select(is_less, *((a, b) if is_least else (b, a)))
        unordered = w.select(w.compare("uno", a, a), *((a, b) if keeps_nan else (b, a)))
        return w.select(w.compare("uno", a, b), unordered, ordered)

    def _scalar(self, op: Operation, operation: str, name: str, operands: Sequence[Typed]) -> Typed:
        w, rounding = self._w, text(op, "rounding") or "rn"
        if name == "f64":
            return self._in_environment("fma" if operation == "fma" else f"f{operation}", "double", rounding, operands)
        is_native = (name, rounding) == ("f32", "rn") and not flag(op, "exponent")
        smallest = 2.0 ** _FORMATS[name].least_exponent if flag(op, "ftz") else None
        values = [a if is_native else self.widened(a, name) for a in operands]
        values = [self.flushed(a, smallest) if smallest else a for a in values]
        if operation in ("min", "max"):
            result = self._extreme(*values, is_least=operation == "min", keeps_nan=flag(op, "nan"))
        elif is_native:
            result = w.rounded_to_nearest(operation, values)
        else:
            result = values[0] if operation == "add" else w.binary("fmul", *values[:2])
            if operation == "mul":
                result = w.binary("fmul", result, real("double", 2.0 ** number(op, "exponent")))
            else:
                downward = Typed("i1", str(int(rounding == "rm")))
                result = w.call("sum_to_odd", "double", result, values[-1], downward, declare=False)
            result = self._rounded(result, name, rounding)
        result = self._clamped(op, self.flushed(result, smallest) if smallest else result)
        return result if is_native else self._stored(result, name)

    def on_pairs(self, op: Operation, operation: str, name: str, operands: Sequence[Typed]) -> Typed:
        return self.joined(
            *(self._scalar(op, operation, name, side) for side in zip(*map(self.halves, operands), strict=True))
        )

    def arithmetic(self, op: Operation, *operands: Typed) -> Typed:
        w, kind, operation = self._w, str(op.results[0].type), text(op, "operation")
        if kind in ("f32", "f64"):
            return w.plain_float(op, operands) or self._scalar(op, operation, kind, operands)
        if operation in ("neg", "abs"):
            signs = 0x80008000 if operands[0].type == "i32" else 0x8000
            return w.binary("xor", operands[0], signs) if operation == "neg" else w.binary("and", operands[0], ~signs)
        return self.on_pairs(op, operation, "bf16" if "bf16" in kind else "f16", operands)

    def approximate(self, op: Operation, a: Typed) -> Typed:
        """The nearest value, or nearly so, which lies within the hardware's own error."""
        w, function = self._w, text(op, "function")
        a = a if function == "tanh" else self.flushed(a)
        if function in _LIBRARY:
            result = w.intrinsic(_LIBRARY[function], a)
        else:
            divisor = w.intrinsic("sqrt", w.cast("fpext", a, "double")) if function == "rsqrt" else a
            result = w.cast("fptrunc", w.binary("fdiv", real(divisor.type, 1), divisor), a.type)
        return result if function == "tanh" else self.flushed(result)

    def _from_integer(self, op: Operation, a: Typed, target: str, rounding: str) -> Typed:
        w, instruction = self._w, f"{text(op, 'source')[0]}itofp"
        if target in ("f32", "f64") and rounding == "rn":
            return w.cast(instruction, a, result_type(op))
        if a.type == "i32" or target == "f16":  # exact as a double, or too large for the target anyway
            exact = w.cast(instruction, a, "double")
            return exact if target == "f64" else self.narrowed(exact, target, rounding)
        if target == "bf16":  # by way of a double that is rounded to odd
            down, up = (self._in_environment(instruction, "double", mode, [a]) for mode in ("rm", "rp"))
            is_odd = w.cast("trunc", w.cast("bitcast", down, "i64"), "i1")
            return self.narrowed(w.select(is_odd, down, up), target, rounding)
        return self._in_environment(instruction, result_type(op), rounding, [a])

    def _limited(self, op: Operation, a: Typed, target: str) -> Typed:
        """As `relu` and `satfinite` ask. Both keep a NaN."""
        w, a = self._w, self._clamped(op, a)
        if not flag(op, "satfinite"):
            return a
        largest = real("double", _FORMATS[target].largest)
        return w.select(w.compare("ogt", w.intrinsic("fabs", a), largest), w.intrinsic("copysign", largest, a), a)

    def convert(self, op: Operation, *operands: Typed) -> Typed:
        w, source, target, rounding = self._w, text(op, "source"), text(op, "target"), text(op, "rounding") or "rn"
        if source[0] in "su":
            return self._from_integer(op, operands[0], target, rounding)
        flushes = flag(op, "ftz")
        if source.endswith("x2"):  # as two operands, of which the first is the high half
            source, operands = source[:-2], tuple(reversed(self.halves(operands[0])))
        values = [self.widened(self.flushed(a) if flushes and source == "f32" else a, source) for a in operands]
        values = [self._limited(op, a, target.removesuffix("x2")) for a in values]
        if target.endswith("x2"):
            return self.joined(*(self.narrowed(a, target[:-2], rounding) for a in reversed(values)))
        a = w.intrinsic(_TO_INTEGRAL[rounding], values[0]) if flag(op, "integral") else values[0]
        if target[0] in "su":
            kind = result_type(op)
            result = w.call(f"llvm.fpto{target[0]}i.sat.{kind}.f64", kind, a)
            lowest = Typed(kind, str(1 << int(kind[1:]) - 1))
            return w.select(w.compare("uno", a, a), lowest, result) if "64" in source + target else result
        result = a if target == "f64" else self.narrowed(a, target, rounding)
        return self.flushed(result) if flushes and target == "f32" else result
