"""Spilling of registers to shared memory, which ptxas does for a kernel that asks for it with a pragma."""

import re
from collections.abc import Sequence

from pytest_gpuperf.model.steps import Call
from pytest_gpuperf.toolchain.nvcc import Nvcc
from pytest_gpuperf.toolchain.units import PtxUnit

SPILLING_PTX_VERSION = (8, 7)  # ptxas refuses the pragma in older PTX, such as the 8.0 of lifted code
_PRAGMA = "enable_smem_spilling"
_FIRST_TOOLKIT, _FIRST_SM = 13, 75
# With these, ptxas compiles each function by itself. `-g` does so only as an option of ptxas.
_PER_FUNCTION_OPTION = re.compile(r"(^|[\s,])(-G\b|--device-debug|-Ofc|--Ofast-compile)|ptxas\S* (\S*,)?-g\b")
# Dynamic shared memory, and registers that change hands between warps.
_RULED_OUT = re.compile(r"\.extern\s+\.shared\b|\bsetmaxnreg\.")


def spills_to_shared(kernel: str) -> bool:
    return _PRAGMA in kernel


def with_shared_spills(kernel: str) -> str:
    head, brace, body = kernel.partition("{")
    return f'{head}{brace}\n.pragma "{_PRAGMA}";{body}'


def can_spill_to_shared(nvcc: Nvcc, unit: PtxUnit, kernel: str, calls: Sequence[Call]) -> bool:
    """False also if its author has asked for that already."""
    ptx, entry = unit.ptx, unit.kernels[kernel].entry
    toolkit = int(nvcc.version.partition(".")[0])
    if toolkit < _FIRST_TOOLKIT or ptx.target_sm < _FIRST_SM:
        return False
    if _PER_FUNCTION_OPTION.search(" ".join(unit.flags.others)):
        return False
    # A cooperative launch needs all its blocks resident, and the spills may leave room for fewer.
    if any(call.shared_mem or call.attributes.cooperative for call in calls):
        return False
    if _RULED_OUT.search(ptx.code_reached(entry)) or ptx.needs_call_stack(entry):
        return False
    return not spills_to_shared(ptx.text(entry))
