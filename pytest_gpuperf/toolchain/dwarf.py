"""Reads the types of a cubin's variables from its debug information."""

import io
from dataclasses import replace
from typing import Any

from elftools.dwarf.die import DIE
from elftools.dwarf.dwarf_expr import DWARFExprParser
from elftools.elf.elffile import ELFFile

from pytest_gpuperf.model.arguments import POINTER_BYTES
from pytest_gpuperf.workload.c_types import CType, Field
from pytest_gpuperf.workload.parameters import number_dtypes_of

_VOID = CType("void", 0)
_RECORDS = ("DW_TAG_structure_type", "DW_TAG_class_type", "DW_TAG_union_type")
_ALIASES = ("DW_TAG_typedef", "DW_TAG_volatile_type", "DW_TAG_restrict_type")
# nvcc writes a base class as a member whose name starts with this.
_BASE_PREFIX = "__b_"


def variable_layouts(cubin: bytes) -> dict[str, CType]:
    """By symbol. The cubin must have been compiled with -G."""
    dwarf = ELFFile(io.BytesIO(cubin)).get_dwarf_info(relocate_dwarf_sections=False)
    reader, layouts = _Reader(), {}
    for unit in dwarf.iter_CUs():
        for entry in unit.get_top_DIE().iter_children():
            if entry.tag == "DW_TAG_variable":
                symbol = _text(entry, "DW_AT_MIPS_linkage_name") or _text(entry, "DW_AT_name")
                layouts[symbol] = reader.type_of(entry)
    return layouts


def _value(entry: DIE, attribute: str, default: Any = None) -> Any:
    return entry.attributes[attribute].value if attribute in entry.attributes else default


def _text(entry: DIE, attribute: str) -> str:
    return str(_value(entry, attribute, b"").decode(errors="replace"))


def _offset_bytes(member: DIE) -> int:
    """DWARF 2 gives it as an expression that adds a constant."""
    location = _value(member, "DW_AT_data_member_location")
    if isinstance(location, int):
        return location
    (addition,) = DWARFExprParser(member.cu.structs).parse_expr(location)
    return int(addition.args[0])


def _bits(member: DIE) -> range | None:
    """DWARF 2 counts from the top bit of the word that holds a bit field."""
    width = _value(member, "DW_AT_bit_size")
    if width is None:
        return None
    stop = 8 * _value(member, "DW_AT_byte_size") - _value(member, "DW_AT_bit_offset")
    return range(stop - width, stop)


def _without_aliases(owner: DIE) -> DIE:
    """The entry of its type."""
    entry = owner.get_DIE_from_attribute("DW_AT_type")
    return _without_aliases(entry) if entry.tag in _ALIASES else entry


class _Reader:
    def __init__(self) -> None:
        self._known: dict[int, CType] = {}  # by the entry's offset

    def type_of(self, owner: DIE) -> CType:
        if "DW_AT_type" not in owner.attributes:
            return _VOID
        entry = owner.get_DIE_from_attribute("DW_AT_type")
        if entry.offset not in self._known:
            self._known[entry.offset] = self._read(entry)
        return self._known[entry.offset]

    def _read(self, entry: DIE) -> CType:
        if entry.tag in _ALIASES:
            return self.type_of(entry)
        if entry.tag == "DW_TAG_const_type":
            return replace(self.type_of(entry), is_const=True)
        if entry.tag in ("DW_TAG_pointer_type", "DW_TAG_reference_type"):
            pointee = self.type_of(entry)
            return CType(f"{pointee.innermost.spelled}*", POINTER_BYTES, element=pointee)
        if entry.tag == "DW_TAG_array_type":
            return self._array(entry)
        name, size_bytes = _text(entry, "DW_AT_name"), _value(entry, "DW_AT_byte_size", 0)
        if entry.tag == "DW_TAG_enumeration_type":
            return CType(name, size_bytes, (f"int{8 * size_bytes}", f"uint{8 * size_bytes}"))
        layout = CType(name, size_bytes, number_dtypes_of(name))
        if entry.tag in _RECORDS and not layout.number_dtypes:  # `__half` is a struct too
            fields: list[Field] = []
            # It is known before its fields are, as one of them may point back at it.
            layout = self._known[entry.offset] = replace(layout, fields=fields, is_struct=size_bytes > 0)
            fields += self._fields(entry)
        return layout

    def _array(self, entry: DIE) -> CType:
        layout = self.type_of(entry)
        base, bounds = layout.spelled, ""
        for axis in reversed(list(entry.iter_children())):
            length = _value(axis, "DW_AT_count", 0)
            bounds = f"[{length}]{bounds}"
            layout = CType(base + bounds, length * layout.size_bytes, element=layout, length=length)
        return layout

    def _fields(self, record: DIE) -> list[Field]:
        """Those of bases and of anonymous unions count as its own. A field hides a base's of the same name."""
        fields: dict[str, Field] = {}
        for member in record.iter_children():
            if "DW_AT_data_member_location" not in member.attributes:
                continue
            name, offset_bytes = _text(member, "DW_AT_name"), _offset_bytes(member)
            if name and not name.startswith(_BASE_PREFIX):
                fields[name] = Field(name, offset_bytes, self.type_of(member), _bits(member))
                continue
            for inner in self._fields(_without_aliases(member)):
                fields[inner.name] = replace(inner, offset_bytes=offset_bytes + inner.offset_bytes)
        return list(fields.values())
