"""A program's global memory, which the worker maps too.

First comes what a driver would hold for a launch: the workspace of a cooperative one, and its parameters. Then come
the buffers between their guard bands, and the variables.
"""

import mmap
from collections.abc import Iterable, Mapping, Sequence
from typing import IO

import numpy as np

from pytest_gpuperf.devices.cpu.tensor_maps import encoded
from pytest_gpuperf.model.arguments import POINTER_BYTES, Address, Argument, Pointer
from pytest_gpuperf.model.array_types import Bytes
from pytest_gpuperf.model.buffers import ALIGNMENT_BYTES, GUARD_BYTES, Buffer, Role
from pytest_gpuperf.model.observation import StrayWrite, stray_writes_in
from pytest_gpuperf.model.poisons import Poison
from pytest_gpuperf.model.steps import Fill, KernelLaunch, MemoryStep, Variable
from pytest_gpuperf.sass.llvm.layout import CONSTANTS_SYMBOL, GLOBAL_BASE, NativeVariable

VariableKey = tuple[bytes, str]  # the cubin that it belongs to, and its symbol
_LONGEST_TEXT_BYTES = 500
WORKSPACE_ADDRESS, _PARAMETERS_AT = GLOBAL_BASE, ALIGNMENT_BYTES


def _aligned(size_bytes: int) -> int:
    return -(-size_bytes // ALIGNMENT_BYTES) * ALIGNMENT_BYTES


class Arena:
    def __init__(
        self,
        file: IO[bytes],
        buffers: Sequence[Buffer],
        contents: Mapping[str, Bytes],
        variables: Mapping[VariableKey, NativeVariable],
        parameter_bytes: int,
    ) -> None:
        self._buffers, self._contents = buffers, contents
        self.size_bytes = _PARAMETERS_AT + _aligned(ALIGNMENT_BYTES + parameter_bytes)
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
        start = self._starts[buffer.name]
        return self._data[start - GUARD_BYTES : start], self._data[start + buffer.size_bytes :][:GUARD_BYTES]

    def _restore(self, buffers: Iterable[Buffer]) -> None:
        for buffer in buffers:
            self.view(buffer)[:] = self._contents[buffer.name]

    def prepare(self, poison: Poison) -> None:
        """Put back what each InOut held, and poison what is undefined."""
        for buffer in self._buffers:
            for band in self._bands(buffer):
                poison.fill(band, buffer.dtype)
            if buffer.is_undefined:
                poison.fill(self.view(buffer), buffer.dtype)
        self._restore(buffer for buffer in self._buffers if buffer.has_original)

    def resolved(self, argument: Argument) -> bytes:
        def encode(pointer: Pointer) -> bytes:
            address = GLOBAL_BASE + self._start_of(pointer.address)
            return encoded(pointer.tiling, address) if pointer.tiling else address.to_bytes(POINTER_BYTES, "little")

        return argument.resolved(encode)

    def begin_launch(self, parameters: bytes, bank_offset: int) -> int:
        """Returns the address of the parameters, which are aligned as they are in the constant bank."""
        start = _PARAMETERS_AT + bank_offset % ALIGNMENT_BYTES
        self._data[:start] = 0
        self._data[start:][: len(parameters)] = np.frombuffer(parameters, np.uint8)
        return GLOBAL_BASE + start

    def _start_of(self, address: Address) -> int:
        return self._starts[address.buffer] + address.offset_bytes

    def _start_of_variable(self, variable: Variable, cubin: bytes) -> int | None:
        """None if no kernel of the program uses it."""
        if not variable.is_constant:
            return self._starts.get((cubin, variable.symbol))
        bank = self._starts.get((cubin, CONSTANTS_SYMBOL))
        return None if bank is None else bank + variable.offset_bytes

    def apply(self, step: MemoryStep, launches: Sequence[KernelLaunch]) -> None:
        if isinstance(step.target, Address):
            start: int | None = self._start_of(step.target)
        else:
            start = self._start_of_variable(step.target, launches[step.target.launch].code.cubin)
        if start is None:
            return
        target = self._data[start:][: step.size_bytes]
        if isinstance(step, Fill):
            target.reshape(-1, len(step.pattern))[:] = np.frombuffer(step.pattern, np.uint8)
        elif isinstance(step.source, Argument):
            target[:] = np.frombuffer(self.resolved(step.source), np.uint8)
        else:
            target[:] = self._data[self._start_of(step.source) :][: step.size_bytes]

    def stray_writes(self, poison: Poison) -> list[StrayWrite]:
        return [write for buffer in self._buffers for write in stray_writes_in(*self._bands(buffer), buffer, poison)]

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
