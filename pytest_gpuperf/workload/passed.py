"""What a callable's view of an array keeps of the test's own: its strides, and whether it needs a gradient."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from pytest_gpuperf.workload.arrays import ArrayArgument, InOut, Out, Scratch
from pytest_gpuperf.workload.foreign import HostCopies, is_contiguous, is_foreign, is_from, offset_bounds

__tracebackhide__ = True  # as in kernel.py


@dataclass(frozen=True)
class Strided:
    """Where a view lies in a flat array. All three count elements."""

    shape: tuple[int, ...]
    strides: tuple[int, ...]
    offset: int


@dataclass(frozen=True, eq=False)
class Passed:
    array: ArrayArgument  # for a strided view, the memory that it is a view of
    requires_grad: bool = False
    strided: Strided | None = None

    @property
    def identity(self) -> object:
        """An array that is passed twice is one view."""
        return id(self.array), self.requires_grad, self.strided

    def as_tensor(self, whole: Any) -> Any:
        """From a PyTorch tensor that holds `array`."""
        if self.strided:
            whole = whole.as_strided(self.strided.shape, self.strided.strides, self.strided.offset)
        return whole.detach().requires_grad_(self.requires_grad)


def as_passed(value: object) -> Passed | None:
    """None for an argument that is no array."""
    if isinstance(value, np.ndarray | Out | InOut | Scratch):
        return Passed(value)
    return value if isinstance(value, Passed) else None


def _strided_tensor(tensor: Any, copies: HostCopies) -> tuple[Any, Strided]:
    """Views of one storage, such as the halves of a `chunk`, share one copy of it."""
    storage = tensor.untyped_storage()
    flat = tensor.detach().as_strided((storage.nbytes() // tensor.element_size(),), (1,), 0)
    key = storage.data_ptr(), tensor.dtype, tensor.is_conj(), tensor.is_neg()
    return copies.of(flat, key), Strided(tuple(tensor.shape), tuple(tensor.stride()), tensor.storage_offset())


def _strided_cupy_array(array: Any, copies: HostCopies) -> tuple[Any, Strided]:
    strides = tuple(stride // array.itemsize for stride in array.strides)
    lowest, highest = offset_bounds(array.shape, strides)
    offset = -lowest
    flat = type(array)((highest - lowest + 1,), array.dtype, array.data - offset * array.itemsize)
    return copies.of(flat, (flat.data.ptr, flat.size, flat.dtype)), Strided(array.shape, strides, offset)


def passed_on_host(value: Any, copies: HostCopies) -> object:
    """Another library's array as a NumPy array, within a `Passed` if there is more to keep."""
    if isinstance(value, InOut) and value.requires_grad:
        return Passed(value, requires_grad=True)
    if not is_foreign(value):
        return value
    requires_grad, strided = is_from(value, "torch") and value.requires_grad, None
    if is_from(value, "torch") and not is_contiguous(value):
        array, strided = _strided_tensor(value, copies)
    elif is_from(value, "cupy") and not is_contiguous(value):
        array, strided = _strided_cupy_array(value, copies)
    else:
        array = copies.of(value)
    return Passed(array, requires_grad, strided) if requires_grad or strided else array
