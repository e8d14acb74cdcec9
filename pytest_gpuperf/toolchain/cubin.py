"""Reads a cubin, which is an ELF file with NVIDIA's attributes in its `.nv.info` sections."""

import io
import struct
from collections.abc import Iterator
from dataclasses import dataclass
from functools import lru_cache

from elftools.common.exceptions import ELFError
from elftools.elf.elffile import ELFFile
from elftools.elf.relocation import RelocationSection
from elftools.elf.sections import Section, SymbolTableSection

# Attribute numbers, named as nvdisasm prints them after "EIATTR_".
MAX_THREADS, REQNTID, FRAME_SIZE, MIN_STACK_SIZE = 0x05, 0x10, 0x11, 0x12
PARAM_CBANK, KPARAM_INFO, REGCOUNT, KPARAM_INFO_V2 = 0x0A, 0x17, 0x2F, 0x45
COOP_GROUP_INSTR_OFFSETS, COOP_GROUP_MASK_REGIDS, INDIRECT_BRANCH_TARGETS = 0x28, 0x29, 0x34
CTA_PER_CLUSTER, EXPLICIT_CLUSTER, MAX_CLUSTER_RANK = 0x3D, 0x3E, 0x3F
_SIZED_FORMAT = 4
_STORED_KINDS = ("SHT_PROGBITS", "SHT_SYMTAB", "SHT_STRTAB", "SHT_REL", "SHT_RELA")
_UNKNOWN_STACK = 0xFFFFFFFF  # of a recursive kernel
# From sm_90 on, a kernel's shared section includes this much that the system keeps for itself.
RESERVED_SHARED_BYTES = 1024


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


def _check_extents(elf: ELFFile, sections: list[Section], size_bytes: int) -> None:
    """The driver is given no size with the bytes, and would read past their end."""
    # Of NVIDIA's own kinds of section, some take no room in the file.
    extents = [(s["sh_offset"], s["sh_size"]) for s in sections if s["sh_type"] in _STORED_KINDS]
    extents.append((elf["e_phoff"], elf["e_phnum"] * elf["e_phentsize"]))
    if any(size and start + size > size_bytes for start, size in extents):
        raise ValueError("it is cut off: its parts reach past its end")
    if any(section.compressed for section in sections):
        raise ValueError("it has compressed sections")


