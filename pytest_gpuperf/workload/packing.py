"""Turns a test's values into the bytes of an argument, and notes where in them its arrays are pointed at."""

import math
import re
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, replace
from typing import Any, TypeGuard

import numpy as np

from pytest_gpuperf.errors import InputError
from pytest_gpuperf.model.arguments import POINTER_BYTES, TENSOR_MAP_BYTES, Tiling
from pytest_gpuperf.workload.arrays import Array, ArrayArgument, InOut, Out, Scratch, device_dtype
from pytest_gpuperf.workload.c_types import CType, Field
from pytest_gpuperf.workload.nesting import is_named_tuple, is_nested, original_of
from pytest_gpuperf.workload.parameters import Parameter, check_array, describe_value, pack_value
from pytest_gpuperf.workload.views import At, TensorMap

_ANY_POINTER = CType("void*", POINTER_BYTES, element=CType("void", 0))
_TENSOR_MAP = CType("CUtensorMap", TENSOR_MAP_BYTES)


@dataclass(frozen=True, eq=False)
class ArrayReference:
    """A pointer to an array that has no buffer yet."""

    name: str  # of the parameter or field, which the array is named after
    array: ArrayArgument
    offset_bytes: int = 0
    tiling: Tiling | None = None
    at: int = 0


@dataclass(frozen=True, eq=False)
class Packed:
    data: bytes
    references: tuple[ArrayReference, ...] = ()

    def reachable(self) -> Iterator[ArrayReference]:
        """Its references, and those in the tables that they lead to."""
        for reference in self.references:
            yield reference
            if isinstance(reference.array, Table):
                yield from reference.array.contents.reachable()


class Table(Scratch):
    """Pointers, structs or descriptors that the host writes to device memory before every run."""

    def __init__(self, name: str, contents: Packed, given: object) -> None:
        super().__init__(len(contents.data), np.uint8)
        self.name, self.contents, self.given = name, contents, original_of(given)


def identity_of(array: ArrayArgument) -> object:
    """Equal for what is to be one buffer. A table is the list or dict that the test gave, with what that then held."""
    if not isinstance(array, Table):
        return id(array)
    references = array.contents.references
    pointers = [(each.at, identity_of(each.array), each.offset_bytes, each.tiling) for each in references]
    return id(array.given), array.contents.data, *pointers


def pack_argument(parameter: Parameter, value: object) -> Packed:
    layout = parameter.layout
    if layout and layout.element and layout.length is not None:
        return _pack_array(parameter, layout.element, layout.length, value)
    if isinstance(value, At):
        return _pack_pointer(parameter, value.array, value.offset_bytes)
    if _is_array(value, parameter):
        return _pack_pointer(parameter, value, 0)
    if parameter.may_point and (element := _table_element(parameter, value)):
        return _pack_table(parameter, element, value)
    if isinstance(value, TensorMap):
        return _pack_tensor_map(parameter, value)
    if layout and layout.is_struct and is_nested(value):
        return _pack_struct(parameter, layout, value)
    if isinstance(value, Mapping) and not (layout or parameter.number_dtypes):
        raise InputError(
            f"{parameter} was given a dict, but only C++ source tells where a struct's fields lie: "
            "give the kernel's .cu file, or a NumPy structured scalar if the struct holds no pointer"
        )
    scalar = value[()] if isinstance(value, np.ndarray) else value
    return Packed(pack_value(parameter, scalar))


def pack_variable(variable: Parameter, value: object) -> Packed | ArrayReference:
    """An array's values stay out of the baseline: the variable is filled from an input buffer that holds them."""
    layout = variable.layout
    if layout and layout.innermost.is_const:
        raise InputError(f"{variable} is const, so the compiler may have built its value into the code")
    is_pointer = layout is not None and layout.innermost.is_pointer
    if isinstance(value, Out | InOut | Scratch) and not is_pointer:
        raise InputError(
            f"{variable} was given {value!r}, but symbols= only sets variables, and nothing is read back from them. "
            "If it is a pointer in a file with no C++ source, give At(array, 0)"
        )
    if isinstance(value, np.ndarray) and not is_pointer:
        _check_values(variable, value)
        return ArrayReference(variable.name, value)
    packed = pack_argument(variable, value)
    if layout and layout.element and layout.length is not None and isinstance(value, list | tuple) and value:
        # As with a short array, the elements after those given keep what they hold.
        return replace(packed, data=packed.data[: len(value) * layout.element.size_bytes])
    return packed


def _check_values(variable: Parameter, values: Array) -> None:
    if values.nbytes > variable.size_bytes:
        raise InputError(f"{variable} holds {variable.size_bytes} bytes, but was given {values.nbytes}")
    if variable.layout is None:
        return
    element, row = variable.layout.innermost, variable.layout.element
    pointer = Parameter.of_type(variable.name, POINTER_BYTES, f"{element.spelled}*", element.size_bytes)
    check_array(pointer, device_dtype(values.dtype))
    if row and row.length and values.ndim > 1:
        row_bytes = math.prod(values.shape[1:]) * values.itemsize
        if row_bytes not in (row.size_bytes, element.size_bytes):
            raise InputError(f"{variable} has other rows than the array of shape {values.shape} that it was given")


def _is_array(value: object, parameter: Parameter) -> TypeGuard[ArrayArgument]:
    if isinstance(value, np.ndarray):
        return value.ndim > 0 or parameter.may_point
    return isinstance(value, Out | InOut | Scratch)


def _pack_pointer(parameter: Parameter, array: ArrayArgument, offset_bytes: int) -> Packed:
    check_array(parameter, device_dtype(array.dtype))
    return Packed(bytes(POINTER_BYTES), (ArrayReference(parameter.name, array, offset_bytes),))


