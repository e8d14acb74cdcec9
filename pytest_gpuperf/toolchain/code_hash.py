"""A kernel's identity: all that decides what it does, and nothing that depends on names or on its place.

The machine code mentions two things that move without the kernel changing. Variables are reached
through slots of an address table (constant bank 4), which the whole file shares; the hash takes
what a slot points at in place of its number. And a failing `assert` passes its line and its text.
Where an instruction is not recognised it is hashed as it is, so an error can only cost a race.
"""

import struct
from collections.abc import Iterable
from dataclasses import dataclass, field

from pytest_gpuperf.model.hashing import short_hash
from pytest_gpuperf.toolchain import cubin as elf
from pytest_gpuperf.toolchain.cubin import Cubin
from pytest_gpuperf.toolchain.elf import Relocation, Symbol

_LAUNCH_ATTRIBUTES = (
    elf.MAX_THREADS,
    elf.REQNTID,
    elf.CTA_PER_CLUSTER,
    elf.EXPLICIT_CLUSTER,
    elf.MAX_CLUSTER_RANK,
)
_TABLE, _TABLE_BANK, _SLOT_BYTES = ".nv.constant4", 4, 8
# The encodings below are sm_90's. Tests hold them to architectures from sm_75 to sm_120; outside this
# range, every slot counts.
_DECODED_SM = range(75, 122)

# Instructions take 128 bits. The low 64 hold: opcode 0-11, destination 16-23, first source 24-31,
# and either an immediate 32-63 or a constant's offset 38-53 and bank 54-58.
_LDC, _LDCU, _CALL_ABSOLUTE = 0xB82, 0x7AC, 0x343
_MOV, _IMAD, _HFMA2, _HFMA2_MMA = 0x802, 0x424, 0x431, 0x435
_CONTROL = {0x941, 0x944, 0x945, 0x947, 0x949, 0x94D, 0x950, _CALL_ABSOLUTE}
_RZ = 0xFF
_ASSERT_LINE_REGISTER = 8  # __assertfail's third argument
_IMMEDIATE = 0xFFFFFFFF << 32


def _opcode(word: int) -> int:
    return word & 0xFFF


def _moves_immediate(word: int, register: int) -> bool:
    from_zero = _opcode(word) in (_IMAD, _HFMA2, _HFMA2_MMA) and word >> 24 & 0xFF == _RZ
    return (_opcode(word) == _MOV or from_zero) and word >> 16 & 0xFF == register


def _reads_table(word: int) -> bool:
    opcode = _opcode(word)
    takes_constant = opcode in (_LDC, _LDCU) or opcode >> 8 in (0x6, 0xA)
    return takes_constant and word >> 54 & 0x1F == _TABLE_BANK


def _block_before(words: list[int], end: int) -> list[int]:
    """The positions in the straight run of code that ends at `end`, last first."""
    start = end
    while start and _opcode(words[start - 1]) not in _CONTROL:
        start -= 1
    return list(range(end - 1, start - 1, -1))


def _take_table_offsets(words: list[int]) -> dict[int, int | None]:
    """Blank each offset into the address table, and return them by position; None for one not traced."""
    offsets: dict[int, int | None] = {}
    sources = set()
    for position, word in enumerate(words):
        if not _reads_table(word):
            continue
        shift, register = 37 if _opcode(word) == _LDCU else 38, word >> 24 & 0xFF
        mask = (1 << 54) - (1 << shift)
        offset, index = (word & mask) >> shift, 0
        if _opcode(word) in (_LDC, _LDCU) and register != _RZ:
            # A call loads its target through a register that was set just before.
            setters = (at for at in _block_before(words, position) if _moves_immediate(words[at], register))
            source = next(setters, None) if _opcode(word) == _LDC else None
            if source is None:
                offsets[position] = None
                continue
            sources.add(source)
            index = words[source] >> 32
        offsets[position] = offset + index
        words[position] &= ~mask
    for source in sources:
        words[source] &= ~_IMMEDIATE
    return offsets


@dataclass
class _Describer:
    cubin: Cubin
    seen: dict[int, int] = field(default_factory=dict)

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
        if self.cubin.sm not in _DECODED_SM:
            return code, self.whole(_TABLE)
        halves = struct.unpack(f"<{len(code) // 8}Q", code)
        words = list(halves[::2])
        table = {r.offset: r for r in self.cubin.relocations.get(_TABLE, ())}
        offsets = _take_table_offsets(words)
        slots = {at: None if o is None else table.get(o - o % _SLOT_BYTES) for at, o in offsets.items()}
        _forget_asserts(words, slots)
        targets = [
            (at, (offsets[at] or 0) % _SLOT_BYTES, slot.addend, self.symbol(slot.symbol))
            if slot
            else (at, offsets[at], self.whole(_TABLE))
            for at, slot in slots.items()
        ]
        return words, halves[1::2], targets


def _forget_asserts(words: list[int], slots: dict[int, Relocation | None]) -> None:
    for position, word in enumerate(words):
        if _opcode(word) != _CALL_ABSOLUTE:
            continue
        block = _block_before(words, position)
        names = {at: slot.symbol.name for at in block if (slot := slots.get(at))}
        if "__assertfail" not in names.values():
            continue
        for at, name in names.items():
            if name.startswith(("$str", "__unnamed_")):
                del slots[at]
        for at in [at for at in block if _moves_immediate(words[at], _ASSERT_LINE_REGISTER)][:1]:
            words[at] &= ~_IMMEDIATE


def code_hashes(cubin: Cubin, entries: Iterable[str]) -> dict[str, str]:
    """For kernels that are launched together, which also differ by the variables that they share."""
    hashes = {}
    first_use: dict[int, tuple[int, int]] = {}
    for position, entry in enumerate(dict.fromkeys(entries)):
        describer = _Describer(cubin)
        description = (
            cubin.sm,
            describer.symbol(cubin.symbol(entry)),
            describer.whole(f".nv.constant2.{entry}"),  # the compiler's own constants
            describer.whole(".nv.constant3"),  # __constant__ variables, whose addresses leave no trace
            cubin.registers(entry),
            cubin.local_bytes(entry),
            cubin.shared_bytes(entry),
            cubin.parameter_sizes(entry),
            [cubin.attribute(entry, attribute) for attribute in _LAUNCH_ATTRIBUTES],
        )
        shared = [(number, first_use[symbol]) for symbol, number in describer.seen.items() if symbol in first_use]
        first_use = {symbol: (position, number) for symbol, number in describer.seen.items()} | first_use
        hashes[entry] = short_hash((*description, *shared))
    return hashes