class Cubin:
    """Raises ValueError for bytes that are not a loadable cubin."""

    def __init__(self, data: bytes) -> None:
        self._contents: dict[str, bytes] = {}
        self._sizes: dict[str, int] = {}
        self.relocations: dict[str, list[Relocation]] = {}
        try:
            self._read(ELFFile(io.BytesIO(data)), len(data))
            for entry in self.entries:
                self._check_kernel(entry)
        except (ELFError, AssertionError, LookupError, OverflowError, OSError, TypeError, struct.error) as error:
            raise ValueError(f"it is not a whole ELF file ({error})") from None

    def _read(self, elf: ELFFile, size_bytes: int) -> None:
        if elf["e_machine"] != "EM_CUDA":
            raise ValueError(f"it holds code for {elf['e_machine']}, not for a GPU")
        if elf["e_type"] != "ET_EXEC":
            raise ValueError("it is relocatable code, which needs linking: compile without -rdc and -dc")
        flags = elf["e_flags"]
        self.sm: int = (flags >> 8 if elf["e_ident"]["EI_ABIVERSION"] >= 8 else flags) & 0xFF
        sections = list(elf.iter_sections())
        _check_extents(elf, sections, size_bytes)
        table = next((section for section in sections if isinstance(section, SymbolTableSection)), None)
        self.symbols: list[Symbol] = []
        for index, entry in enumerate(table.iter_symbols() if table else ()):
            home = sections[entry["st_shndx"]].name if isinstance(entry["st_shndx"], int) else None
            self.symbols.append(Symbol(index, entry.name, home, entry["st_value"], entry["st_size"]))
        for section in sections:
            self._sizes[section.name] = section["sh_size"]
            if isinstance(section, RelocationSection):
                self.relocations.setdefault(sections[section["sh_info"]].name, []).extend(
                    Relocation(
                        r["r_offset"],
                        r["r_info_type"],
                        self.symbols[r["r_info_sym"]],
                        r.entry.get("r_addend", 0),
                    )
                    for r in section.iter_relocations()
                )
            elif section["sh_type"] != "SHT_NOBITS":
                self._contents[section.name] = section.data()
        if any(name.startswith(".text.") and len(code) % 8 for name, code in self._contents.items()):
            raise ValueError("its code ends within an instruction")

    def _check_kernel(self, entry: str) -> None:
        """So that no later question about it can fail."""
        if not any(symbol.name == entry and symbol.section == f".text.{entry}" for symbol in self.symbols):
            raise ValueError(f"it has no code for {entry}")
        self.registers(entry), self.local_bytes(entry), self.parameter_sizes(entry)
        self.block_attribute(entry, MAX_THREADS), self.block_attribute(entry, REQNTID)

    def section(self, name: str) -> bytes:
        return self._contents.get(name, b"")

    @property
    def entries(self) -> list[str]:
        """The kernels: only they have a bank of parameters."""
        prefix = ".nv.constant0."
        return [name.removeprefix(prefix) for name in self._sizes if name.startswith(prefix)]

    def symbol(self, name: str) -> Symbol:
        return next(symbol for symbol in self.symbols if symbol.name == name)

    def initial_value(self, variable: Symbol) -> bytes | None:
        """None if it holds addresses, which the loader writes in. It may be empty for all zeros."""
        section, span = variable.section or "", range(variable.offset, variable.offset + variable.size)
        if any(relocation.offset in span for relocation in self.relocations.get(section, ())):
            return None
        return self.section(section)[span.start : span.stop]

    def _attributes(self, section: str) -> Iterator[tuple[int, bytes]]:
        data, position = self.section(section), 0
        while position + 4 <= len(data):
            form, attribute, size = struct.unpack_from("<BBH", data, position)
            end = position + 4 + (size if form == _SIZED_FORMAT else 0)
            yield attribute, data[position + (4 if form == _SIZED_FORMAT else 2) : end]
            position = end

    def attribute(self, entry: str, wanted: int) -> list[bytes]:
        return [value for attribute, value in self._attributes(f".nv.info.{entry}") if attribute == wanted]

    def _per_function(self, entry: str, wanted: int) -> int:
        index = self.symbol(entry).index
        pairs = (struct.unpack("<II", v) for attribute, v in self._attributes(".nv.info") if attribute == wanted)
        return next((int(value) for owner, value in pairs if owner == index), 0)

    def registers(self, entry: str) -> int:
        return self._per_function(entry, REGCOUNT)

    def local_bytes(self, entry: str) -> int:
        stack = self._per_function(entry, MIN_STACK_SIZE)
        return max(self._per_function(entry, FRAME_SIZE), 0 if stack == _UNKNOWN_STACK else stack)

    def runs_on(self, sm: int) -> bool:
        return self.sm // 10 == sm // 10 and self.sm <= sm

    def shared_bytes(self, entry: str) -> int:
        size = self._sizes.get(f".nv.shared.{entry}", 0)
        return max(0, size - RESERVED_SHARED_BYTES) if self.sm >= 90 else size

    def parameter_sizes(self, entry: str) -> list[int]:
        return [len(span) for span in self.parameter_spans(entry)]

    def parameter_spans(self, entry: str) -> list[range]:
        """Each one's bytes, counted from the start of the first."""
        spans = {}
        for attribute in (KPARAM_INFO, KPARAM_INFO_V2):
            for value in self.attribute(entry, attribute):
                _, ordinal, offset, packed = struct.unpack("<IHHI", value)
                spans[ordinal] = range(offset, offset + (packed >> 18 if attribute == KPARAM_INFO else packed & 0xFFFF))
        return [spans[ordinal] for ordinal in sorted(spans)]

    def block_attribute(self, entry: str, wanted: int) -> tuple[int, ...] | None:
        return next((struct.unpack("<3I", value) for value in self.attribute(entry, wanted)), None)


@lru_cache(maxsize=8)
def read_cubin(data: bytes) -> Cubin:
    """A test looks at each of its cubins several times, and its neighbours often share them."""
    return Cubin(data)
