"""A buffer on the card, between two guard bands."""

from collections.abc import Iterable, Sequence
from contextlib import suppress

import numpy as np
from cupy.cuda import runtime

from pytest_gpuperf.devices.cuda.allocator import OutOfMemoryError
from pytest_gpuperf.devices.cuda.card import Card
from pytest_gpuperf.workload.program import ALIGNMENT_BYTES, GUARD_BYTES, Buffer, Role, StrayWrite, does_not_fit


def _extent_bytes(card: Card, buffer: Buffer) -> tuple[int, int]:
    """With its guard bands; and the size of the copy after them, of what must be put back before each run."""
    has_original = buffer.role is Role.INOUT or len(set(buffer.fill or b"")) > 1
    guarded = -(-buffer.size_bytes // ALIGNMENT_BYTES) * ALIGNMENT_BYTES + 2 * GUARD_BYTES
    return (buffer.size_bytes, 0) if card.exact else (guarded, buffer.size_bytes * has_original)


class DeviceBuffer:
    def __init__(self, card: Card, buffer: Buffer) -> None:
        self._card, self.buffer, self._size = card, buffer, buffer.size_bytes
        self._fill_byte = buffer.fill[0] if buffer.fill and len(set(buffer.fill)) == 1 else None
        guarded, original = _extent_bytes(card, buffer)
        self._base = card.allocator.allocate(guarded + original)
        self.address = self._base + (0 if card.exact else GUARD_BYTES)
        self._original = self._base + guarded if original else None
        self._input_checksum: int | None = None
        if buffer.fill and self._fill_byte is None and self._size:
            self._fill_with(buffer.fill)

    def _fill_with(self, element: bytes) -> None:
        home, filled = self._original or self.address, min(len(element), self._size)
        self._card.upload(home, np.frombuffer(element, np.uint8, filled))
        while filled < self._size:
            self._card.copy(home + filled, home, min(filled, self._size - filled))
            filled *= 2

    def write(self, source: int, start: int, size: int) -> None:
        """One piece of what it holds before a run. The pieces come in order."""
        self._card.copy((self._original or self.address) + start, source, size)
        self._card.stream.synchronize()
        if self.buffer.role is Role.INPUT and start + size == self._size and not self._card.exact:
            self._input_checksum = self.checksum()

    def restore(self) -> None:
        if self._original is not None:
            self._card.copy(self.address, self._original, self._size)
        elif self._fill_byte is not None:
            self._card.set(self.address, self._fill_byte, self._size)

    def prepare(self, poison: int) -> None:
        """Restore what has defined contents, and poison the rest."""
        if not self._card.exact:
            self._card.set(self._base, poison, GUARD_BYTES)
            self._card.set(self.address + self._size, poison, GUARD_BYTES)
        if self.buffer.is_restored:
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

    def is_changed_input(self) -> bool:
        return self._input_checksum is not None and self._input_checksum != self.checksum()

    def checksum(self) -> int:
        return self._card.checksum(self.address, self._size)


def allocate_all(card: Card, buffers: Sequence[Buffer], present: Iterable[DeviceBuffer]) -> dict[str, DeviceBuffer]:
    free, total = runtime.memGetInfo()
    held, wanted = (sum(sum(_extent_bytes(card, b)) for b in group) for group in ((p.buffer for p in present), buffers))
    with suppress(OutOfMemoryError):
        if wanted <= free:
            return {buffer.name: DeviceBuffer(card, buffer) for buffer in buffers}
    sizes = {buffer.name: buffer.size_bytes for buffer in buffers}
    raise does_not_fit(sizes, held + wanted, f"{(free + held) / 1e9:.2f} GB free of {total / 1e9:.2f} GB")
