"""Makes a recording into a program, by giving each of its blocks a buffer."""

from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, field, replace
from functools import cache
from pathlib import Path
from typing import Any

import numpy as np
from numpy.lib.stride_tricks import as_strided
from numpy.typing import NDArray

from pytest_gpuperf.capture.arrays import DeviceArray
from pytest_gpuperf.capture.doubts import Doubt, doubts_in, interpretations
from pytest_gpuperf.capture.modules import LoadedKernel
from pytest_gpuperf.capture.recording import Block, RecordedLaunch, Recording
from pytest_gpuperf.capture.temporaries import buffers_for_temporaries
from pytest_gpuperf.errors import CaptureError
from pytest_gpuperf.model.array_types import Bytes
from pytest_gpuperf.model.buffers import ALIGNMENT_BYTES, Buffer, Role
from pytest_gpuperf.model.poisons import ALL_ONES
from pytest_gpuperf.model.program import Program
from pytest_gpuperf.model.steps import KernelLaunch, Step
from pytest_gpuperf.workload.arrays import Array, Out, dtype_name, shaped_as
from pytest_gpuperf.workload.binding import checksum_of, unused_name


@dataclass(frozen=True)
class Captured:
    """A program, with what it needs besides the test's own arrays."""

    program: Program
    contents: Mapping[str, Bytes] = field(repr=False)  # by buffer
    real_results: Mapping[str, tuple[Out, Array]] = field(repr=False)  # of the outputs that the test does not name
    doubts: tuple[Doubt, ...] = field(default=(), repr=False)

    def interpretations(self, cache_dir: Path) -> Iterator["Captured"]:
        """Itself, and then with doubtful pointers taken for data."""
        for program in interpretations(self.program, self.doubts, cache_dir):
            yield replace(self, program=program, doubts=())


