"""A buffer on the card, between two guard bands."""

from collections.abc import Iterable, Sequence
from contextlib import suppress

from cupy.cuda import runtime

from pytest_gpuperf.capture.spans import Span
from pytest_gpuperf.devices.cuda.allocator import OutOfMemoryError
from pytest_gpuperf.devices.cuda.card import Card
from pytest_gpuperf.devices.cuda.operations import Operation, setting
from pytest_gpuperf.model.buffers import GUARD_BYTES, Buffer, Role, aligned, does_not_fit
from pytest_gpuperf.model.observation import StrayWrite, stray_writes_in
from pytest_gpuperf.model.other_values import Shrinking
from pytest_gpuperf.model.poisons import Poison


def _extent_bytes(card: Card, buffer: Buffer) -> tuple[int, int]:
    """With its guard bands; and the size of the copy after them, of what must be put back before each run."""
    if card.exact:
        return buffer.size_bytes, 0
    guarded = aligned(buffer.size_bytes) + 2 * GUARD_BYTES
    return guarded, buffer.size_bytes if buffer.has_original else 0


class DeviceBuffer:
    def __init__(self, card: Card, buffer: Buffer) -> None:
        self._card, self.buffer, self._size = card, buffer, buffer.size_bytes
        guarded, original = _extent_bytes(card, buffer)
        self._base = card.allocator.allocate(guarded + original)
        self.address = self._base + (0 if card.exact else GUARD_BYTES)
        self.original = self._base + guarded if original else None
        self._input_checksum: int | None = None

    @property
    def span(self) -> Span:
        return Span(self.address, self._size)

    def write(self, source: int, start: int, size: int) -> None:
        """One piece of what it holds before a run. The pieces come in order."""
        self._card.copy((self.original or self.address) + start, source, size)
        self._card.stream.synchronize()
        if self.buffer.role is Role.INPUT and start + size == self._size and not self._card.exact:
            self._input_checksum = self.checksum()

    def shrink(self, how: Shrinking) -> None:
        """What it holds before a run, until that is written again."""
        self._card.shrink(self._card.stream.ptr, self.original or self.address, self._size, *how)

    def poison(self, poison: Poison) -> None:
        """Its guard bands, and its contents unless those are defined."""
        if not self._card.exact:
            for start in (self._base, self.span.end):
                setting(start, poison.word_for(self.buffer.dtype), GUARD_BYTES)(self._card.stream)
        for operation in self.poisoning_of_contents(poison):
            operation(self._card.stream)

    def poisoning_of_contents(self, poison: Poison) -> list[Operation]:
        if not (self.buffer.is_undefined and self._size):
            return []
        return [setting(self.address, poison.word_for(self.buffer.dtype), self._size)]

    def stray_writes(self, poison: Poison) -> list[StrayWrite]:
        before, after = (self._card.download(start, GUARD_BYTES) for start in (self._base, self.span.end))
        return stray_writes_in(before, after, self.buffer, poison)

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
