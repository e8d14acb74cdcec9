"""A kernel's parameters, and which arguments fit them. A C type is never guessed."""

import re
from dataclasses import dataclass
from typing import Any

import numpy as np

from pytest_gpuperf.errors import InputError
from pytest_gpuperf.model.arguments import POINTER_BYTES
from pytest_gpuperf.workload.arrays import raw_bytes
from pytest_gpuperf.workload.c_types import CType

# C++ types, as the demangler spells them, and the dtypes that they hold.
_SCALARS = {
    "bool": ("bool",),
    "char": ("int8", "uint8"),
    "signed char": ("int8",),
    "unsigned char": ("uint8",),
    "short": ("int16",),
    "unsigned short": ("uint16",),
    "int": ("int32",),
    "unsigned int": ("uint32",),
    "long": ("int64",),
    "unsigned long": ("uint64",),
    "long long": ("int64",),
    "unsigned long long": ("uint64",),
    "float": ("float32",),
    "double": ("float64",),
    "__half": ("float16",),
    "__nv_bfloat16": ("bfloat16",),
}
_VECTOR_LANES = {
    "char": "signed char",
    "uchar": "unsigned char",
    "ushort": "unsigned short",
    "uint": "unsigned int",
    "ulong": "unsigned long",
    "longlong": "long long",
    "ulonglong": "unsigned long long",
}
_COMPLEX = {"float2": ("complex64",), "double2": ("complex128",)}


@dataclass(frozen=True)
class Parameter:
    name: str
    size_bytes: int
    declared: str | None = None  # the C++ type, where the file tells it
    number_dtypes: tuple[str, ...] = ()  # what a number may become, where the file tells it
    pointee_bytes: int = 0  # 0 where unknown
    layout: CType | None = None  # only if an argument needs it, as finding it costs a compile

    @classmethod
    def of_type(cls, name: str, size_bytes: int, declared: str, pointee_bytes: int = 0) -> "Parameter":
        is_void = re.fullmatch(r"void( const| volatile)*\*", declared)  # which the compiler gives a size of 1
        return cls(name, size_bytes, declared, number_dtypes_of(declared), 0 if is_void else pointee_bytes)

    @classmethod
    def of_layout(cls, name: str, layout: CType) -> "Parameter":
        """A field, an element or a variable, which takes its value as a parameter does."""
        pointee_bytes = layout.element.size_bytes if layout.element and layout.is_pointer else 0
        return cls(name, layout.size_bytes, layout.spelled, layout.number_dtypes, pointee_bytes, layout)

    @property
    def pointee(self) -> str | None:
        """The type pointed at, with its qualifiers and without array bounds."""
        match = re.fullmatch(r"(.*?)\s*(?:\*|\(\*\)(?:\s*\[\d+\])+)", self.declared or "")
        return match[1] if match else None

    @property
    def may_point(self) -> bool:
        if self.declared:
            return self.pointee is not None
        return self.size_bytes == POINTER_BYTES and self.number_dtypes != ("float64",)

    @property
    def points_at_const(self) -> bool:
        return (self.pointee or "").endswith(" const")

    def __str__(self) -> str:
        return f"`{self.name}` ({self.declared or f'{self.size_bytes} bytes'})"


def number_dtypes_of(declared: str) -> tuple[str, ...]:
    return _SCALARS.get(declared, ())


def _element_dtypes(pointee: str) -> tuple[str, ...]:
    plain = re.sub(r"( const| volatile)+$", "", pointee)
    if number := re.fullmatch(r"(?:\w+::)*complex<(float|double)>", plain):
        plain = f"{number[1]}2"
    if fp8 := re.fullmatch(r"__nv_fp8(?:x[24])?_(e4m3|e5m2)", plain):
        return {"e4m3": "float8_e4m3fn", "e5m2": "float8_e5m2"}[fp8[1]], "uint8"
    if vector := re.fullmatch(r"([a-z]+|__half|__nv_bfloat16)[1-4](_\d+a)?", plain):
        return _SCALARS.get(_VECTOR_LANES.get(vector[1], vector[1]), ()) + _COMPLEX.get(plain, ())
    return _SCALARS.get(plain, ())


