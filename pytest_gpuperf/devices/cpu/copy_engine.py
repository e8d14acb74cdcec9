"""Hopper's copy engine (TMA). A copy lands as late as it may: when it is waited for.

Until then, a target in shared memory holds poison. An element of its source or of such a target that is written
meanwhile has no defined value, and so lands as poison too.
"""

from collections import defaultdict
from collections.abc import Callable
from dataclasses import dataclass, field
from functools import partial

import numpy as np
from numpy.typing import ArrayLike, NDArray

from pytest_gpuperf.devices.cpu.block import Block, Request
from pytest_gpuperf.devices.cpu.mbarriers import Mbarriers, PendingCopy
from pytest_gpuperf.devices.cpu.swizzling import CHUNK_BYTES
from pytest_gpuperf.devices.cpu.tensor_maps import Tensor, decoded
from pytest_gpuperf.model.arguments import TENSOR_MAP_BYTES
from pytest_gpuperf.model.array_types import Bytes
from pytest_gpuperf.model.targets import RANK_SHIFT, WARP
from pytest_gpuperf.sass.llvm.layout import GLOBAL_BASE, Fault

_TILE_ALIGNMENT_BYTES, _TENSOR_MAP_ALIGNMENT_BYTES = 128, 64
Bits = NDArray[np.unsignedinteger]
Landing = Callable[[], None]
Reading = Callable[[], Bits]


@dataclass(frozen=True)
class _Elements:
    """Some of an array, in the order that they are copied."""

    array: Bits
    indices: slice | NDArray[np.int64]

    def read(self) -> Bits:
        return self.array[self.indices].copy()

    def write(self, values: ArrayLike) -> None:
        self.array[self.indices] = values

    def among(self, is_chosen: NDArray[np.bool_]) -> "_Elements":
        assert not isinstance(self.indices, slice)
        return _Elements(self.array, self.indices[is_chosen])


@dataclass
class _Stores:
    """A warp's copies to global memory."""

    groups: list[list[Landing]] = field(default_factory=list)
    uncommitted: list[Landing] = field(default_factory=list)

    def commit(self) -> None:
        self.groups.append(self.uncommitted)
        self.uncommitted = []

    def wait(self, pending: int) -> None:
        while len(self.groups) > pending:
            for land in self.groups.pop(0):
                land()


class _Operands:
    """One thread's, taken in order."""

    def __init__(self, request: Request) -> None:
        self._words = iter(request.words[0].tolist())

    def word(self) -> int:
        return int(next(self._words))

    def signed(self) -> int:
        return (self.word() ^ 1 << 31) - (1 << 31)

    def address(self, space: str) -> int:
        return self.word() | self.word() << 32 if space == "global" else self.word()


def _checked(request: Request, space: Fault, memory: Bytes, first: int, last: int, alignment_bytes: int) -> None:
    """`first` and `last` are offsets in `memory`."""
    base = GLOBAL_BASE if space is Fault.GLOBAL else 0
    if first % alignment_bytes:
        raise request.bad_access(space, base + first, alignment_bytes)
    for offset in (first, last):
        if not 0 <= offset < memory.size:
            raise request.bad_access(space, base + offset, 1)


def _span(request: Request, space: Fault, memory: Bytes, start: int, size_bytes: int) -> _Elements:
    _checked(request, space, memory, start, start + max(size_bytes - 1, 0), CHUNK_BYTES)
    return _Elements(memory, slice(start, start + size_bytes))


