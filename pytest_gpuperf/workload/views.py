"""Arguments that lead into an array: a pointer to one of its elements, and a TMA descriptor."""

import copy
import math
from typing import Any, Literal, Self

import numpy as np

from pytest_gpuperf.errors import InputError
from pytest_gpuperf.model.arguments import Tiling
from pytest_gpuperf.workload.arrays import InOut, Out, Scratch, ShapeLike, device_dtype, whole_numbers
from pytest_gpuperf.workload.foreign import HostCopies, is_foreign

__tracebackhide__ = True  # as in kernel.py

# The limits that cuda.h gives for cuTensorMapEncodeTiled.
_MOST_AXES, _LONGEST_AXIS, _LONGEST_BOX, _LONGEST_ELEMENT_STRIDE = 5, 1 << 32, 256, 8
_TMA_ALIGNMENT_BYTES, _STRIDE_LIMIT_BYTES = 16, 1 << 40
_SWIZZLES_BYTES, _L2_PROMOTIONS_BYTES = (0, 32, 64, 128), (0, 64, 128, 256)
_TMA_DTYPES = ("int32", "int64", "float16", "float32", "float64", "bfloat16")


class View:
    """Of an array that may be an input, an `Out`, an `InOut` or a `Scratch`."""

    def __init__(self, array: Any, start: int) -> None:
        self.array, self.dtype = array, device_dtype(array.dtype)
        self.offset_bytes = start * self.dtype.itemsize

    def on_host(self, copies: HostCopies) -> Self:
        hosted = copy.copy(self)
        hosted.array = copies.of(self.array)
        return hosted


def _require_array(array: object, owner: str) -> None:
    if not isinstance(array, np.ndarray | Out | InOut | Scratch) and not is_foreign(array):
        raise InputError(f"{owner} takes an array, Out, InOut or Scratch, not a {type(array).__name__}")


class At(View):
    """A pointer to the element `index` of an array, as in `array + index`. A tuple gives a position on each axis."""

    def __init__(self, array: Any, index: ShapeLike) -> None:
        _require_array(array, "At")
        self.index = _flat_index(index, tuple(array.shape))
        super().__init__(array, self.index)

    def __repr__(self) -> str:
        return f"At({self.dtype}{list(self.array.shape)}, {self.index})"


def _flat_index(index: ShapeLike, shape: tuple[int, ...]) -> int:
    positions = whole_numbers(index, "the index of At")
    if not np.iterable(index):
        size = math.prod(shape)
        if not 0 <= positions[0] <= size:  # C++ allows a pointer just past the end
            raise InputError(f"the index {positions[0]} of At lies outside its array, which has {size} elements")
        return positions[0]
    if len(positions) > len(shape) or not all(0 <= at < size for at, size in zip(positions, shape, strict=False)):
        raise InputError(f"the index {positions} of At lies outside its array, which has shape {shape}")
    return sum(at * stride for at, stride in zip(positions, _dense_strides(shape), strict=False))


def _dense_strides(shape: tuple[int, ...]) -> tuple[int, ...]:
    return tuple(math.prod(shape[axis + 1 :]) for axis in range(len(shape)))