def _pack_tensor_map(parameter: Parameter, value: TensorMap) -> Packed:
    if parameter.size_bytes != TENSOR_MAP_BYTES:
        raise InputError(f"{parameter} is not a CUtensorMap, but was given a TensorMap")
    reference = ArrayReference(parameter.name, value.array, value.offset_bytes, value.tiling)
    return Packed(bytes(TENSOR_MAP_BYTES), (reference,))


def _table_element(pointer: Parameter, value: object) -> CType | None:
    """What the pointer points at, if `value` is to be written to device memory as one or more of those."""
    if not is_nested(value) and not isinstance(value, TensorMap):
        return None
    element = pointer.layout.element if pointer.layout else None
    if element and (element.is_pointer or element.is_struct):
        return element
    if element and not element.size_bytes and element.spelled != "void" and not isinstance(value, TensorMap):
        raise InputError(
            f"no code in the file looks inside what {pointer} points at, so the compiler does not tell its layout: "
            "give None, or an array"
        )
    pointee = re.sub(r"( const| volatile| restrict)+$", "", pointer.pointee or "void")
    members = value if isinstance(value, list | tuple) else [value]
    if members and all(isinstance(member, TensorMap) for member in members):
        return _TENSOR_MAP if pointee in ("void", "CUtensorMap_st") else None
    if isinstance(value, Mapping):
        return None
    if pointee.endswith("*"):
        return replace(_ANY_POINTER, spelled=pointee)
    return _ANY_POINTER if pointee == "void" else None


def _pack_table(pointer: Parameter, element: CType, value: object) -> Packed:
    if isinstance(value, list | tuple) and not (element.is_struct and is_named_tuple(value)):
        contents = _pack_elements(pointer.name, element, value)
    else:
        contents = pack_argument(Parameter.of_layout(pointer.name, element), value)
        pointer = replace(pointer, name=f"*{pointer.name}")  # a descriptor's array keeps the plain name
    table = Table(pointer.name, contents, value)
    return Packed(bytes(POINTER_BYTES), (ArrayReference(table.name, table),))


def _pack_elements(name: str, element: CType, values: Iterable[object]) -> Packed:
    pieces, references = [], []
    for index, value in enumerate(values):
        packed = pack_argument(Parameter.of_layout(f"{name}[{index}]", element), value)
        pieces.append(packed.data)
        references += _shifted(packed, index * element.size_bytes)
    return Packed(b"".join(pieces), tuple(references))


def _shifted(packed: Packed, offset_bytes: int) -> list[ArrayReference]:
    return [replace(reference, at=reference.at + offset_bytes) for reference in packed.references]


def _pack_array(parameter: Parameter, element: CType, length: int, value: Any) -> Packed:
    """One that lies within a struct or a variable. Elements that are left out are zero."""
    is_sequence = isinstance(value, list | tuple) or (isinstance(value, np.ndarray) and value.ndim > 0)
    if not is_sequence:
        raise InputError(f"{parameter} takes a list of its elements, but was given {describe_value(value)}")
    if len(value) > length:
        raise InputError(f"{parameter} has {length} elements, but was given {len(value)}")
    packed = _pack_elements(parameter.name, element, value)
    return replace(packed, data=packed.data.ljust(parameter.size_bytes, b"\0"))


def _is_wrapper(layout: CType) -> bool:
    """As `std::array` and `complex` are: its one field holds the elements, and C++ lets their braces be left out."""
    inner = [field.type for field in layout.fields]
    return len(inner) == 1 and (inner[0].is_struct or inner[0].length is not None)


def _given_fields(parameter: Parameter, layout: CType, value: Any) -> list[tuple[Field, object]]:
    """A dict gives them by name, and a list or a tuple in their order."""
    fields = {field.name: field for field in layout.fields}
    listed = f"Its fields are: {', '.join(fields) or 'none'}"
    if is_named_tuple(value):
        value = value._asdict()
    if not isinstance(value, Mapping):
        if _is_wrapper(layout):
            value = [value]
        if len(value) > len(fields):
            raise InputError(f"{parameter} was given {len(value)} values. {listed}")
        value = dict(zip(fields, value, strict=False))
    for name in value:
        if name not in fields:
            raise InputError(f"{parameter} has no field {name!r}. {listed}")
    return [(field, value[name]) for name, field in fields.items() if name in value]


def _pack_struct(parameter: Parameter, layout: CType, value: object) -> Packed:
    """The struct is built as one long integer, since a field need not start or end at a whole byte."""
    whole = taken = 0
    references = []
    for field, given in _given_fields(parameter, layout, value):
        member = Parameter.of_layout(f"{parameter.name}.{field.name}", field.type)
        packed = pack_argument(member, given)
        bits = field.bits or range(8 * field.type.size_bytes)
        shift = 8 * field.offset_bytes + bits.start
        mask = ((1 << len(bits)) - 1) << shift
        if taken & mask:
            raise InputError(f"{member} shares its bytes with another field that was given: set only one of a union's")
        if field.bits:
            _check_bit_field(member, len(bits), packed.data)
        whole |= (int.from_bytes(packed.data, "little") << shift) & mask
        taken |= mask
        references += _shifted(packed, field.offset_bytes)
    return Packed(whole.to_bytes(layout.size_bytes, "little"), tuple(references))


def _check_bit_field(member: Parameter, bits: int, data: bytes) -> None:
    is_signed = all(dtype.startswith("int") for dtype in member.number_dtypes)
    number = int.from_bytes(data, "little", signed=is_signed)
    lowest = -(1 << (bits - 1)) if is_signed else 0
    if not lowest <= number < lowest + (1 << bits):
        raise InputError(f"{member} has {bits} bits, and cannot hold {number}")
