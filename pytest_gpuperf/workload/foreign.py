"""Other libraries' arrays and dtypes, as NumPy's. None of those libraries is imported: their objects show the way."""

from collections.abc import Sequence
from contextlib import suppress
from importlib import import_module
from typing import Any

import numpy as np
from numpy.typing import NDArray

from pytest_gpuperf.errors import InputError

__tracebackhide__ = True  # as in kernel.py


def is_from(value: object, package: str) -> bool:
    """Whether its class, or one that this derives from, is that package's."""
    return any(kind.__module__.partition(".")[0] == package for kind in type(value).__mro__)


def is_from_jax(value: object) -> bool:
    return is_from(value, "jax") or is_from(value, "jaxlib")


def is_foreign(value: object) -> bool:
    return hasattr(type(value), "__dlpack__") and not isinstance(value, np.ndarray | np.generic)


def numpy_dtype(dtype: Any) -> Any:
    """PyTorch's by its name. Anything else is left to NumPy."""
    if not is_from(dtype, "torch"):
        return dtype
    with suppress(ImportError):
        import_module("ml_dtypes")  # which teaches NumPy the names of bfloat16 and the 8-bit floats
    return str(dtype).removeprefix("torch.")


def _from_torch(tensor: Any) -> NDArray[Any]:
    """DLPack would refuse one that needs a gradient, and NumPy takes no bfloat16 through it."""
    dtype, plain = np.dtype(numpy_dtype(tensor.dtype)), tensor.detach().resolve_conj().resolve_neg().cpu()
    if dtype.itemsize <= 2:
        plain = plain.view(getattr(import_module("torch"), f"int{8 * dtype.itemsize}"))
    array: NDArray[Any] = plain.numpy().view(dtype)
    return array


def _converted(value: Any) -> NDArray[Any]:
    if is_from(value, "torch"):
        return _from_torch(value)
    if is_from(value, "cupy"):
        return np.asarray(value.get())
    try:
        return np.from_dlpack(value, device="cpu")
    except (BufferError, RuntimeError, TypeError, ValueError):
        # A library may predate DLPack's copies between devices, or hold a dtype that NumPy's side of it lacks.
        return np.asarray(value) if hasattr(value, "__array__") else np.from_dlpack(value)


def on_host(value: Any) -> Any:
    """Another library's array as a NumPy array, and anything else as it is."""
    if not is_foreign(value):
        return value
    try:
        return _converted(value)
    except Exception as error:
        kind = type(value)
        raise InputError(f"cannot copy a {kind.__module__}.{kind.__name__} into a NumPy array: {error}") from None


def is_contiguous(value: Any) -> bool:
    """Of an array of PyTorch's, or one with NumPy's flags."""
    return bool(value.is_contiguous() if is_from(value, "torch") else value.flags.c_contiguous)


def offset_bounds(shape: Sequence[int], strides: Sequence[int]) -> tuple[int, int]:
    """The lowest and the highest offset of a view's elements from its first, in the unit of `strides`."""
    reaches = [(size - 1) * stride for size, stride in zip(shape, strides, strict=True)]
    return sum(reach for reach in reaches if reach < 0), sum(reach for reach in reaches if reach > 0)


def as_argument(value: Any) -> Any:
    """As `on_host`. The kernel will be told the array's own strides, which a copy in C order must therefore have."""
    array = on_host(value)
    if array is value:
        return value
    if not is_contiguous(value if is_from(value, "torch") or hasattr(value, "flags") else array):
        raise InputError(
            f"a {type(value).__name__} of shape {array.shape} is not contiguous, and would reach the kernel with other "
            "strides than it has: pass the array that it is a view of, with At for an offset, or a contiguous copy"
        )
    return array


class HostCopies:
    """For one call of the fixture, in which an array that is given twice is one buffer."""

    def __init__(self) -> None:
        self._copies: dict[object, tuple[object, object]] = {}  # with the original, so that its id is never reused

    def of(self, value: object, key: object = None) -> object:
        """Two objects for the same memory are one array if they are given the same `key`."""
        if not is_foreign(value):
            return value
        key = key or id(value)
        if key not in self._copies:
            self._copies.setdefault(key, (value, as_argument(value)))
        return self._copies[key][1]