class TensorMap(View):
    """A `CUtensorMap` for copying tiles of the size `box`. All sizes are in NumPy's order, and count elements.

    `shape` and `strides` describe the tensor if it is not the whole array. With `At`, it starts inside the array.
    `swizzle` and `l2_promotion` are in bytes. Reads outside the tensor give `fill`.
    """

    def __init__(
        self,
        array: Any,
        box: ShapeLike,
        *,
        swizzle: int | None = 0,
        l2_promotion: int | None = 0,
        fill: Literal["zero", "nan"] = "zero",
        shape: ShapeLike | None = None,
        strides: ShapeLike | None = None,
        element_strides: ShapeLike | None = None,
    ) -> None:
        start = 0
        if isinstance(array, At):
            array, start = array.array, array.index
        _require_array(array, "TensorMap")
        super().__init__(array, start)

        sizes = whole_numbers(array.shape if shape is None else shape, "a TensorMap's shape")
        if not 1 <= len(sizes) <= _MOST_AXES:
            raise InputError(f"a TensorMap has 1 to {_MOST_AXES} axes, but the shape {sizes} has {len(sizes)}")
        sizes = _per_axis(sizes, "shape", len(sizes), _LONGEST_AXIS)
        steps = _dense_strides(sizes) if strides is None else strides
        steps = _per_axis(steps, "strides", len(sizes), _STRIDE_LIMIT_BYTES // self.dtype.itemsize - 1)
        _check_extent(sizes, steps, start, math.prod(array.shape))
        if element_strides is None:
            element_strides = (1,) * len(sizes)

        self.tiling = Tiling(
            _tma_dtype(self.dtype),
            sizes,
            tuple(step * self.dtype.itemsize for step in steps[:-1]),
            _per_axis(box, "box", len(sizes), _LONGEST_BOX),
            _per_axis(element_strides, "element_strides", len(sizes), _LONGEST_ELEMENT_STRIDE),
            int(_one_of(swizzle or 0, _SWIZZLES_BYTES, "swizzle")),
            int(_one_of(l2_promotion or 0, _L2_PROMOTIONS_BYTES, "l2_promotion")),
            _one_of(fill, ("zero", "nan"), "fill") == "nan",
        )
        self._check_tiling()

    def _check_tiling(self) -> None:
        """CUDA would refuse these too, but only with "invalid value", and only on a GPU."""
        tiling = self.tiling
        row_bytes = tiling.box[-1] * self.dtype.itemsize
        aligned = [("its start", self.offset_bytes), ("the last axis of its box", row_bytes)]
        aligned += [(f"the stride of axis {axis}", stride) for axis, stride in enumerate(tiling.strides_bytes)]
        for what, size_bytes in aligned:
            if size_bytes % _TMA_ALIGNMENT_BYTES:
                raise InputError(
                    f"in a TensorMap, {what} must be a multiple of {_TMA_ALIGNMENT_BYTES} bytes, not {size_bytes}"
                )
        if 0 < tiling.swizzle_bytes < row_bytes:
            raise InputError(
                f"with swizzle={tiling.swizzle_bytes}, the last axis of a TensorMap's box may take at most "
                f"that many bytes, not {row_bytes}"
            )
        if tiling.fills_with_nan and "float" not in tiling.dtype:
            raise InputError(f"a TensorMap of {self.dtype} cannot be filled with NaN")

    def __repr__(self) -> str:
        return f"TensorMap({self.dtype}{list(self.tiling.shape)}, box={self.tiling.box})"


def _per_axis(given: ShapeLike, what: str, axes: int, most: int) -> tuple[int, ...]:
    numbers = whole_numbers(given, f"a TensorMap's {what}")
    if len(numbers) != axes or not all(1 <= number <= most for number in numbers):
        raise InputError(
            f"a TensorMap's {what} needs a number from 1 to {most} for each of its {axes} axes, not {numbers}"
        )
    return numbers


def _one_of(given: Any, choices: tuple[object, ...], what: str) -> Any:
    if given not in choices:
        raise InputError(f"a TensorMap's {what} must be one of {', '.join(map(repr, choices))}, not {given!r}")
    return given


def _check_extent(sizes: tuple[int, ...], strides: tuple[int, ...], start: int, elements: int) -> None:
    if strides[-1] != 1:
        raise InputError(f"the last of a TensorMap's strides must be 1, not {strides[-1]}")
    last = start + sum((size - 1) * stride for size, stride in zip(sizes, strides, strict=True))
    if last >= elements:
        raise InputError(
            f"a TensorMap of shape {sizes} and strides {strides} that starts at element {start} reaches element "
            f"{last}, but its array has {elements}: give the tensor's own shape= and strides="
        )


def _tma_dtype(dtype: np.dtype[Any]) -> str:
    """A type that CUDA does not name, such as an 8-bit float, is copied as unsigned integers of its size."""
    if dtype.name in _TMA_DTYPES:
        return dtype.name
    if dtype.itemsize not in (1, 2, 4, 8):
        raise InputError(f"a TensorMap's elements take 1, 2, 4 or 8 bytes, but {dtype} takes {dtype.itemsize}")
    return f"uint{8 * dtype.itemsize}"
