"""`wgmma`: a warpgroup's product of two tiles, in the layouts that the PTX manual gives."""

from collections import Counter
from dataclasses import dataclass, replace
from functools import cache, lru_cache
from typing import Any

import numpy as np
from numpy.typing import NDArray

from pytest_gpuperf.devices.cpu.block import Block, Request, Words
from pytest_gpuperf.devices.cpu.swizzling import CHUNK_BYTES, swizzled
from pytest_gpuperf.sass.llvm.layout import Fault

_THREADS, _ROWS, _DEPTH_BYTES = 128, 64, 32
_SWIZZLES_BYTES = (0, 128, 64, 32)
# As NumPy holds each type, or its bits.
_DTYPES: dict[str, np.dtype[Any]] = {
    **{"f16": np.dtype("f2"), "f32": np.dtype("f4"), "s8": np.dtype("i1"), "u8": np.dtype("u1"), "s32": np.dtype("i4")},
    **{"tf32": np.dtype("u4"), "bf16": np.dtype("u2"), "e5m2": np.dtype("u1"), "e4m3": np.dtype("i1")},
}
_TF32_BITS = 0xFFFFE000
# The places among a thread's words. The first is the mask of its warp.
_ADDS, _B, _A = 1, 2, 4


def _numbers(bits: NDArray[Any], name: str) -> NDArray[np.float64]:
    """Without ml_dtypes, whose import would take half a second of the budget."""
    values = bits.view(_DTYPES[name])
    if name == "tf32":
        values = (values & _TF32_BITS).view(np.float32)
    elif name == "bf16":
        values = (values.astype(np.uint32) << 16).view(np.float32)
    elif name == "e5m2":
        values = (values.astype(np.uint16) << 8).view(np.float16)
    elif name == "e4m3":  # its bits are those of a half that is 256 times smaller, but for its one NaN
        halves = (values.astype(np.int16) << 7 & ~0x4000).view(np.float16)
        values = np.where(values & 0x7F == 0x7F, np.nan, 256 * halves)
    return values.astype(np.float64)


@cache
def _fragments(columns: int, run: int) -> NDArray[np.int64]:
    """The place in a flat matrix of each thread's elements.

    A warp has 16 rows. Each lane of a quad has runs of neighbours in one of them, and in that eight further down.
    """
    warp, quad, lane, which_run, down, within = np.ogrid[:4, :8, :4, : columns // (4 * run), :2, :run]
    row, column = 16 * warp + 8 * down + quad, (4 * which_run + lane) * run + within
    return np.reshape(row * columns + column, (_THREADS, -1))


@dataclass(frozen=True)
class _Descriptor:
    start: int
    leading_bytes: int
    stride_bytes: int
    first_line: int
    span_bytes: int  # of its swizzle

    @classmethod
    def of(cls, low: int, high: int) -> "_Descriptor":
        start, leading, stride = (CHUNK_BYTES * (bits & 0x3FFF) for bits in (low, low >> 16, high))
        return cls(start, leading, stride, high >> 17 & 7, _SWIZZLES_BYTES[high >> 30])


@lru_cache(maxsize=256)
def _addresses(descriptor: _Descriptor, rows: int, element_bytes: int, is_transposed: bool) -> NDArray[np.int64]:
    """Of each element, by its row of A or column of B, and its depth.

    A tile is made of cores, which have eight lines as long as the swizzle's span. A line runs along the depth, unless
    the tile is transposed.
    """
    row, depth = np.ogrid[:rows, : _DEPTH_BYTES // element_bytes]
    line, byte = (depth, row * element_bytes) if is_transposed else (row, depth * element_bytes)
    line_bytes = descriptor.span_bytes or CHUNK_BYTES
    across_bytes, along_bytes = descriptor.stride_bytes, descriptor.leading_bytes
    if is_transposed and not descriptor.span_bytes:
        across_bytes, along_bytes = along_bytes, across_bytes
    core = line // 8 * across_bytes + byte // line_bytes * along_bytes
    within_core = line % 8 * line_bytes + byte % line_bytes
    return swizzled(descriptor.start + core + within_core, descriptor.span_bytes, descriptor.first_line)


class TensorCores:
    def __init__(self, shared_base: int) -> None:
        self._shared_base = shared_base
        self._arrived: Counter[tuple[Block, int]] = Counter()

    def multiply(self, request: Request) -> None:
        """Once all four warps have come, since one of them may then tell others that the tiles have been read."""
        for warpgroup, part in request.split(_THREADS):
            key = request.block, warpgroup
            self._arrived[key] += len(part.threads)
            if self._arrived[key] == _THREADS:
                del self._arrived[key]
                whole = replace(request, threads=warpgroup * _THREADS + np.arange(_THREADS))
                with np.errstate(all="ignore"):
                    whole.answer(self._product(whole))

    def _tile(self, request: Request, factor: str, descriptor_words: Words, rows: int) -> NDArray[np.float64]:
        name, shared = request.text(f"{factor}_type"), request.block.shared
        element_bytes, descriptor = _DTYPES[name].itemsize, _Descriptor.of(*descriptor_words.tolist())
        offsets = _addresses(descriptor, rows, element_bytes, factor in request.text("transposed")) - self._shared_base
        for offset in (int(offsets.min()), int(offsets.max())):
            if not 0 <= offset < shared.size:
                raise request.bad_access(Fault.SHARED, offset, 1)
        return _numbers(shared.view(f"u{element_bytes}").take(offsets // element_bytes), name)

    def _product(self, request: Request) -> Words:
        """Summed as doubles and rounded once, like `mma`."""
        words, sums_type = request.words, request.text("sums")
        shared_words = words[:, _ADDS : _A if request.flag("a_in_registers") else _A + 2]
        if (shared_words != shared_words[0]).any():
            raise request.misuse("multiplies tiles by descriptors that differ within its warpgroup")
        b = self._tile(request, "b", words[0, _B : _B + 2], request.number("columns"))
        if request.flag("a_in_registers"):
            a_type, c_words = request.text("a_type"), words[:, _A + 4 :]
            a = np.empty((_ROWS, b.shape[1]))
            a.put(_fragments(b.shape[1], run=4 // _DTYPES[a_type].itemsize), _numbers(words[:, _A : _A + 4], a_type))
        else:
            a, c_words = self._tile(request, "a", words[0, _A : _A + 2], _ROWS), words[:, _A + 2 :]
        sums = (a @ b.T).take(_fragments(len(b), run=2))
        if request.text("negated") in ("a", "b"):
            sums = -sums
        if words[0, _ADDS]:
            sums += _numbers(c_words, sums_type)
        if sums_type == "s32":
            limits = np.iinfo(np.int32)
            sums = (sums.clip(limits.min, limits.max) if request.flag("satfinite") else sums).astype(np.int64)
        return sums.astype(_DTYPES[sums_type]).view(np.uint32)
