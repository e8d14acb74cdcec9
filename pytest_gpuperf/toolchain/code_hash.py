"""A kernel's identity: all that decides what it does, and nothing that depends on names or on its place.

The machine code mentions two things that move without the kernel changing. Variables are reached
through slots of an address table (constant bank 4), which the whole file shares; the hash takes
what a slot points at in place of its number. And a failing `assert` passes its line and its text.
Where an instruction is not recognised it is hashed as it is, so an error can only cost a race.
"""

from collections.abc import Iterable
from dataclasses import dataclass, field

from pytest_gpuperf.model.hashing import short_hash
from pytest_gpuperf.model.steps import CONSTANT_SECTION
from pytest_gpuperf.toolchain import cubin as elf
from pytest_gpuperf.toolchain.cubin import Cubin
from pytest_gpuperf.toolchain.elf import Relocation, Symbol
from pytest_gpuperf.toolchain.encoding import (
    ADDRESS_TABLE,
    CALL_ABSOLUTE,
    DECODED_SM,
    IMMEDIATE,
    SLOT_BYTES,
    block_before,
    instruction_halves,
    moves_immediate,
    opcode_of,
    take_table_offsets,
)
from pytest_gpuperf.toolchain.reach import reach_of

_LAUNCH_ATTRIBUTES = (
    elf.MAX_THREADS,
    elf.REQNTID,
    elf.CTA_PER_CLUSTER,
    elf.EXPLICIT_CLUSTER,
    elf.MAX_CLUSTER_RANK,
)
_ASSERT_LINE_REGISTER = 8  # __assertfail's third argument
_NO_SECTION: object = (b"", [])  # how a section that the cubin lacks is described


@dataclass
class _Describer:
    cubin: Cubin
    across_calls: bool = False  # tracing more would change the hashes that baselines hold for launches
    seen: dict[int, int] = field(default_factory=dict)

    def kernel(self, entry: str, *, with_constants: bool) -> tuple[object, ...]:
        cubin = self.cubin
        return (
            cubin.sm,
            self.symbol(cubin.symbol(entry)),
            self.whole(f".nv.constant2.{entry}"),  # the compiler's own constants
            # __constant__ variables, whose addresses leave no trace
            self.whole(CONSTANT_SECTION) if with_constants else _NO_SECTION,
            cubin.registers(entry),
            cubin.local_bytes(entry),
            cubin.shared_bytes(entry),
            cubin.parameter_sizes(entry),
            [cubin.attribute(entry, attribute) for attribute in _LAUNCH_ATTRIBUTES],
        )

    def symbol(self, symbol: Symbol) -> object:
        if symbol.section is None:
            return symbol.name
        if symbol.index in self.seen:
            return self.seen[symbol.index]
        self.seen[symbol.index] = len(self.seen)
        section = self.cubin.section(symbol.section)
        start, end = (symbol.offset, symbol.offset + symbol.size) if symbol.size else (0, len(section))
        if symbol.section.startswith(".text."):
            return (
                symbol.offset,
                self._code(symbol.section),
                self._references(symbol.section, 0, len(section)),
            )
        return symbol.size, section[start:end], self._references(symbol.section, start, end)

    def _references(self, section: str, start: int, end: int) -> list[object]:
        inside = [r for r in self.cubin.relocations.get(section, ()) if start <= r.offset < end]
        inside.sort(key=lambda relocation: relocation.offset)
        return [(r.offset - start, r.kind, r.addend, self.symbol(r.symbol)) for r in inside]

    def whole(self, section: str) -> object:
        data = self.cubin.section(section)
        return data, self._references(section, 0, len(data))

    def _code(self, section: str) -> object:
        code = self.cubin.section(section)
        if self.cubin.sm not in DECODED_SM:
            return code, self.whole(ADDRESS_TABLE)
        words, high_words = instruction_halves(code)
        table = {r.offset: r for r in self.cubin.relocations.get(ADDRESS_TABLE, ())}
        offsets = take_table_offsets(words, across_calls=self.across_calls)
        slots = {at: None if o is None else table.get(o - o % SLOT_BYTES) for at, o in offsets.items()}
        _forget_asserts(words, slots)
        targets = [
            (at, (offsets[at] or 0) % SLOT_BYTES, slot.addend, self.symbol(slot.symbol))
            if slot
            else (at, offsets[at], self.whole(ADDRESS_TABLE))
            for at, slot in slots.items()
        ]
        return words, high_words, targets


def _forget_asserts(words: list[int], slots: dict[int, Relocation | None]) -> None:
    for position, word in enumerate(words):
        if opcode_of(word) != CALL_ABSOLUTE:
            continue
        block = block_before(words, position)
        names = {at: slot.symbol.name for at in block if (slot := slots.get(at))}
        if "__assertfail" not in names.values():
            continue
        for at, name in names.items():
            if name.startswith(("$str", "__unnamed_")):
                del slots[at]
        for at in [at for at in block if moves_immediate(words[at], _ASSERT_LINE_REGISTER)][:1]:
            words[at] &= ~IMMEDIATE


def code_hashes(cubin: Cubin, entries: Iterable[str]) -> dict[str, str]:
    """For kernels that are launched together, which also differ by the variables that they share."""
    hashes = {}
    first_use: dict[int, tuple[int, int]] = {}
    for position, entry in enumerate(dict.fromkeys(entries)):
        describer = _Describer(cubin)
        description = describer.kernel(entry, with_constants=True)
        shared = [(number, first_use[symbol]) for symbol, number in describer.seen.items() if symbol in first_use]
        first_use = {symbol: (position, number) for symbol, number in describer.seen.items()} | first_use
        hashes[entry] = short_hash((*description, *shared))
    return hashes


def lone_hash(cubin: Cubin, entry: str) -> str:
    """For a kernel among strangers, whose `__constant__` variables count only if it may read one."""
    reads_constants = reach_of(cubin, entry).reads_constants
    describer = _Describer(cubin, across_calls=True)
    return short_hash(describer.kernel(entry, with_constants=reads_constants))
