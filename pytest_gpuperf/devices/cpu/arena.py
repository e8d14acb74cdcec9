"""A program's global memory: its buffers between guard bands, then its variables. The worker maps the same file."""

import mmap
from collections.abc import Iterable, Mapping, Sequence
from typing import IO

import numpy as np

from pytest_gpuperf.devices.transfer import Bytes
from pytest_gpuperf.sass.llvm.layout import GLOBAL_BASE, Variable
from pytest_gpuperf.workload.program import ALIGNMENT_BYTES, GUARD_BYTES, Buffer, Role, StrayWrite

VariableKey = tuple[bytes, str]  # the cubin that it belongs to, and its symbol
_LONGEST_TEXT_BYTES = 500


def _aligned(size_bytes: int) -> int:
    return -(-size_bytes // ALIGNMENT_BYTES) * ALIGNMENT_BYTES


class Arena:
    def __init__(
        self,
        file: IO[bytes],
        buffers: Sequence[Buffer],
        contents: Mapping[str, Bytes],
        variables: Mapping[VariableKey, Variable],
    ) -> None:
        self._buffers, self._contents, self.size_bytes = buffers, contents, ALIGNMENT_BYTES
        self._starts: dict[str | VariableKey, int] = {}
        for buffer in buffers:
            self._starts[buffer.name] = self.size_bytes + GUARD_BYTES
            self.size_bytes += _aligned(buffer.size_bytes) + 2 * GUARD_BYTES
        for key, variable in variables.items():
            self._starts[key] = self.size_bytes
            self.size_bytes += _aligned(variable.size_bytes)
        file.truncate(0)
        file.truncate(self.size_bytes)
        self._data = np.frombuffer(mmap.mmap(file.fileno(), self.size_bytes), np.uint8)
        for key, variable in variables.items():
            self._data[self._starts[key] :][: len(variable.contents)] = np.frombuffer(variable.contents, np.uint8)
        self._restore(buffer for buffer in buffers if buffer.role is Role.INPUT)

    def address(self, name: str | VariableKey) -> int:
        return GLOBAL_BASE + self._starts[name]

    def view(self, buffer: Buffer) -> Bytes:
        return self._data[self._starts[buffer.name] :][: buffer.size_bytes]

    def _bands(self, buffer: Buffer) -> tuple[Bytes, Bytes]:
        """Each from the buffer outwards."""
        start = self._starts[buffer.name]
        return self._data[start - GUARD_BYTES : start][::-1], self._data[start + buffer.size_bytes :][:GUARD_BYTES]

    def _restore(self, buffers: Iterable[Buffer]) -> None:
        for buffer in buffers:
            if buffer.fill:
                self.view(buffer).reshape(-1, len(buffer.fill))[:] = np.frombuffer(buffer.fill, np.uint8)
            else:
                self.view(buffer)[:] = self._contents[buffer.name]

    def prepare(self, poison: int) -> None:
        """Restore what has defined contents, and poison the rest."""
        for buffer in self._buffers:
            is_undefined = buffer.role is not Role.INPUT and not buffer.is_restored
            for part in (*self._bands(buffer), *[self.view(buffer)] * is_undefined):
                part.fill(poison)
        self._restore(buffer for buffer in self._buffers if buffer.is_restored)

    def stray_writes(self, poison: int) -> list[StrayWrite]:
        return [
            StrayWrite(buffer.name, side == 0, int(changed.argmax()))
            for buffer in self._buffers
            for side, band in enumerate(self._bands(buffer))
            if (changed := band != poison).any()
        ]

    def repair_inputs(self) -> dict[str, int]:
        """The first byte of each that had changed."""
        inputs = [buffer for buffer in self._buffers if buffer.role is Role.INPUT]
        found = {
            b.name: int(changed.argmax()) for b in inputs if (changed := self.view(b) != self._contents[b.name]).any()
        }
        self._restore(buffer for buffer in inputs if buffer.name in found)
        return found

    def text_at(self, address: int) -> str:
        data = self._data[max(0, address - GLOBAL_BASE) :][:_LONGEST_TEXT_BYTES]
        return data.tobytes().partition(b"\0")[0].decode(errors="replace")

    def place_of(self, address: int) -> str | None:
        """In or near which buffer it lies."""
        for buffer in self._buffers:
            if -GUARD_BYTES <= (offset := address - self.address(buffer.name)) < buffer.size_bytes + GUARD_BYTES:
                return f"byte {offset} of `{buffer.name}`"
        return None