def _layout(block: Block, array: DeviceArray | None) -> tuple[tuple[int, ...], np.dtype[Any]]:
    """The array's own if it is the whole block, and else a flat one."""
    size_bytes = block.span.size_bytes
    if array is None or size_bytes % array.dtype.itemsize:
        return (size_bytes,), np.dtype(np.uint8)
    if array.is_contiguous and array.size_bytes == size_bytes:
        return array.shape, array.dtype
    return (size_bytes // array.dtype.itemsize,), array.dtype


def _bytes_of_results(block: Block, dtype: np.dtype[Any]) -> NDArray[np.bool_] | None:
    """Those that can be compared as `dtype`. None if that is all of the block."""
    arrays = [array for _, array in block.results if dtype in (array.dtype, np.uint8)]
    if any(array.is_contiguous and array.size_bytes == block.span.size_bytes for array in arrays):
        return None
    mask = np.zeros(block.span.size_bytes, np.bool_)
    for array in arrays:
        if array.storage.end > block.span.end:
            raise CaptureError(f"`{block.results[0][0]}` lies in more than one allocation")
        first = mask[array.address - block.span.start :]
        as_strided(first, (*array.shape, array.dtype.itemsize), (*array.strides_bytes, 1))[...] = True
    return mask


def _can_be(block: Block, output: Buffer, array: DeviceArray) -> bool:
    """Whether the call allocated the block for just this array, which is then laid out as the output is."""
    padding_bytes = block.span.size_bytes - output.size_bytes
    is_whole = array.address == block.span.start and array.is_contiguous and 0 <= padding_bytes < ALIGNMENT_BYTES
    return block.before is None and is_whole and dtype_name(array.dtype) == output.dtype


def _is_visibly_written(block: Block) -> bool:
    """Whether it is compared, and a replay that did nothing would leave it wrong."""
    if block.buffer:
        return block.buffer.is_output
    if block.after is None:
        return False
    return block.before is None or not np.array_equal(block.before, block.after)


class Assembler:
    """For the callables of one race. They share the buffers that hold the same."""

    def __init__(self, buffers: Iterable[Buffer]) -> None:
        """`buffers` are the test's own."""
        self._taken = {buffer.name: buffer for buffer in buffers}
        self._contents: dict[str, Bytes] = {}
        self._real_results: dict[str, tuple[Out, Array]] = {}

    def of_call(self, recording: Recording, name: str, given: Iterable[Buffer], returned: Iterable[Buffer]) -> Captured:
        """Raises CaptureError. `returned` are the outputs that the callable was not given."""
        if recording.refusal:
            raise CaptureError(recording.refusal)
        unclaimed = {output.name: output for output in returned}
        # An unchanged result may be an input that is handed back, so it is poisoned only for want of another.
        poisons = not any(map(_is_visibly_written, recording.blocks))
        placed: dict[str, Buffer] = {}
        temporaries = []
        anonymous = 0
        for block in recording.blocks:
            if block.buffer:
                placed[block.key] = block.buffer
            elif block.results:
                placed[block.key] = self._for_result(block, unclaimed, poisons=poisons)
            elif block.array:
                placed[block.key] = self._for_array(block, *block.array)
            elif block.before is not None:
                anonymous += 1
                placed[block.key] = self._for_anonymous(block, anonymous)
            else:
                temporaries.append(block)
        captured = self._finish(recording, name, placed | buffers_for_temporaries(temporaries), given)
        if not any(buffer.is_output for buffer in captured.program.buffers):
            raise CaptureError("its launches write none of its results, so nothing could show a replay to be right")
        return captured

    def of_launch(self, recording: Recording, name: str) -> Captured:
        """Raises CaptureError. Nothing says which of a kernel's arrays it writes, so all are restored and compared."""
        if recording.refusal:
            raise CaptureError(recording.refusal)
        if not recording.blocks:
            raise CaptureError("it is given no array")
        placed = {}
        for number, block in enumerate(recording.blocks, 1):
            array = block.array[1] if block.array else None
            placed[block.key] = self._for_changed(block, f"<array {number}>", array)
        return self._finish(recording, name, placed, ())

    def _for_result(self, block: Block, unclaimed: dict[str, Buffer], *, poisons: bool) -> Buffer:
        name, array = block.results[0]
        if name in unclaimed and _can_be(block, unclaimed[name], array):
            return unclaimed.pop(name)
        assert block.after is not None
        shape, dtype = _layout(block, array)
        mask = _bytes_of_results(block, dtype)
        before = block.before
        role = Role.OUT if before is None else Role.INOUT
        if before is not None and poisons:  # an earlier call has left the answer there
            before = np.where(True if mask is None else mask, np.uint8(ALL_ONES.byte), before)
        buffer = Buffer(f"<memory of {name}>", role, shape, dtype_name(dtype), block.span.size_bytes)
        output = Out(shape, dtype, None if mask is None else mask[:: dtype.itemsize].reshape(shape))
        return self._add(buffer, before, (output, shaped_as(output, block.after)))

    def _for_array(self, block: Block, name: str, array: DeviceArray) -> Buffer:
        if block.after is not None:
            return self._for_changed(block, name, array)
        # Nothing shows whether one that the call freed had been changed.
        role = Role.INPUT if block.freed_before_step is None else Role.STATE
        return self._add(_buffer(block, name, role, array), block.before)

    def _for_changed(self, block: Block, name: str, array: DeviceArray | None) -> Buffer:
        assert block.after is not None
        output = Out(*_layout(block, array))
        real = output, shaped_as(output, block.after)
        return self._add(_buffer(block, name, Role.INOUT, array), block.before, real)

    def _for_anonymous(self, block: Block, number: int) -> Buffer:
        """A workspace may have been written with just what it held, so none counts as an input."""
        if block.is_upload:
            return self._add(_buffer(block, f"<host's array {number}>", Role.INPUT), block.before)
        return self._add(_buffer(block, f"<library's memory {number}>", Role.STATE), block.before)

    def _add(self, buffer: Buffer, contents: Bytes | None, real: tuple[Out, Array] | None = None) -> Buffer:
        if buffer.role is Role.INPUT and self._taken.get(buffer.name) == buffer:
            return buffer
        buffer = replace(buffer, name=unused_name(buffer.name, self._taken))
        self._taken[buffer.name] = buffer
        if contents is not None:
            self._contents[buffer.name] = contents
        if real:
            self._real_results[buffer.name] = real
        return buffer

    def _finish(
        self, recording: Recording, name: str, placed: Mapping[str, Buffer], given: Iterable[Buffer]
    ) -> Captured:
        code_of = cache(LoadedKernel.code)
        names = {key: buffer.name for key, buffer in placed.items()}
        steps: list[Step] = []
        for recorded in recording.steps:
            if isinstance(recorded, RecordedLaunch):
                steps.append(KernelLaunch(code_of(recorded.kernel), recorded.call).renamed(names))
            else:
                steps.append(recorded.renamed(names))
        program = replace(Program.of(steps, [*placed.values(), *given]), captured_from=name)
        used = set(names.values())
        contents = {buffer: data for buffer, data in self._contents.items() if buffer in used}
        real_results = {buffer: real for buffer, real in self._real_results.items() if buffer in used}
        return Captured(program, contents, real_results, tuple(doubts_in(recording)))


def _buffer(block: Block, name: str, role: Role, array: DeviceArray | None = None) -> Buffer:
    assert block.before is not None
    shape, dtype = _layout(block, array)
    checksum = None if role is Role.STATE else checksum_of(block.before)
    return Buffer(name, role, shape, dtype_name(dtype), block.span.size_bytes, checksum=checksum)