def check_array(parameter: Parameter, dtype: np.dtype[Any]) -> None:
    if not parameter.may_point:
        raise InputError(f"{parameter} is not a pointer, but was given an array")
    expected, size = _element_dtypes(parameter.pointee or ""), parameter.pointee_bytes
    if dtype.names and size and size != dtype.itemsize:
        raise InputError(
            f"{parameter} points at elements of {size} bytes, but the array's take {dtype.itemsize}: "
            "match the fields, and make the dtype with align=True"
        )
    if expected and not dtype.names and dtype.name not in expected:
        raise InputError(
            f"{parameter} takes an array of {' or '.join(expected)}, but was given {dtype.name}: "
            "convert it with astype(), or reinterpret it with view()"
        )
    if size % dtype.itemsize:
        raise InputError(f"{parameter} points at elements of {size} bytes, which {dtype.name} cannot form")


def pack_value(parameter: Parameter, value: object) -> bytes:
    """The bytes to pass for anything but an array."""
    if value is None:
        if not parameter.may_point:
            raise InputError(f"{parameter} is not a pointer, but was given None")
        return bytes(POINTER_BYTES)
    if parameter.pointee is not None:
        raise InputError(
            f"{parameter} takes a NumPy array, Out, InOut, Scratch, At or None, but was given {describe_value(value)}"
        )
    is_struct = parameter.declared and not parameter.number_dtypes
    is_real = isinstance(value, int | float | np.integer | np.floating)
    is_scalar = isinstance(value, int | float | np.generic) and not isinstance(value, str | bytes)
    if is_struct and (is_real or not is_scalar):
        raise InputError(
            f"{parameter} takes a dict of fields or a NumPy structured scalar, but was given {describe_value(value)}"
        )
    if not is_scalar:
        raise InputError(
            f"{parameter} takes a number or a NumPy structured scalar, but was given {describe_value(value)}"
        )
    if parameter.number_dtypes:
        return _pack_number(parameter, value)
    if not isinstance(value, np.generic):
        bits = 8 * parameter.size_bytes
        example = f"np.int{bits}(...) or np.float{bits}(...)" if bits in (16, 32, 64) else "a structured one"
        raise InputError(
            f"the file does not tell the type of {parameter}, so {value!r} could be passed wrongly: "
            f"give a NumPy scalar, such as {example}"
        )
    if value.itemsize != parameter.size_bytes:
        advice = ": match the fields, and make the dtype with align=True" if value.dtype.names else ""
        raise InputError(
            f"{parameter} takes {parameter.size_bytes} bytes, but was given {value.itemsize} ({value.dtype}){advice}"
        )
    return raw_bytes(np.asarray(value)).tobytes()


def _pack_number(parameter: Parameter, value: object) -> bytes:
    number = value.item() if isinstance(value, np.generic) else value
    is_float = "float" in parameter.number_dtypes[0]
    if not isinstance(number, int | float if is_float else int):
        wanted = "a real number" if is_float else "a whole number"
        raise InputError(f"{parameter} takes {wanted}, but was given {describe_value(value)}")
    for name in parameter.number_dtypes:
        try:
            with np.errstate(over="ignore"):
                packed = np.array(float(number) if is_float else number, _dtype(name))
        except OverflowError:
            continue
        if (np.isfinite(packed) == np.isfinite(float(number))) if is_float else (packed.item() == number):
            return packed.tobytes()
    raise InputError(f"{parameter} cannot hold {value!r}")


def _dtype(name: str) -> np.dtype[Any]:
    if name != "bfloat16":
        return np.dtype(name)
    try:
        import ml_dtypes
    except ImportError:
        raise InputError("a bfloat16 parameter needs ml_dtypes: pip install ml_dtypes") from None
    dtype: np.dtype[Any] = np.dtype(ml_dtypes.bfloat16)
    return dtype


def describe_value(value: object) -> str:
    kind = type(value)
    name = kind.__name__ if kind.__module__ == "builtins" else f"{kind.__module__}.{kind.__name__}"
    return f"the {name} {value}" if isinstance(value, int | float | np.number) else f"a {name}"
