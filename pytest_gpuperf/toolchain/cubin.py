"""Reads a cubin, which is an ELF file with NVIDIA's attributes in its `.nv.info` sections."""

import struct
from functools import cached_property, lru_cache

from pytest_gpuperf.model.steps import Dim3
from pytest_gpuperf.model.targets import is_in_family
from pytest_gpuperf.toolchain import elf
from pytest_gpuperf.toolchain.elf import Header, Relocation, Section, Symbol

# Attribute numbers, named as nvdisasm prints them after "EIATTR_".
MAX_THREADS, REQNTID, FRAME_SIZE, MIN_STACK_SIZE = 0x05, 0x10, 0x11, 0x12
PARAM_CBANK, KPARAM_INFO, REGCOUNT, KPARAM_INFO_V2 = 0x0A, 0x17, 0x2F, 0x45
COOP_GROUP_INSTR_OFFSETS, COOP_GROUP_MASK_REGIDS, INDIRECT_BRANCH_TARGETS = 0x28, 0x29, 0x34
CTA_PER_CLUSTER, EXPLICIT_CLUSTER, MAX_CLUSTER_RANK = 0x3D, 0x3E, 0x3F
_ARCH_SPECIFIC_FLAG, _OLD_ARCH_SPECIFIC_FLAG, _ACCELERATOR_TARGET = 0x8, 0x800, 0x09
_SIZED_FORMAT = 4
_STORED_KINDS = (elf.PROGBITS, elf.SYMTAB, elf.STRTAB, elf.REL, elf.RELA)
_CUDA_MACHINE = 190
_UNKNOWN_STACK = 0xFFFFFFFF  # of a recursive kernel
# From sm_90 on, a kernel's shared section includes this much that the system keeps for itself.
RESERVED_SHARED_BYTES = 1024


def _check_extents(header: Header, sections: list[Section], size_bytes: int) -> None:
    """The driver is given no size with the bytes, and would read past their end."""
    # Of NVIDIA's own kinds of section, some take no room in the file.
    extents = [(section.offset, section.size) for section in sections if section.kind in _STORED_KINDS]
    extents.append((header.segments_at, header.segment_count * header.segment_entry_bytes))
    if any(size and start + size > size_bytes for start, size in extents):
        raise ValueError("it is cut off: its parts reach past its end")
    if any(section.flags & elf.COMPRESSED for section in sections):
        raise ValueError("it has compressed sections")


def _read_attributes(data: bytes) -> dict[int, list[bytes]]:
    attributes: dict[int, list[bytes]] = {}
    position = 0
    while position + 4 <= len(data):
        form, attribute, size = struct.unpack_from("<BBH", data, position)
        if form == _SIZED_FORMAT:
            start, end = position + 4, position + 4 + size
        else:
            start, end = position + 2, position + 4
        attributes.setdefault(attribute, []).append(data[start:end])
        position = end
    return attributes


