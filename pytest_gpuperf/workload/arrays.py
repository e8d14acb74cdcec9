"""The roles that an array can have in a launch."""

import math
import operator
from collections.abc import Iterable
from typing import Any, SupportsIndex

import numpy as np
from numpy.typing import ArrayLike, DTypeLike, NDArray

from pytest_gpuperf.errors import InputError
from pytest_gpuperf.model.array_types import Bytes
from pytest_gpuperf.workload.foreign import as_argument, is_from, numpy_dtype, on_host

__tracebackhide__ = True  # as in kernel.py

Array = NDArray[Any]
ShapeLike = SupportsIndex | Iterable[SupportsIndex]


def whole_numbers(value: Any, what: str) -> tuple[int, ...]:
    try:
        return tuple(map(operator.index, value if np.iterable(value) else (value,)))
    except TypeError:
        raise InputError(f"{what} must be a whole number or a tuple of them, not {value!r}") from None


def _shape(shape: ShapeLike) -> tuple[int, ...]:
    sizes = whole_numbers(shape, "a shape")
    if any(size < 0 for size in sizes):
        raise InputError(f"the shape {sizes} has a negative size")
    return sizes


def is_same_shape(one: tuple[int, ...], other: tuple[int, ...]) -> bool:
    """A flat side, or axes of length 1, leave no doubt about which element is which."""
    long_axes = [[size for size in shape if size != 1] for shape in (one, other)]
    return math.prod(one) == math.prod(other) and (min(map(len, long_axes)) <= 1 or long_axes[0] == long_axes[1])


def device_dtype(dtype: DTypeLike) -> np.dtype[Any]:
    """The dtype as a GPU holds it: in native byte order, and free of Python objects."""
    try:
        given: np.dtype[Any] = np.dtype(numpy_dtype(dtype))
    except TypeError as error:
        raise InputError(f"{dtype!r} is not a NumPy dtype: {error}") from None
    is_long = given.type in (np.longdouble, np.clongdouble)  # not by `char`, which ml_dtypes reuses
    if given.hasobject or given.kind in "SUTmM" or is_long or given.subdtype or not given.itemsize:
        raise InputError(f"a GPU cannot hold the dtype {given}: use a numeric or structured one")
    return given if given.isnative else given.newbyteorder("=")


def dtype_name(dtype: np.dtype[Any]) -> str:
    """A name that stays the same across NumPy versions, as baselines need."""
    if dtype.subdtype:
        return f"{dtype_name(dtype.base)}{list(dtype.shape)}"
    if dtype.fields:
        fields = ", ".join(f"{dtype_name(field[0])} at {field[1]}" for field in dtype.fields.values())
        return f"struct of {dtype.itemsize} bytes ({fields})"
    return dtype.name


def raw_bytes(array: Array) -> Bytes:
    """The bytes that go to the device: C order, whatever the strides on the host."""
    dtype = device_dtype(array.dtype)
    if dtype.names:
        # Padding holds whatever was in memory, and would make equal values look different.
        packed = np.zeros(array.shape, dtype)
        _copy_fields(packed, array)
    else:
        packed = np.ascontiguousarray(array, dtype)
    return packed.reshape(-1).view(np.uint8)


def _copy_fields(target: Array, source: Array) -> None:
    for name in target.dtype.names or ():
        if target[name].dtype.names:
            _copy_fields(target[name], source[name])
        else:
            target[name] = source[name]


class Out:
    """An output that the kernel must write whole, or wherever `where` is true."""

    def __init__(self, shape: ShapeLike, dtype: DTypeLike, where: ArrayLike | None = None) -> None:
        self.shape, self.dtype = _shape(shape), device_dtype(dtype)
        self.where: NDArray[np.bool_] | None = None
        if where is not None:
            mask = np.asarray(on_host(where))
            if mask.dtype != np.bool_:
                raise InputError(f"`where` must be a boolean mask, but has dtype {mask.dtype}")
            try:
                self.where = np.broadcast_to(mask, self.shape)
            except ValueError:
                raise InputError(f"`where` has shape {mask.shape}, but the output {self.shape}") from None

    def __repr__(self) -> str:
        return f"Out({self.shape}, {self.dtype})"


class InOut:
    """An array that the kernel updates: restored before every run, then compared. `array` is not changed."""

    def __init__(self, array: Array | Any) -> None:
        self.array: Array = as_argument(array)
        self.is_tensor = is_from(array, "torch")
        self.requires_grad = self.is_tensor and bool(getattr(array, "requires_grad", False))
        if not isinstance(self.array, np.ndarray):
            raise InputError(f"InOut takes a NumPy array or one that speaks DLPack, not {type(array).__name__}")
        self.shape, self.dtype = self.array.shape, device_dtype(self.array.dtype)

    def __repr__(self) -> str:
        return f"InOut({self.shape}, {self.dtype})"


class Scratch:
    """Working memory: never compared, and refilled before every run if `fill` is given."""

    def __init__(self, shape: ShapeLike, dtype: DTypeLike, fill: Any = None) -> None:
        self.shape, self.dtype = _shape(shape), device_dtype(dtype)
        self.fill: Array | None = None
        if fill is not None:
            try:
                self.fill = np.array(fill, self.dtype).reshape(())
            except (TypeError, ValueError, OverflowError):
                raise InputError(f"`fill` must be one {self.dtype} value, not {fill!r}") from None
            if self.dtype.kind in "iub" and self.fill != fill:
                raise InputError(f"`fill` is {fill!r}, which {self.dtype} cannot hold")

    def __repr__(self) -> str:
        return f"Scratch({self.shape}, {self.dtype})"


Output = Out | InOut
ArrayArgument = Array | Out | InOut | Scratch


def size_bytes_of(array: ArrayArgument) -> int:
    return math.prod(array.shape) * array.dtype.itemsize


def shaped_as(output: Output, raw: Array) -> Array:
    """An output's bytes, as its array."""
    return raw.view(output.dtype).reshape(output.shape)
