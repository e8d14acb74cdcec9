"""What each instruction means. A family's `MEANINGS` maps opcodes to functions that write the operations."""

from collections.abc import Callable

from pytest_gpuperf.sass.families import (
    barriers,
    conversion,
    copies,
    floating,
    half,
    integer,
    logic,
    matrices,
    memory,
    special,
    warp,
)
from pytest_gpuperf.sass.instructions import Instruction
from pytest_gpuperf.sass.machine import Machine

_FAMILIES = (integer, logic, floating, half, conversion, memory, copies, warp, barriers, matrices, special)
MEANINGS: dict[str, Callable[[Machine], None]] = {k: v for family in _FAMILIES for k, v in family.MEANINGS.items()}
# These have a twin for the uniform registers, which computes the same once for the whole warp.
_UNIFORM = (
    "IADD3 IMAD LEA ISETP SHF LOP3 PLOP3 PRMT SEL MOV POPC FLO BREV SGXT BMSK LDC P2R R2P IMNMX VIMNMX VIADD IABS "
    "FADD FMUL FFMA FMNMX FSEL FSET FSETP I2F I2FP F2I F2F F2FP FRND"
)
MEANINGS |= {f"U{opcode}": MEANINGS[opcode] for opcode in _UNIFORM.split()}


def meaning_of(instruction: Instruction) -> Callable[[Machine], None]:
    if instruction.opcode not in MEANINGS:
        raise instruction.refusal(f"the instruction {instruction.opcode} is not understood")
    return MEANINGS[instruction.opcode]
