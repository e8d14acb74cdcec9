"""What of its module a kernel may use. Where the machine code does not tell, the answer is everything."""

from dataclasses import dataclass

from pytest_gpuperf.toolchain.cubin import Cubin
from pytest_gpuperf.toolchain.elf import Symbol
from pytest_gpuperf.toolchain.encoding import (
    ADDRESS_TABLE,
    DECODED_SM,
    SLOT_BYTES,
    constant_bank,
    constant_offset,
    instruction_halves,
    take_table_offsets,
)

_LAUNCH_BANK, _USER_BANK = 0, 3
# Code that takes the address of a `__constant__` variable does not name its bank. It reads where that lies from
# this offset of the launch's bank, given here by the architecture's major version.
_USER_BANK_ADDRESS_AT = {7: 0x50, 8: 0x50, 9: 0xD0, 10: 0x120, 11: 0x120, 12: 0x120}


@dataclass(frozen=True)
class Reach:
    symbols: frozenset[Symbol]  # functions, and variables in global memory
    reads_constants: bool  # whether it may read any `__constant__` variable


def reach_of(cubin: Cubin, entry: str) -> Reach:
    found: set[Symbol] = set()
    own_constants = cubin.relocations.get(f".nv.constant2.{entry}", [])
    pending = [cubin.symbol(entry), *(relocation.symbol for relocation in own_constants)]
    while pending:
        symbol = pending.pop()
        if symbol not in found:
            found.add(symbol)
            pending += _named_by(cubin, symbol)
    code_sections = {symbol.section for symbol in found if symbol.section and symbol.section.startswith(".text.")}
    reads_constants = any(_reads_constants(cubin, section) for section in code_sections)
    return Reach(frozenset(found), reads_constants)


def _named_by(cubin: Cubin, symbol: Symbol) -> list[Symbol]:
    section = symbol.section or ""
    relocations = cubin.relocations.get(section, [])
    if section.startswith(".text."):
        return [relocation.symbol for relocation in relocations] + _read_from_table(cubin, section)
    if symbol.size:
        span = range(symbol.offset, symbol.offset + symbol.size)
        relocations = [relocation for relocation in relocations if relocation.offset in span]
    return [relocation.symbol for relocation in relocations]


def _read_from_table(cubin: Cubin, section: str) -> list[Symbol]:
    table = {slot.offset: slot.symbol for slot in cubin.relocations.get(ADDRESS_TABLE, ())}
    if cubin.sm not in DECODED_SM:
        return list(table.values())
    words, _ = instruction_halves(cubin.section(section))
    symbols = []
    for offset in take_table_offsets(words, across_calls=True).values():
        symbol = None if offset is None else table.get(offset - offset % SLOT_BYTES)
        if symbol is None:
            return list(table.values())
        symbols.append(symbol)
    return symbols


def _reads_constants(cubin: Cubin, section: str) -> bool:
    if cubin.sm not in DECODED_SM:
        return True
    address_at = _USER_BANK_ADDRESS_AT[cubin.sm // 10]
    words, _ = instruction_halves(cubin.section(section))
    for word in words:
        bank = constant_bank(word)
        if bank == _USER_BANK or (bank == _LAUNCH_BANK and constant_offset(word) == address_at):
            return True
    return False
