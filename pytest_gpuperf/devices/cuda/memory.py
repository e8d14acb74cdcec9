"""A buffer on the card, between two guard bands."""

import numpy as np
from cupy.cuda import runtime
from numpy.typing import NDArray

from pytest_gpuperf.devices.cuda.allocator import OutOfMemoryError
from pytest_gpuperf.devices.cuda.card import Card
from pytest_gpuperf.errors import InputError
from pytest_gpuperf.workload.program import ALIGNMENT_BYTES, Buffer, Role, StrayWrite

# Wide enough for an index that is off by a whole row of most matrices.
GUARD_BYTES = 256 * ALIGNMENT_BYTES


class DeviceBuffer:
    def __init__(self, card: Card, buffer: Buffer, content: NDArray[np.uint8] | None) -> None:
        self._card, self.buffer, self._size = card, buffer, buffer.size_bytes
        self._fill_byte = buffer.fill[0] if buffer.fill and len(set(buffer.fill)) == 1 else None
        if buffer.fill and self._fill_byte is None:
            content = np.tile(np.frombuffer(buffer.fill, np.uint8), self._size // len(buffer.fill))
        self._content = content
        # What must be put back before each run is kept on the card too, after the second guard band.
        has_original = content is not None and buffer.role is not Role.INPUT
        guarded = -(-self._size // ALIGNMENT_BYTES) * ALIGNMENT_BYTES + 2 * GUARD_BYTES
        self._base = _allocate(card, guarded + self._size * has_original, buffer)
        self.address = self._base + GUARD_BYTES
        self._original = self._base + guarded if has_original else None
        if content is not None:
            card.upload(self._original or self.address, content)
        self._input_checksum = self.checksum() if buffer.role is Role.INPUT else None

    @property
    def needs_restoring(self) -> bool:
        return self._original is not None or self._fill_byte is not None

    def restore(self) -> None:
        if self._original is not None:
            self._card.copy(self.address, self._original, self._size)
        elif self._fill_byte is not None:
            self._card.set(self.address, self._fill_byte, self._size)

    def prepare(self, poison: int) -> None:
        """Restore what has defined contents, and poison the rest."""
        self._card.set(self._base, poison, GUARD_BYTES)
        self._card.set(self.address + self._size, poison, GUARD_BYTES)
        if self.needs_restoring:
            self.restore()
        elif self.buffer.role is not Role.INPUT:
            self._card.set(self.address, poison, self._size)

    def stray_writes(self, poison: int) -> list[StrayWrite]:
        before = self._card.download(self._base, GUARD_BYTES)[::-1]
        after = self._card.download(self.address + self._size, GUARD_BYTES)
        return [
            StrayWrite(self.buffer.name, band is before, int(changed.argmax()))
            for band in (before, after)
            if (changed := band != poison).any()
        ]

    def repair_input(self) -> int | None:
        """If this is an input that was written to, put it right and return the first changed byte."""
        if self._content is None or self._input_checksum in (None, self.checksum()):
            return None
        first = int((self.read() != self._content).argmax())
        self._card.upload(self.address, self._content)
        return first

    def checksum(self) -> int:
        return self._card.checksum(self.address, self._size)

    def read(self) -> NDArray[np.uint8]:
        return self._card.download(self.address, self._size)


def _allocate(card: Card, size: int, buffer: Buffer) -> int:
    try:
        return card.allocator.allocate(size)
    except OutOfMemoryError:
        free, total = runtime.memGetInfo()
        raise InputError(
            f"`{buffer.name}` needs {size / 1e9:.2f} GB on the GPU, which has {free / 1e9:.2f} GB free "
            f"of {total / 1e9:.2f} GB: use smaller arrays"
        ) from None
