"""Where another library's array lies on the GPU. None of those libraries is imported."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from pytest_gpuperf.capture.spans import Span
from pytest_gpuperf.workload.foreign import is_from, is_from_jax, numpy_dtype, offset_bounds


@dataclass(frozen=True)
class DeviceArray:
    address: int
    shape: tuple[int, ...]
    strides_bytes: tuple[int, ...]
    dtype: np.dtype[Any]
    storage: Span  # of which it may be a view

    @classmethod
    def contiguous(cls, address: int, shape: Sequence[int], dtype: np.dtype[Any]) -> "DeviceArray":
        storage = Span(address, math.prod(shape) * dtype.itemsize)
        return cls(address, tuple(shape), _c_strides(shape, dtype), dtype, storage)

    @property
    def size_bytes(self) -> int:
        return math.prod(self.shape) * self.dtype.itemsize

    @property
    def is_contiguous(self) -> bool:
        axes = zip(self.shape, self.strides_bytes, _c_strides(self.shape, self.dtype), strict=True)
        return all(stride == in_order for size, stride, in_order in axes if size > 1)


def _c_strides(shape: Sequence[int], dtype: np.dtype[Any]) -> tuple[int, ...]:
    return tuple(math.prod(shape[axis + 1 :]) * dtype.itemsize for axis in range(len(shape)))


def _of_tensor(tensor: Any) -> DeviceArray | None:
    if not tensor.is_cuda:
        return None
    dtype, storage = np.dtype(numpy_dtype(tensor.dtype)), tensor.untyped_storage()
    strides_bytes = tuple(stride * dtype.itemsize for stride in tensor.stride())
    span = Span(storage.data_ptr(), storage.nbytes())
    return DeviceArray(tensor.data_ptr(), tuple(tensor.shape), strides_bytes, dtype, span)


def _of_jax(array: Any) -> DeviceArray | None:
    if [device.platform for device in array.devices()] != ["gpu"]:
        return None
    return DeviceArray.contiguous(array.unsafe_buffer_pointer(), array.shape, array.dtype)


def _of_interface(array: Any) -> DeviceArray:
    """CuPy's and Numba's. The interface has no name for bfloat16, so the dtype is the array's own."""
    interface, dtype = array.__cuda_array_interface__, np.dtype(array.dtype)
    address, shape = interface["data"][0], tuple(interface["shape"])
    strides_bytes = tuple(interface.get("strides") or _c_strides(shape, dtype))
    if base := device_array(getattr(array, "base", None)):
        return DeviceArray(address, shape, strides_bytes, dtype, base.storage)
    lowest, highest = offset_bounds(shape, strides_bytes)
    return DeviceArray(address, shape, strides_bytes, dtype, Span(address + lowest, highest - lowest + dtype.itemsize))


def device_array(value: Any) -> DeviceArray | None:
    """None for all but an array that has elements on a GPU."""
    try:
        if is_from(value, "torch"):
            array = _of_tensor(value)
        elif is_from_jax(value):
            array = _of_jax(value)
        else:
            array = _of_interface(value)
    except (AttributeError, RuntimeError, TypeError):
        # It is no array, a sparse or a deleted one, or of a dtype unknown to NumPy.
        return None
    return array if array and array.size_bytes else None


def plain_device_array(value: Any) -> DeviceArray | None:
    """Only one whose bytes are its elements in order. JAX may pack them, and PyTorch may put off a negation."""
    array = device_array(value)
    if array is None or not array.is_contiguous or array.dtype.names or is_from_jax(value):
        return None
    if is_from(value, "torch") and (value.is_conj() or value.is_neg() or not array.address):
        return None
    return array
