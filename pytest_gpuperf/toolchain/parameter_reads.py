"""Which bytes of its parameters a kernel's instructions name."""

import re
from pathlib import Path

from pytest_gpuperf.model.steps import Code
from pytest_gpuperf.toolchain.cubin import read_cubin
from pytest_gpuperf.toolchain.sass import instructions_of

_FIXED_PLACE = re.compile(r"c\[0x0\]\[(0x[0-9a-f]+)\]")
_LOADED_BYTES = {"U8": 1, "S8": 1, "U16": 2, "S16": 2, "64": 8, "128": 16}
_LOADS = ("LDC", "ULDC", "LDCU")
_ON_DOUBLES = ("DADD", "DMUL", "DFMA", "DSETP")


def _operand_bytes(instruction: str, operand: str) -> int:
    mnemonic = next(word for word in instruction.split() if not word.startswith("@"))
    opcode, *modifiers = mnemonic.split(".")
    if opcode in _LOADS:
        return next((_LOADED_BYTES[modifier] for modifier in modifiers if modifier in _LOADED_BYTES), 4)
    is_wide_addend = "WIDE" in modifiers and instruction.endswith(operand)
    return 8 if is_wide_addend or opcode in _ON_DOUBLES else 4


def bytes_read(code: Code, cache_dir: Path) -> list[set[int]]:
    """Positions within each parameter. Reads at a computed index are left out. Raises CompileError."""
    in_bank: set[int] = set()
    for instruction in instructions_of(code.cubin, code.entry, cache_dir):
        if operand := _FIXED_PLACE.search(instruction):
            start = int(operand[1], 16)
            in_bank.update(range(start, start + _operand_bytes(instruction, operand[0])))
    read = []
    for span in read_cubin(code.cubin).parameters_in_bank(code.entry):
        read.append({place - span.start for place in in_bank.intersection(span)})
    return read
