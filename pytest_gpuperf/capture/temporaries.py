"""Lets temporaries share buffers, as they would in a library's pool."""

from collections.abc import Iterable
from dataclasses import dataclass, field

from pytest_gpuperf.capture.recording import Block
from pytest_gpuperf.model.buffers import Buffer, Role


@dataclass
class _Slot:
    blocks: list[Block] = field(default_factory=list)

    @property
    def size_bytes(self) -> int:
        return max(block.span.size_bytes for block in self.blocks)

    def is_free_at(self, step: int) -> bool:
        freed = self.blocks[-1].freed_before_step
        return freed is not None and freed <= step


def _share(blocks: Iterable[Block]) -> list[_Slot]:
    """Only sizes within a factor of two share, so an edit to one temporary moves few others."""
    by_size: dict[int, list[_Slot]] = {}
    for block in blocks:
        slots = by_size.setdefault(block.span.size_bytes.bit_length(), [])
        slot = next((slot for slot in slots if slot.is_free_at(block.first_step)), None)
        if slot is None:
            slots.append(slot := _Slot())
        slot.blocks.append(block)
    return [slot for slots in by_size.values() for slot in slots]


def buffers_for_temporaries(blocks: Iterable[Block]) -> dict[str, Buffer]:
    """By the key of each block, given in order of first use. Names hold sizes, so that other programs share them."""
    buffers: dict[str, Buffer] = {}
    counts: dict[int, int] = {}
    for slot in _share(blocks):
        size_bytes = slot.size_bytes
        counts[size_bytes] = counts.get(size_bytes, 0) + 1
        name = f"temporary {counts[size_bytes]} of {size_bytes} bytes"
        buffer = Buffer(name, Role.SCRATCH, (size_bytes,), "uint8", size_bytes)
        buffers |= {block.key: buffer for block in slot.blocks}
    return buffers