class Cubin:
    """Raises ValueError for bytes that are not a loadable cubin."""

    def __init__(self, data: bytes) -> None:
        self._data = data
        self.relocations: dict[str, list[Relocation]] = {}
        self._attributes: dict[str, dict[int, list[bytes]]] = {}
        self._function_values: dict[int, dict[int, int]] = {}
        try:
            self._read(data)
            for entry in self.entries:
                self._check_kernel(entry)
        except (elf.DamagedError, LookupError, OverflowError, struct.error) as error:
            raise ValueError(f"it is not a whole ELF file ({error})") from None

    def _read(self, data: bytes) -> None:
        header = self._header = elf.read_header(data)
        if header.machine != _CUDA_MACHINE:
            raise ValueError(f"it holds code for {header.machine_name}, not for a GPU")
        if header.kind != elf.EXECUTABLE:
            raise ValueError("it is relocatable code, which needs linking: compile without -rdc and -dc")
        self.sm: int = (header.flags >> 8 if header.abi_version >= 8 else header.flags) & 0xFF
        sections = elf.read_sections(data, header)
        _check_extents(header, sections, len(data))
        self.sections = {section.name: section for section in sections}
        self.symbols = elf.read_symbols(data, sections)
        self._first_symbols = {symbol.name: symbol for symbol in reversed(self.symbols)}
        for section in sections:
            if section.kind in (elf.REL, elf.RELA):
                patches = self.relocations.setdefault(sections[section.info].name, [])
                patches.extend(elf.read_relocations(data, section, self.symbols))
            elif section.name.startswith(".text.") and len(self.section(section.name)) % 8:
                raise ValueError("its code ends within an instruction")

    def _check_kernel(self, entry: str) -> None:
        """So that no later question about it can fail."""
        if entry not in self._first_symbols or self.symbol(entry).section != f".text.{entry}":
            raise ValueError(f"it has no code for {entry}")
        self.registers(entry), self.local_bytes(entry), self.parameter_sizes(entry)
        self.block_attribute(entry, MAX_THREADS), self.block_attribute(entry, REQNTID)

    def section(self, name: str) -> bytes:
        section = self.sections.get(name)
        if section is None or section.kind == elf.NOBITS:
            return b""
        return section.contents(self._data)

    @cached_property
    def entries(self) -> list[str]:
        """The kernels: only they have a bank of parameters."""
        prefix = ".nv.constant0."
        return [name.removeprefix(prefix) for name in self.sections if name.startswith(prefix)]

    def symbol(self, name: str) -> Symbol:
        return self._first_symbols[name]

    def initial_value(self, variable: Symbol) -> bytes | None:
        """None if it holds addresses, which the loader writes in. It may be empty for all zeros."""
        section, span = variable.section or "", range(variable.offset, variable.offset + variable.size)
        if any(relocation.offset in span for relocation in self.relocations.get(section, ())):
            return None
        return self.section(section)[span.start : span.stop]

    def _values(self, section: str, wanted: int) -> list[bytes]:
        if section not in self._attributes:
            self._attributes[section] = _read_attributes(self.section(section))
        return list(self._attributes[section].get(wanted, ()))

    def attribute(self, entry: str, wanted: int) -> list[bytes]:
        return self._values(f".nv.info.{entry}", wanted)

    def _per_function(self, entry: str, wanted: int) -> int:
        if wanted not in self._function_values:
            pairs = [struct.unpack("<II", value) for value in self._values(".nv.info", wanted)]
            self._function_values[wanted] = dict(reversed(pairs))  # a function's first value counts
        return self._function_values[wanted].get(self.symbol(entry).index, 0)

    def registers(self, entry: str) -> int:
        return self._per_function(entry, REGCOUNT)

    def local_bytes(self, entry: str) -> int:
        stack = self._per_function(entry, MIN_STACK_SIZE)
        return max(self._per_function(entry, FRAME_SIZE), 0 if stack == _UNKNOWN_STACK else stack)

    def runs_on(self, sm: int) -> bool:
        return sm == self.sm if self.is_arch_specific else is_in_family(sm, self.sm)

    @cached_property
    def is_arch_specific(self) -> bool:
        """Whether it was built for a target such as sm_100a. CUDA 12 says so in the header, and 13 in a section."""
        flag = _ARCH_SPECIFIC_FLAG if self._header.abi_version >= 8 else _OLD_ARCH_SPECIFIC_FLAG
        return bool(self._header.flags & flag) or any(map(any, self._values(".nv.compat", _ACCELERATOR_TARGET)))

    @property
    def target(self) -> str:
        return f"sm_{self.sm}{'a' if self.is_arch_specific else ''}"

    @property
    def reserved_shared_bytes(self) -> int:
        return RESERVED_SHARED_BYTES if self.sm >= 90 else 0

    def shared_bytes(self, entry: str) -> int:
        section = self.sections.get(f".nv.shared.{entry}")
        size = section.size if section else 0
        return max(0, size - self.reserved_shared_bytes)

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

    def parameters_in_bank(self, entry: str) -> list[range]:
        """Where each lies in constant bank 0."""
        banks = self.attribute(entry, PARAM_CBANK)
        base = struct.unpack("<IHH", banks[0])[1] if banks else 0
        return [range(base + span.start, base + span.stop) for span in self.parameter_spans(entry)]

    def block_attribute(self, entry: str, wanted: int) -> Dim3 | None:
        return next((struct.unpack("<3I", value) for value in self.attribute(entry, wanted)), None)


@lru_cache(maxsize=8)
def read_cubin(data: bytes) -> Cubin:
    """A test looks at each of its cubins several times, and its neighbours often share them."""
    return Cubin(data)