def _scattered(request: Request, space: Fault, memory: Bytes, offsets: NDArray[np.int64], size_bytes: int) -> _Elements:
    if offsets.size:
        _checked(request, space, memory, int(offsets.min()), int(offsets.max()), size_bytes)
    return _Elements(memory.view(f"u{size_bytes}"), offsets // size_bytes)


def _poison_for(elements: _Elements, block: Block) -> np.unsignedinteger:
    poison: np.unsignedinteger = np.full(8, block.context.poison, np.uint8).view(elements.array.dtype)[0]
    return poison


def _reading(source: _Elements, block: Block) -> Reading:
    """Starts now. The function ends it, and gives what was read."""
    at_first = source.read()
    return lambda: np.where(source.read() == at_first, at_first, _poison_for(source, block))


def _start_store(target: _Elements, source: _Elements, block: Block) -> Landing:
    read = _reading(source, block)
    return lambda: target.write(read())


def _start_load(target: _Elements, read: Reading, block: Block) -> Landing:
    poison = _poison_for(target, block)
    target.write(poison)

    def land() -> None:
        now, values = target.read(), read()
        target.write(np.where((now == poison) | (now == values), values, poison))

    return land


def _filled(read: Reading, is_inside: NDArray[np.bool_], filler: int) -> Bits:
    """A whole tile, from its elements inside the tensor."""
    inside = read()
    tile = np.full(is_inside.shape, filler, inside.dtype)
    tile[is_inside] = inside
    return tile


class CopyEngine:
    def __init__(self, blocks: list[Block], memory: Bytes, shared_base: int, mbarriers: Mbarriers) -> None:
        self._blocks, self._memory, self._shared_base, self._mbarriers = blocks, memory, shared_base, mbarriers
        self._stores: dict[tuple[Block, int], _Stores] = defaultdict(_Stores)

    def copy_bytes(self, request: Request) -> None:
        for thread, single in request.split(1):
            operands = _Operands(single)
            target, source = operands.address(single.text("target")), operands.address(single.text("source"))
            size_bytes = operands.word()
            origin = self._bytes_at(single, single.text("source"), source, size_bytes)
            if single.text("target") == "global":
                land = _start_store(self._bytes_at(single, "global", target, size_bytes), origin, single.block)
                self._stores[single.block, thread // WARP].uncommitted.append(land)
                continue
            for block, start, mbarrier in self._receivers(single, target, operands):
                span = _span(single, Fault.SHARED, block.shared, start, size_bytes)
                land = _start_load(span, _reading(origin, block), block)
                self._mbarriers.at(single, mbarrier).copies.append(PendingCopy(land, size_bytes=size_bytes))
        request.answer()

    def copy_tile(self, request: Request) -> None:
        for thread, single in request.split(1):
            operands = _Operands(single)
            shared_address, tensor = operands.word(), self._tensor(single, operands.address("global"))
            corner = [operands.signed() for _ in range(single.number("axes"))][::-1]
            in_tensor, is_inside = self._in_tensor(single, tensor, corner)
            if single.text("target") == "global":
                tile = self._in_shared(single, tensor, single.block, shared_address)
                land = _start_store(in_tensor, tile.among(is_inside), single.block)
                self._stores[single.block, thread // WARP].uncommitted.append(land)
                continue
            for block, start, mbarrier in self._receivers(single, shared_address, operands):
                tile = self._in_shared(single, tensor, block, start)
                land = _start_load(tile, partial(_filled, _reading(in_tensor, block), is_inside, tensor.filler), block)
                self._mbarriers.at(single, mbarrier).copies.append(PendingCopy(land, size_bytes=tensor.tile_bytes))
        request.answer()

    def commit_stores(self, request: Request) -> None:
        for warp, _ in request.split(WARP):
            self._stores[request.block, warp].commit()
        request.answer()

    def wait_for_stores(self, request: Request) -> None:
        for warp, _ in request.split(WARP):
            self._stores[request.block, warp].wait(request.number("pending"))
        request.answer()

    def finish_stores(self) -> None:
        """At the cluster's end."""
        for stores in self._stores.values():
            stores.commit()
            stores.wait(0)

    def _bytes_at(self, request: Request, space: str, address: int, size_bytes: int) -> _Elements:
        if space == "global":
            return _span(request, Fault.GLOBAL, self._memory, address - GLOBAL_BASE, size_bytes)
        return _span(request, Fault.SHARED, request.block.shared, address, size_bytes)

    def _receivers(self, request: Request, target: int, operands: _Operands) -> list[tuple[Block, int, int]]:
        """Each block, with the place in its shared memory, and the address of the mbarrier in the cluster."""
        mbarrier = operands.word()
        rank, start = divmod(target, 1 << RANK_SHIFT)
        mbarriers = {rank: mbarrier}
        if request.flag("multicasts"):
            mask, offset = operands.word(), mbarrier % (1 << RANK_SHIFT)
            mbarriers = {each: each << RANK_SHIFT | offset for each in range(mask.bit_length()) if mask >> each & 1}
        if max(mbarriers, default=0) >= len(self._blocks):
            raise request.misuse(f"copies to block {max(mbarriers)} of a cluster of {len(self._blocks)}")
        return [(self._blocks[each], start, address) for each, address in mbarriers.items()]

    def _tensor(self, request: Request, address: int) -> Tensor:
        start = address - GLOBAL_BASE
        _checked(request, Fault.GLOBAL, self._memory, start, start + TENSOR_MAP_BYTES - 1, _TENSOR_MAP_ALIGNMENT_BYTES)
        tensor = decoded(self._memory[start : start + TENSOR_MAP_BYTES].tobytes())
        if tensor is None:
            raise request.misuse("copies a tile by bytes that are no tensor map")
        if len(tensor.tiling.shape) != request.number("axes"):
            raise request.misuse(f"copies a tile by a tensor map that has {len(tensor.tiling.shape)} axes")
        return tensor.as_stored() if request.text("target") == "global" else tensor

    def _in_tensor(self, request: Request, tensor: Tensor, corner: list[int]) -> tuple[_Elements, NDArray[np.bool_]]:
        """The elements of a tile that lie inside its tensor, and which those are."""
        if corner[-1] * tensor.element_bytes % CHUNK_BYTES:
            raise request.misuse(f"copies a tile from column {corner[-1]} on, which is not {CHUNK_BYTES}-byte aligned")
        if request.text("target") == "global" and min(corner) < 0:
            raise request.misuse(f"stores a tile at the negative coordinate {min(corner)}")
        addresses, is_inside = tensor.tile_at(corner)
        offsets = addresses[is_inside] - GLOBAL_BASE
        return _scattered(request, Fault.GLOBAL, self._memory, offsets, tensor.element_bytes), is_inside

    def _in_shared(self, request: Request, tensor: Tensor, block: Block, start: int) -> _Elements:
        _checked(request, Fault.SHARED, block.shared, start, start, _TILE_ALIGNMENT_BYTES)
        offsets = tensor.shared_addresses(self._shared_base + start) - self._shared_base
        return _scattered(request, Fault.SHARED, block.shared, offsets, tensor.element_bytes)
