"""Tells from a kernel's instructions alone that lifting cannot help it, which saves the seconds of a lift."""

import math
from pathlib import Path

from pytest_gpuperf.errors import LiftError
from pytest_gpuperf.model.steps import Code
from pytest_gpuperf.sass import require_lifter
from pytest_gpuperf.sass.image import read_image
from pytest_gpuperf.sass.instructions import INSTRUCTION_BYTES, Instruction
from pytest_gpuperf.sass.plans import Original, Stay
from pytest_gpuperf.toolchain.cubin import read_cubin

_TOGETHER = {
    *("BAR", "SYNCS", "SHFL", "VOTE", "ELECT", "MATCH", "REDUX", "HMMA", "IMMA", "DMMA", "WARPGROUP"),
    *("LDSM", "LDS", "STS", "ATOMS", "LDGSTS"),
}
_NARROW, _FEWEST_NARROW_LOADS = {"U8", "S8", "U16", "S16"}, 4
# The passes copy a kernel some twenty times, and a larger one would hold up a build by many seconds.
MOST_INSTRUCTIONS = 3000
# A launch takes about as long as a card needs for so many instructions of single threads, or one thread for so many.
_LAUNCH_INSTRUCTIONS, _LAUNCH_INSTRUCTIONS_IN_THREAD = 2_000_000, 200


def _goes_back(instruction: Instruction) -> bool:
    return instruction.opcode == "BRA" and instruction.operands[-1].number < instruction.address


def instruction_count(cubin: bytes, entry: str) -> int:
    return len(read_cubin(cubin).section(f".text.{entry}")) // INSTRUCTION_BYTES


def narrow_load_share(code: Code, cache_dir: Path) -> float:
    """Of its loads from global memory, those of one or two bytes; 0 if they are too few to join. Raises LiftError."""
    if instruction_count(code.cubin, code.entry) > MOST_INSTRUCTIONS:
        return 0
    require_lifter()
    loads = [each for each in read_image(code.cubin, code.entry, cache_dir).instructions if each.opcode == "LDG"]
    narrow = [load for load in loads if not _NARROW.isdisjoint(load.modifiers)]
    return len(narrow) / len(loads) if len(narrow) >= _FEWEST_NARROW_LOADS else 0


def why_not_restructurable(original: Original, cache_dir: Path) -> str | None:
    launch = original.launch
    if not (launch.grid and launch.block):
        return "its launches differ in their grid or block"
    count = instruction_count(original.cubin, original.entry)
    if count > MOST_INSTRUCTIONS:
        return f"it has {count} instructions, and at most {MOST_INSTRUCTIONS} are restructured"
    try:
        instructions = read_image(original.cubin, original.entry, cache_dir).instructions
    except LiftError as error:
        return str(error)
    if any(instruction.opcode in _TOGETHER for instruction in instructions):
        return "its threads work together"
    threads = math.prod(launch.grid) * math.prod(launch.block)
    is_short = count < _LAUNCH_INSTRUCTIONS_IN_THREAD and not any(map(_goes_back, instructions))
    if is_short and threads * count < _LAUNCH_INSTRUCTIONS:
        return Stay.TOO_SHORT
    return None
