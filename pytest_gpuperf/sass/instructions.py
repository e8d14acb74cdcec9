"""Reads nvdisasm's listing of a kernel into instructions and operands."""

import re
from dataclasses import dataclass, replace
from enum import Enum, auto
from functools import lru_cache

from pytest_gpuperf.errors import LiftError

INSTRUCTION_BYTES = 16
_SECTION = re.compile(r"^\s*\.section\s+", re.MULTILINE)
_LINE = re.compile(r"^\s*/\*([0-9a-f]{4,})\*/\s+([@A-Z].*?)\s*;|^(\S+):$", re.MULTILINE)
_PARTS = re.compile(r"(?:@(\S+) )?(\S+) ?(.*)")
_ANNOTATION = re.compile(r'\.reuse|\(\*".*?"\*\)')
_DECORATED = re.compile(r"([-~!]?)(\|?)(U?R\d+|U?RZ|U?P[0-6T]|c\[\w+\] ?\[[^]]+\])\2(?:\.(\w+))?")
_ADDRESS = re.compile(r"(?:desc\[UR\d+\]|c\[(\w+)\] ?)?\[([^]]+)\]")
_TERM = re.compile(r"(U?R\d+|U?RZ)(?:\.(64|U32|X4|X8|X16))?|(-?0x[0-9a-f]+)")
_FLOAT = re.compile(r"[-+]?(INF|[QS]NAN|[\d.]+(e[-+]\d+)?)")


class Kind(Enum):
    REGISTER = auto()
    PREDICATE = auto()
    INTEGER = auto()
    FLOAT = auto()  # its `number` is the encoded word: a float, the high half of a double, or two halves
    CONSTANT = auto()  # its `number` is the offset
    ADDRESS = auto()  # likewise
    LABEL = auto()  # its `number` is the address
    NAME = auto()  # a special register, a barrier, or anything that was not recognised


@dataclass(frozen=True, slots=True)
class Operand:
    kind: Kind
    name: str = ""
    number: int = 0
    sign: str = ""  # "-", "~" or "!"
    absolute: bool = False
    suffix: str = ""  # which half or byte is meant
    bank: int = 0
    terms: tuple[tuple[str, str], ...] = ()  # the registers in an address, each with its width or scale

    @property
    def is_zero(self) -> bool:
        return self.name in ("RZ", "URZ")


@dataclass(frozen=True, slots=True)
class Instruction:
    address: int
    text: str
    guard: Operand | None
    opcode: str
    modifiers: tuple[str, ...]
    operands: tuple[Operand, ...]

    def refusal(self, reason: str) -> LiftError:
        return LiftError(f"`{self.text}` at 0x{self.address:04x}: {reason}")


def _address(text: str) -> Operand | None:
    match = _ADDRESS.fullmatch(text)
    terms = [_TERM.fullmatch(term) for term in match[2].split("+")] if match else []
    if not match or not all(terms):
        return None
    return Operand(
        Kind.CONSTANT if match[1] else Kind.ADDRESS,
        number=sum(int(term[3], 16) for term in terms if term and term[3]),
        bank=int(match[1] or "0", 16),
        terms=tuple((term[1], term[2] or "") for term in terms if term and term[1]),
    )


@lru_cache(maxsize=8192)
def _operand(text: str) -> Operand:
    if match := _DECORATED.fullmatch(re.sub(r"(\.\w+)\|$", r"|\1", text)):  # |R2.H1| is |R2|.H1
        sign, bars, core, suffix = match.groups()
        kind = Kind.PREDICATE if "P" in core else Kind.REGISTER
        plain = _address(core) if core.startswith("c") else Operand(kind, core)
        if plain:
            return replace(plain, sign=sign, absolute=bool(bars), suffix=suffix or "")
    if re.fullmatch(r"-?0x[0-9a-f]+", text):
        return Operand(Kind.INTEGER, number=int(text, 16))
    if _FLOAT.fullmatch(text):
        return Operand(Kind.FLOAT)
    if text.startswith("`("):
        return Operand(Kind.LABEL, text[2:-1])
    return _address(text) or Operand(Kind.NAME, text)


def _instruction(address: int, text: str, code: bytes, labels: dict[str, int]) -> Instruction:
    text = " ".join(_ANNOTATION.sub("", text).split())
    match = _PARTS.fullmatch(text)
    assert match
    opcode, *modifiers = match[2].split(".")
    operands: list[Operand] = []
    for operand in map(_operand, match[3].replace("] [", "][").replace(",", " ").split()):
        if operand.kind is Kind.LABEL:
            operands.append(replace(operand, number=labels.get(operand.name, -1)))
        elif operand.kind is not Kind.FLOAT:
            operands.append(operand)
        elif not operands or operands[-1].kind is not Kind.FLOAT:
            # From the encoding, since the text leaves out a NaN's payload.
            operands.append(replace(operand, number=int.from_bytes(code[address + 4 : address + 8], "little")))
    guard = _operand(match[1]) if match[1] else None
    return Instruction(address, text, guard, opcode, tuple(modifiers), tuple(operands))


def section_of(listing: str, entry: str) -> str:
    """The kernel and the functions that it calls."""
    return next((part for part in _SECTION.split(listing) if part.startswith(f".text.{entry},")), "")


def read_instructions(section: str, code: bytes) -> list[Instruction]:
    lines, labels = list[str](), {}
    for address, text, label in _LINE.findall(section):
        if label:
            labels[label] = len(lines) * INSTRUCTION_BYTES
        elif int(address, 16) == len(lines) * INSTRUCTION_BYTES:
            lines.append(text)
    if not lines or len(lines) * INSTRUCTION_BYTES != len(code):
        raise LiftError(f"nvdisasm shows no instruction at 0x{len(lines) * INSTRUCTION_BYTES:04x}")
    return [_instruction(index * INSTRUCTION_BYTES, text, code, labels) for index, text in enumerate(lines)]
