"""Words in a launch's parameters that lead into the GPU's memory, but may be data that only look like an address.

A float followed by padding is one, if the padding holds the upper half of an old address. So is a pair of ints.
"""

from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cache
from pathlib import Path

from pytest_gpuperf.capture.recording import Block, RecordedLaunch, Recording
from pytest_gpuperf.errors import CompileError
from pytest_gpuperf.model.arguments import POINTER_BYTES
from pytest_gpuperf.model.buffers import Role
from pytest_gpuperf.model.program import Program
from pytest_gpuperf.model.steps import Code, KernelLaunch, Step
from pytest_gpuperf.toolchain.parameter_reads import bytes_read

# Most sizes and counts in a struct are below this.
_LARGEST_USUAL_INT = 1 << 24


def _starts_with_int(word: int) -> bool:
    return word % (1 << 32) < _LARGEST_USUAL_INT


@dataclass(frozen=True)
class Doubt:
    step: int
    argument: int
    at: int  # the position among the argument's bytes
    word: int
    is_to_nameless_memory: bool
    is_like_int_and_padding: bool


def _is_nameless(block: Block) -> bool:
    """Then nothing but a pointer ties it to the call."""
    return block.before is not None and not block.array and not block.results


def _is_like_int_and_padding(word: int, block: Block) -> bool:
    """Padding may hold the upper half of an old address. After an int, that leads just past a 4 GiB boundary."""
    return _starts_with_int(word) and block.span.start >> 32 != word >> 32 and word != block.span.end


def _is_evident(word: int, block: Block) -> bool:
    """Data would hardly hit the very start or end of an array."""
    landmarks = [block.span.start, block.span.end]
    if block.array:
        landmarks.append(block.array[1].address)
    return word in landmarks and not _starts_with_int(word)


def doubts_in(recording: Recording) -> Iterator[Doubt]:
    blocks = {block.key: block for block in recording.blocks}
    for step, launch in enumerate(recording.steps):
        if not isinstance(launch, RecordedLaunch):
            continue
        for position, argument in enumerate(launch.call.arguments):
            for pointer in argument.pointers:
                block = blocks[pointer.address.buffer]
                word = block.span.start + pointer.address.offset_bytes
                if not _is_evident(word, block):
                    is_like_int = _is_like_int_and_padding(word, block)
                    yield Doubt(step, position, pointer.at, word, _is_nameless(block), is_like_int)


def interpretations(program: Program, doubts: Sequence[Doubt], cache_dir: Path) -> Iterator[Program]:
    """Only a replay tells which is right, and mostly the first is."""
    tried = []
    for data in _guesses_of_data(program, doubts, cache_dir):
        if data not in tried:
            tried.append(data)
            yield _as_data(program, data) if data else program


def _guesses_of_data(program: Program, doubts: Sequence[Doubt], cache_dir: Path) -> Iterator[set[Doubt]]:
    """All but the first need the kernels disassembled."""
    yield {doubt for doubt in doubts if doubt.is_like_int_and_padding}
    counts = _counts_of_bytes_read(program, doubts, cache_dir)
    unlikely, unproven = set(), set()
    for doubt, count in zip(doubts, counts, strict=True):
        if _is_unlikely_pointer(doubt, count):
            unlikely.add(doubt)
        elif not count:  # but so it is with a TMA descriptor, or a table that the kernel indexes
            unproven.add(doubt)
    yield unlikely
    yield unlikely | unproven


def _is_unlikely_pointer(doubt: Doubt, count_of_bytes_read: int) -> bool:
    if 0 < count_of_bytes_read < POINTER_BYTES:
        return True
    if doubt.is_like_int_and_padding and count_of_bytes_read:
        return False  # no code reads padding
    return doubt.is_to_nameless_memory and _starts_with_int(doubt.word)


def _counts_of_bytes_read(program: Program, doubts: Iterable[Doubt], cache_dir: Path) -> Iterator[int]:
    @cache
    def read_by(code: Code) -> list[set[int]] | None:
        with suppress(CompileError):  # nvdisasm is missing
            return bytes_read(code, cache_dir)
        return None

    for doubt in doubts:
        launch = program.steps[doubt.step]
        assert isinstance(launch, KernelLaunch)
        read = read_by(launch.code)
        yield len(read[doubt.argument].intersection(range(doubt.at, doubt.at + POINTER_BYTES))) if read else 0


def _as_data(program: Program, doubts: Iterable[Doubt]) -> Program:
    steps = list(program.steps)
    for doubt in doubts:
        launch = steps[doubt.step]
        assert isinstance(launch, KernelLaunch)
        arguments = list(launch.call.arguments)
        arguments[doubt.argument] = arguments[doubt.argument].with_word(doubt.at, doubt.word)
        steps[doubt.step] = replace(launch, call=replace(launch.call, arguments=tuple(arguments)))
    unused = _buffer_names(program.steps) - _buffer_names(steps)
    buffers = [buffer for buffer in program.buffers if buffer.name not in unused or buffer.role is Role.OUT]
    return replace(Program.of(steps, buffers), captured_from=program.captured_from)


def _buffer_names(steps: Iterable[Step]) -> set[str]:
    return {name for step in steps for name in step.buffer_names}
