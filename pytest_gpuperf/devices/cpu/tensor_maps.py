"""TMA descriptors, in the hardware's own format: a kernel may write one itself, as Triton's do.

NVIDIA does not document it. These are the bits that ptxas changes for each field of `tensormap.replace`.
"""

import math
import struct
from dataclasses import dataclass, replace
from functools import lru_cache

import numpy as np
from numpy.typing import NDArray

from pytest_gpuperf.devices.cpu.swizzling import CHUNK_BYTES, swizzled
from pytest_gpuperf.errors import UncheckedError
from pytest_gpuperf.model.arguments import TENSOR_MAP_BYTES, Tiling

_MOST_AXES = 5
# The address; the modes; the low words of the strides; their top bits; the sizes; the element strides and the box.
_LAYOUT = struct.Struct(f"<QI{_MOST_AXES - 1}II{_MOST_AXES}IH x {_MOST_AXES}B")
_AXES_AT, _TYPE_AT, _SWIZZLE_AT, _NAN_AT = 4, 7, 13, 15
_UNSUPPORTED_MODES = {"im2col": 1, "an interleaved layout": 3 << 11, "rounding to TF32": 1 << 16}
# By their numbers. The second float32 is the one that flushes subnormal numbers in a reduction.
_TYPES = (
    *(("uint8", 1), ("uint16", 2), ("uint32", 4), ("int32", 4), ("uint64", 8), ("int64", 8)),
    *(("float16", 2), ("float32", 4), ("float32", 4), ("float64", 8), ("bfloat16", 2)),
)
_SWIZZLES_BYTES = (0, 32, 64, 128)
_NAN_BITS = 0x7FF7_7FF7_7FF7_7FF7  # each 16 bits or more of it are a NaN


def _padded(numbers: tuple[int, ...], count: int, filler: int) -> list[int]:
    """From the innermost axis on."""
    return [*reversed(numbers), *[filler] * (count - len(numbers))]


def encoded(tiling: Tiling, address: int) -> bytes:
    modes = len(tiling.shape) - 1 << _AXES_AT
    modes |= [name for name, _ in _TYPES].index(tiling.dtype) << _TYPE_AT
    modes |= _SWIZZLES_BYTES.index(tiling.swizzle_bytes) << _SWIZZLE_AT | tiling.fills_with_nan << _NAN_AT
    strides = [stride // CHUNK_BYTES for stride in _padded(tiling.strides_bytes, _MOST_AXES - 1, 0)]
    low_words = [stride & 0xFFFFFFFF for stride in strides]
    top_bits = sum(stride >> 32 << 4 * axis for axis, stride in enumerate(strides))
    sizes = [size - 1 for size in _padded(tiling.shape, _MOST_AXES, 1)]
    steps = sum(step - 1 << 3 * axis for axis, step in enumerate(reversed(tiling.element_strides)))
    box = [size - 1 for size in _padded(tiling.box, _MOST_AXES, 1)]
    return _LAYOUT.pack(address, modes, *low_words, top_bits, *sizes, steps, *box).ljust(TENSOR_MAP_BYTES, b"\0")


@dataclass(frozen=True)
class Tensor:
    address: int
    element_bytes: int
    tiling: Tiling

    @property
    def tile_shape(self) -> tuple[int, ...]:
        return tuple(-(-size // step) for size, step in zip(self.tiling.box, self.tiling.element_strides, strict=True))

    @property
    def tile_bytes(self) -> int:
        return math.prod(self.tile_shape) * self.element_bytes

    @property
    def filler(self) -> int:
        """The bits of an element outside the tensor."""
        return _NAN_BITS % (1 << 8 * self.element_bytes) if self.tiling.fills_with_nan else 0

    def as_stored(self) -> "Tensor":
        """A store writes whole chunks, and so may pass the end of a row."""
        *outer, columns = self.tiling.shape
        columns += -columns % (CHUNK_BYTES // self.element_bytes)
        return replace(self, tiling=replace(self.tiling, shape=(*outer, columns)))

    def tile_at(self, corner: list[int]) -> tuple[NDArray[np.int64], NDArray[np.bool_]]:
        """The global address of each of a tile's elements, and whether it is inside the tensor."""
        tiling = self.tiling
        addresses, is_inside = np.array(self.address), np.array(True)
        strides = (*tiling.strides_bytes, self.element_bytes)
        for axis, first in enumerate(corner):
            indices = np.arange(first, first + tiling.box[axis], tiling.element_strides[axis])
            addresses = addresses[..., None] + indices * strides[axis]
            is_inside = is_inside[..., None] & (indices >= 0) & (indices < tiling.shape[axis])
        return addresses.reshape(-1), is_inside.reshape(-1)

    def shared_addresses(self, start: int) -> NDArray[np.int64]:
        """Of the same elements."""
        return _shared_addresses(start, self.tile_shape, self.element_bytes, self.tiling.swizzle_bytes)


@lru_cache(maxsize=64)
def _shared_addresses(start: int, shape: tuple[int, ...], element_bytes: int, span_bytes: int) -> NDArray[np.int64]:
    """A row that is shorter than the swizzle's span still takes all of it."""
    row_bytes = max(shape[-1] * element_bytes, span_bytes)
    rows = start + row_bytes * np.arange(math.prod(shape[:-1]))
    return swizzled((rows[:, None] + element_bytes * np.arange(shape[-1])).reshape(-1), span_bytes)


@lru_cache(maxsize=64)
def decoded(data: bytes) -> Tensor | None:
    """None for bytes that are no tensor map. Raises UncheckedError for one of a kind that is not emulated."""
    address, modes, *words = _LAYOUT.unpack_from(data)
    low_words, top_bits, sizes, steps, box = words[:4], words[4], words[5:10], words[10], words[11:]
    axes, kind = (modes >> _AXES_AT & 7) + 1, modes >> _TYPE_AT & 15
    if axes > _MOST_AXES or kind >= len(_TYPES) or address % CHUNK_BYTES or not address:
        return None
    for name, bits in _UNSUPPORTED_MODES.items():
        if modes & bits:
            raise UncheckedError(f"the CPU does not emulate a tensor map with {name}")
    dtype, element_bytes = _TYPES[kind]
    inwards = range(axes)[::-1]
    tiling = Tiling(
        dtype,
        shape=tuple(sizes[axis] + 1 for axis in inwards),
        strides_bytes=tuple(
            ((top_bits >> 4 * axis & 15) << 32 | low_words[axis]) * CHUNK_BYTES for axis in inwards[1:]
        ),
        box=tuple(box[axis] + 1 for axis in inwards),
        element_strides=(*((steps >> 3 * axis & 7) + 1 for axis in inwards[:-1]), 1),  # the last one is ignored
        swizzle_bytes=_SWIZZLES_BYTES[modes >> _SWIZZLE_AT & 3],
        fills_with_nan=bool(modes >> _NAN_AT & 1),
    )
    return Tensor(address, element_bytes, tiling)
