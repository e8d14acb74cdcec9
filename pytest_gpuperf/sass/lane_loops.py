"""Finds the loops in which a warp's lanes take turns.

Some instructions run once for a whole warp, on uniform registers. Where each lane may want its own, ptxas repeats
them for one lane after another. It picks the lane with ELECT or R2UR, and closes the loop with BRA.U.ANY.
"""

from collections.abc import Sequence
from dataclasses import dataclass

from pytest_gpuperf.sass.instructions import INSTRUCTION_BYTES, Instruction, Kind, Operand


@dataclass(frozen=True)
class LaneLoop:
    start: int
    waiting: Operand  # the predicate of the lanes whose turn is still to come


def _picks_a_lane(instruction: Instruction) -> bool:
    return instruction.opcode in ("ELECT", "R2UR") and instruction.operands[0].kind is Kind.PREDICATE


def lane_loops(instructions: Sequence[Instruction]) -> dict[int, LaneLoop]:
    loops: dict[int, LaneLoop] = {}
    for branch in instructions:
        if (branch.opcode, branch.modifiers) != ("BRA", ("U", "ANY")) or not branch.guard or branch.operands[1:]:
            continue
        start = branch.operands[0].number
        body = instructions[start // INSTRUCTION_BYTES : branch.address // INSTRUCTION_BYTES]
        if any(map(_picks_a_lane, body)) and not any(each.opcode == "BRA" for each in body):
            loops |= {each.address: LaneLoop(start, branch.guard) for each in (*body, branch)}
    return loops
