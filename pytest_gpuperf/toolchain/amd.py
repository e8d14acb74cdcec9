"""Code for AMD's cards, which is only compared. What is kept of it is the instructions' text, so diffs need no tool."""

import io
import re

from elftools.elf.elffile import ELFFile
from elftools.elf.sections import SymbolTableSection

from pytest_gpuperf.model.hashing import short_hash
from pytest_gpuperf.model.steps import Code

_HEAD = b"; amdgcn\n"
_LINE = re.compile(r"^[ \t]+([a-z][^;\n]*)|^(\.LBB\w+:)", re.MULTILINE)
# In a kernel's descriptor: how far its code is, which moves with the length of its name.
_ENTRY_OFFSET = slice(16, 24)
_REGISTER_BYTES = 4


def _hash(binary: bytes, entry: str) -> str:
    elf = ELFFile(io.BytesIO(binary))
    text, data, table = map(elf.get_section_by_name, (".text", ".rodata", ".dynsym"))
    assert text and data and isinstance(table, SymbolTableSection)
    descriptor = next(symbol for symbol in table.iter_symbols() if symbol.name == f"{entry}.kd")
    constants, start = bytearray(data.data()), descriptor["st_value"] - data["sh_addr"]
    del constants[start + _ENTRY_OFFSET.start : start + _ENTRY_OFFSET.stop]
    return short_hash((elf["e_flags"], text.data(), bytes(constants)))


def code_of(kernel: str, entry: str, binary: bytes, assembly: str) -> Code:
    """LLVM counts the registers that it spills, but not how often it loads them again."""
    body, _, metadata = assembly.partition(".amdgpu_metadata")
    figures = {name: int(value) for name, value in re.findall(r"\.(\w+):[ \t]+(\d+)$", metadata, re.MULTILINE)}
    lines = (label or f"  {' '.join(instruction.split())}" for instruction, label in _LINE.findall(body))
    return Code(
        kernel,
        entry,
        _HEAD + "\n".join(lines).encode(),
        _hash(binary, entry),
        figures["vgpr_count"],
        _REGISTER_BYTES * (figures["vgpr_spill_count"] + figures["sgpr_spill_count"]),
        None,
        figures["private_segment_fixed_size"],
        figures["group_segment_fixed_size"],
    )


def instructions(code: Code) -> list[str] | None:
    """Indented, and their labels not. None for NVIDIA's code."""
    if not code.cubin.startswith(_HEAD):
        return None
    return [line for line in code.cubin.decode(errors="replace").splitlines()[1:] if line.strip()]
