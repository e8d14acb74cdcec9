"""Splits a kernel into basic blocks, with a copy of each function for every call of it."""

import re
from dataclasses import dataclass, field, replace

from pytest_gpuperf.errors import LiftError
from pytest_gpuperf.sass.graph import reverse_post_order
from pytest_gpuperf.sass.image import Image
from pytest_gpuperf.sass.instructions import INSTRUCTION_BYTES, Instruction, Kind, Operand

# Copies of functions can multiply without bound.
_MOST_INSTRUCTIONS = 200_000
_MOST_CALL_INSTRUCTIONS = 8  # to set up the operands and the return address
_SLOW_DIVISION = re.compile(r"__cuda_sm3x_div_rn_(ftz|noftz)_f32_slowpath")
INDIRECT_BRANCHES = ("BRX", "BRXU")
_TRANSFERS: dict[str, set[tuple[str, ...]]] = {
    "BRA": {(), ("U",), ("DIV",), ("CONV",)},
    "BRX": {()},
    "BRXU": {()},
    "EXIT": {()},
    "BPT": {("TRAP",)},
    "CALL": {("REL", "NOINC")},
    "RET": {("REL", "NODEC")},
}

# An address, then the return address of each call that leads there. The empty place is the kernel's end.
Place = tuple[int, ...]
START: Place = (0,)
END: Place = ()


@dataclass
class Node:
    """With `conditions`, the first target is taken if all hold, and else the second. BRX chooses among its own."""

    body: list[Instruction]
    last: Instruction | None = None
    conditions: list[Operand] = field(default_factory=list)
    targets: list[Place] = field(default_factory=list)


def _is_transfer(instruction: Instruction) -> bool:
    return instruction.opcode in _TRANSFERS and "ABS" not in instruction.modifiers


class _Splitter:
    def __init__(self, image: Image) -> None:
        self._image, self._size = image, 0
        self._starts = {target for targets in image.branch_targets.values() for target in targets} | {
            operand.number
            for instruction in filter(_is_transfer, image.instructions)
            for operand in instruction.operands
            if operand.kind is Kind.LABEL
        }
        self.nodes: dict[Place, Node] = {END: Node([])}

    def following(self, place: Place) -> list[Place]:
        if place not in self.nodes:
            self.nodes[place] = self._read(place)
        return self.nodes[place].targets

    def _read(self, place: Place) -> Node:
        address, *stack = place
        body: list[Instruction] = []
        while not (body and address in self._starts):
            if not 0 <= address < len(self._image.instructions) * INSTRUCTION_BYTES:
                raise LiftError(f"control reaches 0x{address:04x}, which is outside the kernel's code")
            instruction = self._image.instructions[address // INSTRUCTION_BYTES]
            self._size += 1
            if self._size > _MOST_INSTRUCTIONS:
                raise instruction.refusal(
                    f"with its calls inlined, the kernel has over {_MOST_INSTRUCTIONS} instructions"
                )
            if _is_transfer(instruction):
                return self._ended(Node(body, instruction), instruction, tuple(stack))
            body.append(instruction)
            address += INSTRUCTION_BYTES
        return Node(body, targets=[(address, *stack)])

    def _ended(self, node: Node, last: Instruction, stack: Place) -> Node:
        # Lifted code is one thread's, and a lane that is alone in a loop over the lanes takes one trip.
        if last.address in self._image.lane_loops:
            return replace(node, targets=[(last.address + INSTRUCTION_BYTES, *stack)])
        if last.modifiers not in _TRANSFERS[last.opcode]:
            raise last.refusal(f"the modifier .{'.'.join(last.modifiers)} is not understood")
        onward = (last.address + INSTRUCTION_BYTES, *stack)
        if last.modifiers == ("CONV",):
            return replace(node, targets=[onward])
        taken = self._targets(last, stack, onward)
        # The way for a diverged warp is right for any warp, and it spells out each exchange's mask.
        if last.modifiers == ("DIV",):
            return replace(node, targets=taken)
        conditions = [o for o in (last.guard, *last.operands) if o and o.kind is Kind.PREDICATE]
        if conditions and last.opcode in INDIRECT_BRANCHES:
            raise last.refusal("an indirect branch with a predicate is not understood")
        return replace(node, conditions=conditions, targets=[*taken, onward] if conditions else taken)

    def _targets(self, last: Instruction, stack: Place, onward: Place) -> list[Place]:
        if last.opcode in ("EXIT", "BPT"):
            return [END]
        if last.opcode in INDIRECT_BRANCHES and (targets := self._image.branch_targets.get(last.address)):
            return [(target, *stack) for target in targets]
        if last.opcode == "RET" and stack:
            return [stack]
        label = last.operands[-1] if last.opcode in ("BRA", "CALL") and last.operands else None
        if label is None or label.kind is not Kind.LABEL or label.number < 0:
            raise last.refusal("its target is not known")
        if any(operand.kind is Kind.REGISTER for operand in last.operands) and last.opcode == "CALL":
            raise last.refusal("a call through a pointer is not understood")
        if last.opcode == "BRA" or label.name.startswith(".L"):  # ptxas also jumps with CALL
            return [(label.number, *stack)]
        if onward[0] in stack:
            raise last.refusal("recursion is not understood")
        return [(label.number, *onward)]


def slow_division(image: Image, place: Place) -> str | None:
    """ "ftz" or "noftz", if all that happens at `place` is to call the slow path of a float32 division."""
    first = place[0] // INSTRUCTION_BYTES if place else len(image.instructions)
    for instruction in image.instructions[first : first + _MOST_CALL_INSTRUCTIONS]:
        if instruction.guard or instruction.opcode == "FCHK":
            break
        if _is_transfer(instruction):
            found = _SLOW_DIVISION.search(instruction.text)
            return found[1] if found else None
    return None


def split(image: Image) -> dict[Place, Node]:
    """In an order where a block follows those that dominate it. Slow paths of divisions are left out."""
    splitter = _Splitter(image)

    def following(place: Place) -> list[Place]:
        targets = splitter.following(place)
        return [t for t in targets if not (splitter.nodes[place].conditions and slow_division(image, t))]

    return {place: splitter.nodes[place] for place in reverse_post_order(START, following)}
