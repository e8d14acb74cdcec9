"""Marks the loads from buffers that a kernel never writes, in its PTX.

nvcc marks them itself (`ld.global.nc`) for a `__restrict__` pointer, but no longer once that pointer
has passed through `__builtin_assume_aligned`. Without the mark, ptxas keeps a load behind every
earlier store.
"""

import re
from collections.abc import Collection
from dataclasses import dataclass

_INSTRUCTION = re.compile(r"(?<![\w.$%])([a-z]\w*(?:\.[\w:]+)+)\s+((?:\{[^};]*\}|[^,;{}])+)(?:,([^;]*))?;")
_REGISTER = re.compile(r"(?<![\w.$])[%A-Za-z_$][\w$]*")  # in inline assembly, a name needs no %
_PLAIN_LOAD = re.compile(r"\bld\.global(?=(?:\.v\d)?\.[bsuf]\d+\s[^;\[]*\[(%\w+))")


@dataclass(frozen=True)
class _Assignment:
    opcode: str
    target: str
    operands: tuple[str, ...]

    def parameter(self, entry: str) -> int | None:
        loaded = re.fullmatch(rf"\[{re.escape(entry)}_param_(\d+)\]", self.operands[0])
        return int(loaded[1]) if loaded and self.opcode.startswith("ld.param") else None


def _assignments(body: str) -> list[_Assignment]:
    return [
        _Assignment(opcode, target, tuple(operand.strip() for operand in sources.split(",")))
        for opcode, targets, sources in _INSTRUCTION.findall(re.sub(r"//[^\n]*", "", body))
        if not targets.startswith("[")
        for target in _REGISTER.findall(targets)
    ]


def _from_pointers(assignments: list[_Assignment], entry: str, pointers: Collection[int]) -> set[str]:
    """The registers that may have been computed from a pointer parameter."""
    found = {a.target for a in assignments if a.parameter(entry) in pointers}
    flows = [
        (a.target, set(_REGISTER.findall(",".join(a.operands))))
        for a in assignments
        if not a.opcode.startswith(("ld.", "setp."))
    ]
    size = -1
    while size != len(found):
        size = len(found)
        for target, sources in flows:
            if not found.isdisjoint(sources):
                found.add(target)
    return found


def _accesses(body: str, entry: str, position: int) -> tuple[list[str], set[str]]:
    """The memory instructions other than loads, and the registers derived from that pointer parameter."""
    instructions = [m[0] for m in _INSTRUCTION.finditer(body) if "[" in m[0] and not m[1].startswith("ld.")]
    return instructions, _from_pointers(_assignments(body), entry, {position})


def may_write_through(body: str, entry: str, position: int) -> bool:
    """Whether the kernel uses that pointer parameter for any access but a load, or hands it on."""
    instructions, derived = _accesses(body, entry, position)
    return not derived.isdisjoint(_REGISTER.findall("".join(instructions)))


def may_hand_on(body: str, entry: str, position: int) -> bool:
    """Whether the kernel stores that pointer itself, or passes it to a function that could."""
    instructions, derived = _accesses(body, entry, position)
    return not derived.isdisjoint(_REGISTER.findall(re.sub(r"\[.*?\]", "", "".join(instructions))))


def with_read_only_loads(body: str, entry: str, pointers: Collection[int], read_only: Collection[int]) -> str:
    """`pointers` and `read_only` are positions among the parameters of the kernel `entry`."""
    assignments = _assignments(body)
    derived = _from_pointers(assignments, entry, pointers)
    # Strike out, until none is left, each register that could point anywhere but into those buffers.
    inside = set(derived)

    def stays_inside(assignment: _Assignment) -> bool:
        kind, operands = assignment.opcode.partition(".")[0], assignment.operands
        if kind in ("mov", "cvta", "selp"):
            return inside.issuperset(operands[:2])
        if kind == "add":
            # An offset that comes from a pointer may be the distance to another buffer.
            return any(a in inside and b not in derived for a, b in (operands, operands[::-1]))
        return assignment.parameter(entry) in read_only

    while struck := {a.target for a in assignments if a.target in inside and not stays_inside(a)}:
        inside -= struck
    return _PLAIN_LOAD.sub(lambda load: load[0] + ".nc" * (load[1] in inside), body)
