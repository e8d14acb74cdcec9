"""Shows a launch's arguments to Triton, and finds which of them the compiled kernel still takes."""

import math
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from pytest_gpuperf.errors import InputError
from pytest_gpuperf.model.arguments import POINTER_BYTES
from pytest_gpuperf.model.buffers import ALIGNMENT_BYTES
from pytest_gpuperf.workload.arrays import ArrayArgument, InOut, Out, Scratch, device_dtype
from pytest_gpuperf.workload.foreign import is_from, numpy_dtype
from pytest_gpuperf.workload.nesting import is_named_tuple
from pytest_gpuperf.workload.parameters import Parameter
from pytest_gpuperf.workload.views import At, TensorMap

# Triton's types: as C++ spells them, and their sizes.
_TYPES = {
    "i1": ("bool", 1),
    "u1": ("bool", 1),
    "i8": ("signed char", 1),
    "u8": ("unsigned char", 1),
    "i16": ("short", 2),
    "u16": ("unsigned short", 2),
    "i32": ("int", 4),
    "u32": ("unsigned int", 4),
    "i64": ("long", 8),
    "u64": ("unsigned long", 8),
    "fp16": ("__half", 2),
    "bf16": ("__nv_bfloat16", 2),
    "fp32": ("float", 4),
    "fp64": ("double", 8),
}


@dataclass(frozen=True, eq=False)
class ElementType:
    """Equal to NumPy's dtype and to PyTorch's. Triton tells dtypes apart by hash, which NumPy's 8-bit floats share."""

    dtype: np.dtype[Any]

    @property
    def itemsize(self) -> int:
        return self.dtype.itemsize

    def __str__(self) -> str:
        return str(self.dtype)

    def __hash__(self) -> int:
        return hash(str(self))

    def __eq__(self, other: object) -> bool:
        try:
            return other is not None and bool(self.dtype == np.dtype(numpy_dtype(other)))
        except TypeError:
            return False


@dataclass(frozen=True, eq=False)
class Tensor:
    """An array as it will lie on the device, with as much of a PyTorch tensor as grids and heuristics tend to use."""

    array: ArrayArgument
    given: object  # what the test passed: the array, an At in it, or a list whose addresses it holds

    @property
    def shape(self) -> tuple[int, ...]:
        return self.array.shape

    @property
    def ndim(self) -> int:
        return len(self.shape)

    @property
    def dtype(self) -> ElementType:
        return ElementType(device_dtype(self.array.dtype))

    def dim(self) -> int:
        return self.ndim

    def is_contiguous(self) -> bool:
        return True

    def size(self, axis: int | None = None) -> object:
        return self.shape if axis is None else self.shape[axis]

    def stride(self, axis: int | None = None) -> object:
        strides = tuple(math.prod(self.shape[at + 1 :]) for at in range(self.ndim))
        return strides if axis is None else strides[axis]

    def numel(self) -> int:
        return math.prod(self.shape)

    def element_size(self) -> int:
        return self.dtype.itemsize

    def data_ptr(self) -> int:
        return ALIGNMENT_BYTES + (self.given.offset_bytes if isinstance(self.given, At) else 0)

    def ptr_range(self) -> int:
        return self.numel() * self.element_size()


def _leads_to_array(value: object) -> bool:
    return isinstance(value, np.ndarray | Out | InOut | Scratch | At)


def for_triton(value: object) -> Any:
    """A table is a tensor of int64 addresses, as in Triton's grouped matrix product."""
    if isinstance(value, list) and any(map(_leads_to_array, value)):
        return Tensor(Scratch(len(value), np.int64), value)
    if isinstance(value, tuple):
        members = map(for_triton, value)
        return type(value)(*members) if is_named_tuple(value) else tuple(members)
    if isinstance(value, np.ndarray | Out | InOut | Scratch):
        return Tensor(value, value)
    if isinstance(value, At):
        return Tensor(value.array, value)
    if isinstance(value, TensorMap):
        raise InputError("a Triton kernel takes no TensorMap: pass the array, and use tl.make_tensor_descriptor")
    if is_from(value, "triton") and type(value).__name__ == "TensorDescriptor":
        raise InputError(
            "a TensorDescriptor holds a device's address: pass the array, and use tl.make_tensor_descriptor"
        )
    return value.item() if isinstance(value, np.generic) else value


def _passed(name: str, kind: object, value: Any) -> Iterator[tuple[Parameter, object]]:
    if isinstance(kind, tuple):
        for index, (member_kind, member) in enumerate(zip(kind, value, strict=True)):
            yield from _passed(f"{name}_{index}", member_kind, member)
    elif isinstance(kind, str) and kind.startswith("*"):
        declared, _ = _TYPES.get(kind.lstrip("*k"), ("void", 0))
        if isinstance(_given(value), list):
            declared = "void*"
        yield Parameter.of_type(name, POINTER_BYTES, f"{declared}*"), _given(value)
    elif kind != "constexpr":
        if kind not in _TYPES:
            raise InputError(f"`{name}` has the type {kind}, which cannot be passed")
        declared, size_bytes = _TYPES[kind]
        yield Parameter.of_type(name, size_bytes, declared), _given(value)


def _given(value: object) -> object:
    return value.given if isinstance(value, Tensor) else value


def passed(types: Mapping[str, object], values: Mapping[str, object]) -> list[tuple[Parameter, object]]:
    """What is left once Triton has folded in the constants, each None, and each integer that is 1."""
    return [pair for name, kind in types.items() for pair in _passed(name, kind, values[name])]
