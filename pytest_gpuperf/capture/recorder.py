"""Follows a library's work as it is queued, and ties each address to the block of memory that it then lies in."""

from collections.abc import Mapping, Sequence
from typing import Protocol

import numpy as np

from pytest_gpuperf.capture import events
from pytest_gpuperf.capture.recording import Block, NamedArray, RecordedLaunch
from pytest_gpuperf.capture.spans import Span, Spans
from pytest_gpuperf.errors import CaptureError
from pytest_gpuperf.model.arguments import POINTER_BYTES, Address, Argument, Pointer
from pytest_gpuperf.model.array_types import Bytes
from pytest_gpuperf.model.buffers import Buffer
from pytest_gpuperf.model.steps import Call, Copy, Fill, MemoryStep

MOST_STEPS = 20_000
# The contents of weights and results are held in the host's memory.
MOST_READ_BYTES = 8 << 30
# What the host copies to the GPU is an input, and is not stored, unless it is a scalar or a table of pointers.
_LARGEST_SCALAR_BYTES, _LARGEST_TABLE_BYTES = 16, 64 << 10
# No GPU's address is outside these, and most numbers are.
_LOWEST_ADDRESS, _HIGHEST_ADDRESS = 1 << 32, 1 << 56


class Memory(Protocol):
    def at(self, address: int) -> Span | None:
        """The piece of the GPU's memory that it lies in."""

    def read(self, span: Span) -> Bytes:
        """The GPU's or the host's, once all that is queued has run."""


class Recorder:
    """It must be told of an event before the GPU can act on it. It raises nothing, as the driver calls it."""

    def __init__(self, memory: Memory, buffers: Mapping[Span, Buffer], arrays: Sequence[NamedArray]) -> None:
        """`buffers` are the test's own, whose contents are known."""
        self._memory, self._buffers = memory, buffers
        self._arrays = {array.storage: (name, array) for name, array in reversed(arrays)}
        self._own, self._allocated = Spans(buffers), Spans()
        self._live: dict[Span, Block] = {}
        self._streams: set[int] = set()
        self._read_bytes = 0
        self.events: list[events.Event] = []
        self.steps: list[RecordedLaunch | MemoryStep] = []
        self.blocks: list[Block] = []
        self.downloads: list[tuple[Block, Bytes]] = []
        self.refusal: str | None = None

    def note(self, event: events.Event) -> None:
        self.events.append(event)
        if self.refusal:
            return
        try:
            self._follow(event)
        except CaptureError as error:
            self.refusal = str(error)

    def _follow(self, event: events.Event) -> None:
        if len(self.steps) > MOST_STEPS:
            raise CaptureError(f"it queues more than the limit of {MOST_STEPS:,} launches, fills and copies")
        match event:
            case events.Launched():
                self._launch(event)
            case events.Filled(target, pattern):
                self._fill(target, pattern)
            case events.Copied(target, source, size_bytes) if size_bytes:
                self._copy(Span(target, size_bytes), Span(source, size_bytes))
            case events.Allocated(span):
                self._allocated.add(span)
            case events.Freed(address):
                self._free(address)
            case events.Unsupported(reason):
                raise CaptureError(reason)

    def _launch(self, launch: events.Launched) -> None:
        if launch.refusal:
            raise CaptureError(launch.refusal)
        self._streams.add(launch.stream)
        if len(self._streams) > 1:
            raise CaptureError("it launches kernels on several streams, and a replay would not let them overlap")
        numbered = enumerate(launch.parameters, 1)
        arguments = tuple(self._argument(f"parameter {number}", data) for number, data in numbered)
        call = Call(launch.grid, launch.block, launch.shared_mem, arguments, launch.attributes)
        self.steps.append(RecordedLaunch(launch.kernel, call))

    def _fill(self, target: Span, pattern: bytes) -> None:
        if not target.size_bytes:
            return
        address = self._address(target.start)
        if address is None:
            raise CaptureError("it has the GPU fill memory of the host's")
        self.steps.append(Fill(address, pattern, target.size_bytes))

    def _copy(self, target: Span, source: Span) -> None:
        """A replay never waits for the host, so the host's side of a copy gets a block on the GPU too."""
        origin, destination = self._address(source.start), self._address(target.start)
        if origin and destination:
            self.steps.append(Copy(destination, origin, source.size_bytes))
        elif destination:
            self.steps.append(Copy(destination, self._upload(source), source.size_bytes))
        elif origin:
            block = self._new_block(target)
            block.freed_before_step = len(self.steps) + 1
            self.downloads.append((block, self.read(source)))
            self.steps.append(Copy(Address(block.key), origin, source.size_bytes))

    def _upload(self, source: Span) -> Address | Argument:
        data = self.read(source)
        if data.size <= _LARGEST_TABLE_BYTES:
            argument = self._argument("a copy from the host", data.tobytes())
            if argument.pointers or data.size <= _LARGEST_SCALAR_BYTES:
                return argument
        block = self._new_block(source)
        block.before, block.is_upload = data, True
        return Address(block.key)

    def _free(self, address: int) -> None:
        if span := self._allocated.at(address):
            self._allocated.remove(span)
        span = span or self._memory.at(address)
        if span in self._live:
            self._live.pop(span).freed_before_step = len(self.steps)

    def _argument(self, name: str, data: bytes) -> Argument:
        """Nothing tells a struct's pointers from its other fields, so each word that leads into a block is one."""
        words = np.frombuffer(data, np.uint64, len(data) // POINTER_BYTES)
        plain, pointers = bytearray(data), []
        for index in np.flatnonzero((words >= _LOWEST_ADDRESS) & (words < _HIGHEST_ADDRESS)):
            word, at = int(words[index]), int(index) * POINTER_BYTES
            span = self._span_at(word) or self._span_at(word - 1)  # an iterator's end is just past its array
            if span:
                block = self._block_of(span)
                pointers.append(Pointer(at, Address(block.key, word - block.span.start)))
                plain[at : at + POINTER_BYTES] = bytes(POINTER_BYTES)
        return Argument(name, bytes(plain), tuple(pointers))

    def _address(self, address: int) -> Address | None:
        span = self._span_at(address)
        return Address(self._block_of(span).key, address - span.start) if span else None

    def _span_at(self, address: int) -> Span | None:
        return self._own.at(address) or self._allocated.at(address) or self._memory.at(address)

    def used_block_at(self, address: int) -> Block | None:
        span = self._span_at(address)
        return self._live.get(span) if span else None

    def was_allocated(self, address: int) -> bool:
        """During the call."""
        return self._allocated.at(address) is not None

    def _block_of(self, span: Span) -> Block:
        """One that was there before the call is read at its first use, when nothing can have changed it yet."""
        if span not in self._live:
            block = self._live[span] = self._new_block(span)
            block.buffer = self._buffers.get(span)
            if block.buffer is None and not self.was_allocated(span.start):
                block.array, block.before = self._arrays.get(span), self.read(span)
        return self._live[span]

    def _new_block(self, span: Span) -> Block:
        self.blocks.append(Block(f"block {len(self.blocks)}", span, first_step=len(self.steps)))
        return self.blocks[-1]

    def read(self, span: Span) -> Bytes:
        self._read_bytes += span.size_bytes
        if self._read_bytes > MOST_READ_BYTES:
            raise CaptureError(
                f"the memory that it reads and returns passes the limit of {MOST_READ_BYTES >> 30} GiB, "
                f"with an allocation of {span.size_bytes / 1e9:.2f} GB"
            )
        return self._memory.read(span)
