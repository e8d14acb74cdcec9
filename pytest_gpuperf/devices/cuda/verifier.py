"""Checks the outputs of timed runs on the card, by their checksums."""

from collections.abc import Mapping

import numpy as np
from cupy.cuda import runtime

from pytest_gpuperf.devices.cuda.card import Card
from pytest_gpuperf.devices.cuda.memory import DeviceBuffer
from pytest_gpuperf.devices.cuda.own_kernels import BLOCK_THREADS
from pytest_gpuperf.model.buffers import aligned

# As `VerifiedOutput` in support.cu.
_ROW = np.dtype([(name, "u8") for name in ("data", "copy", "size", "expected", "sum", "blocks_done", "has_differed")])
# Of the card's free memory, for copies of one program's outputs.
_SHARE_FOR_COPIES = 0.25
_BYTES_FOR_A_BLOCK = 8 * BLOCK_THREADS


def has_room_to_verify(outputs: Mapping[DeviceBuffer, int]) -> bool:
    return bool(sum(held.buffer.size_bytes for held in outputs) <= _SHARE_FOR_COPIES * runtime.memGetInfo()[0])


class Verifier:
    """A checksum cannot tell a wrong output from one that is rounded otherwise, so the first that differs is kept."""

    def __init__(self, card: Card, outputs: Mapping[DeviceBuffer, int]) -> None:
        """Each output has the checksum that is expected of it."""
        self._card, self._outputs = card, list(outputs)
        self._rows = np.zeros(len(outputs), _ROW)
        self._rows["data"] = [held.address for held in outputs]
        self._rows["size"] = sizes = [held.buffer.size_bytes for held in outputs]
        self._rows["expected"] = np.array(list(outputs.values()), np.uint64)

        ends = np.cumsum([aligned(size) for size in (self._rows.nbytes, *sizes)])
        self._table = runtime.malloc(int(ends[-1]))  # with the copies after it
        self._rows["copy"] = self._table + ends[:-1]
        card.upload(self._table, self._rows.view(np.uint8))
        self._grid = min(card.verify.blocks, 1 + max(sizes) // _BYTES_FOR_A_BLOCK), len(outputs)

    def verify(self) -> None:
        self._card.verify(self._card.stream.ptr, self._table, grid=self._grid)

    def put_back_odd_outputs(self) -> list[str]:
        """Into their own buffers, whose names it returns. Each is put back only once."""
        rows = self._card.download(self._table, self._rows.nbytes).view(_ROW)
        names = []
        for index in np.flatnonzero(rows["has_differed"] != self._rows["has_differed"]):
            held = self._outputs[index]
            self._card.copy(held.address, int(rows["copy"][index]), held.buffer.size_bytes)
            names.append(held.buffer.name)
        self._rows = rows
        return names

    def free(self) -> None:
        runtime.free(self._table)
