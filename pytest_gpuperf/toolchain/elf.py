"""The tables of a 64-bit ELF file: sections, symbols and relocations.

pyelftools takes over a second for those of a library's module, which has thousands of sections.
"""

import struct
from collections.abc import Iterator
from dataclasses import dataclass
from typing import NamedTuple

from elftools.elf.enums import ENUM_E_MACHINE

EXECUTABLE = 2  # a kind of file
PROGBITS, SYMTAB, STRTAB, RELA, NOBITS, REL = 1, 2, 3, 4, 8, 9  # kinds of section
COMPRESSED = 0x800  # a section's flag

_MAGIC = b"\x7fELF\x02\x01"  # with 64 bits, little-endian
_HEADER = struct.Struct("<8xB7xHH12xQQI2xHH2xHH")
_SECTION = struct.Struct("<IIQ8xQQII16x")
_SYMBOL = struct.Struct("<I2xHQQ")
_RELOCATIONS = {REL: struct.Struct("<QII"), RELA: struct.Struct("<QIIq")}
_UNDEFINED, _ABSOLUTE, _COMMON, _EXTENDED = 0, 0xFFF1, 0xFFF2, 0xFFFF  # in place of a section's index


class Header(NamedTuple):
    abi_version: int
    kind: int
    machine: int
    segments_at: int
    sections_at: int
    flags: int
    segment_entry_bytes: int
    segment_count: int
    section_count: int
    names_section: int

    @property
    def machine_name(self) -> str:
        names = (name for name, number in ENUM_E_MACHINE.items() if number == self.machine)
        return next(names, str(self.machine))


class Section(NamedTuple):
    name: str
    kind: int
    flags: int
    offset: int
    size: int
    link: int
    info: int

    def contents(self, data: bytes) -> bytes:
        return data[self.offset : self.offset + self.size]


@dataclass(frozen=True)
class Symbol:
    index: int
    name: str
    section: str | None  # None if the driver supplies it
    offset: int
    size: int


@dataclass(frozen=True)
class Relocation:
    offset: int
    kind: int
    symbol: Symbol
    addend: int


class DamagedError(Exception):
    """Damage may also show as a LookupError, an OverflowError or a struct.error."""


def read_header(data: bytes) -> Header:
    if not data.startswith(_MAGIC):
        raise DamagedError("it does not start as one of 64 bits does")
    return Header(*_HEADER.unpack_from(data))


def _name_at(data: bytes, start: int) -> str:
    end = data.find(0, start)
    if end < 0:
        raise DamagedError("a name lies past its end")
    return data[start:end].decode(errors="replace")


def read_sections(data: bytes, header: Header) -> list[Section]:
    # Numbers that are too large for the header are kept in the first section's entry.
    first = Section(*_SECTION.unpack_from(data, header.sections_at))
    count = header.section_count or first.size
    names_section = first.link if header.names_section == _EXTENDED else header.names_section
    end = header.sections_at + count * _SECTION.size
    if end > len(data):
        raise DamagedError("its table of sections reaches past its end")
    rows = list(_SECTION.iter_unpack(data[header.sections_at : end]))
    names_at = Section(*rows[names_section]).offset
    return [Section(_name_at(data, names_at + name), *rest) for name, *rest in rows]


def read_symbols(data: bytes, sections: list[Section]) -> list[Symbol]:
    table = next((section for section in sections if section.kind == SYMTAB), None)
    if table is None:
        return []
    names_at = sections[table.link].offset
    symbols = []
    for index, (name, home, offset, size) in enumerate(_SYMBOL.iter_unpack(table.contents(data))):
        section = None if home in (_UNDEFINED, _ABSOLUTE, _COMMON) else sections[home].name
        symbols.append(Symbol(index, _name_at(data, names_at + name), section, offset, size))
    return symbols


def read_relocations(data: bytes, section: Section, symbols: list[Symbol]) -> Iterator[Relocation]:
    for offset, kind, symbol, *addend in _RELOCATIONS[section.kind].iter_unpack(section.contents(data)):
        yield Relocation(offset, kind, symbols[symbol], addend[0] if addend else 0)
