"""A PTX kernel's body as a list of statements, for kernels whose threads are independent."""

import re
from dataclasses import dataclass

AXES = "xyz"
# These touch only a thread's own registers and global or constant memory. Left out are calls,
# barriers, atomics, exchanges within a warp, and arithmetic with the hidden carry flag.
_INDEPENDENT = {
    *("add", "sub", "mul", "mad", "mul24", "mad24", "fma", "div", "rem", "abs", "neg", "min", "max", "sad"),
    *("and", "or", "xor", "not", "lop3", "shf", "shl", "shr", "prmt", "popc", "clz", "bfind", "brev", "bfe", "bfi"),
    *("rcp", "sqrt", "rsqrt", "sin", "cos", "lg2", "ex2", "tanh", "copysign", "testp", "dp2a", "dp4a"),
    *("mov", "cvt", "cvta", "setp", "set", "selp", "slct", "ld", "st", "bra", "ret"),
}
_NOT_INDEPENDENT = re.compile(r"\.(shared|local|cc|volatile|relaxed|acquire|release|mmio|cv|cg)\b")
_DECLARATION = re.compile(r"\.reg\s+(\.\w+)\s+(%[a-z]+)<(\d+)>\s*;")
_STATEMENT = re.compile(r"\s*([$\w]+:|\{(?:[^{}]|\{[^{}]*\})*\}|[^;]+;)")
_OPERATION = re.compile(r"\s*(?:@!?(\S+)\s+)?([a-z]\w*)([\w.:]*)\s*(\{[^}]*\}|[^,]*)")
_GEOMETRY = re.compile(r"mov\.u32\s+(%\w+),\s*%(n?ctaid)\.([xyz]);")
_SPECIAL = re.compile(r"%(?!n?tid\.[xyz]\b)[\w.]+")


@dataclass(frozen=True)
class Statement:
    """One instruction, a label, a pragma, or the braced group that inline assembly leaves."""

    text: str
    registers: frozenset[str] = frozenset()
    written: frozenset[str] = frozenset()
    label: str | None = None
    branch_to: str | None = None
    guard: str | None = None  # the predicate of a branch
    touches_memory: bool = False
    loaded_bytes: int = 0
    geometry: tuple[str, str, int] | None = None  # a read of ctaid or nctaid: target, which, axis


@dataclass(frozen=True)
class Body:
    head: str
    declarations: list[tuple[str, str, str]]  # type, prefix and count of each family of registers
    register: re.Pattern[str]  # its groups are the prefix and the number
    statements: list[Statement]

    @property
    def loops(self) -> list[range]:
        """The positions from each label to the last branch back to it."""
        labels = {statement.label: at for at, statement in enumerate(self.statements) if statement.label}
        ends = {labels[s.branch_to]: at for at, s in enumerate(self.statements) if s.branch_to}
        return [range(start, end + 1) for start, end in ends.items() if start < end]


def _statement(text: str, register: re.Pattern[str]) -> Statement | None:
    if text.endswith(":"):
        return Statement(text, label=text[:-1])
    if text.startswith(".pragma"):
        return Statement(text)
    if geometry := _GEOMETRY.fullmatch(text):
        target = frozenset([geometry[1]])
        return Statement(text, target, target, geometry=(geometry[1], geometry[2], AXES.index(geometry[3])))
    is_group = text.startswith("{")
    pieces = [piece.strip() for piece in (text[1:-1] if is_group else text).split(";") if piece.strip()]
    own_names = {name for piece in pieces if piece.startswith(".reg") for name in _SPECIAL.findall(piece)}
    if set(_SPECIAL.findall(register.sub("", text))) - own_names or any(map(register.match, own_names)):
        return None
    written: set[str] = set()
    branch_to = guard = None
    touches_memory, loaded_bytes = False, 0
    for piece in pieces:
        if is_group and piece.startswith(".reg"):
            continue
        operation = _OPERATION.match(piece)
        if not operation or operation[2] not in _INDEPENDENT:
            return None
        predicate, opcode, modifiers, first = operation.groups()
        if opcode in ("bra", "ret") and (is_group or (opcode == "ret" and predicate)):
            return None
        if opcode == "bra":
            branch_to, guard = first.strip(), predicate
        elif opcode != "st":
            written |= {match[0] for match in register.finditer(first)}
        if opcode in ("ld", "st") and ".param" not in modifiers:
            touches_memory = True
            size = re.search(r"(?:\.v(\d))?\.[bsuf](\d+)$", modifiers)
            loaded_bytes += int(size[1] or 1) * max(4, int(size[2]) // 8) if size and opcode == "ld" else 0
    registers = frozenset(match[0] for match in register.finditer(text))
    return Statement(text, registers, frozenset(written), None, branch_to, guard, touches_memory, loaded_bytes)


def independent_body(kernel: str) -> Body | None:
    """None unless every statement is understood, and none lets threads affect each other."""
    head, _, code = re.sub(r"//[^\n]*|\.loc\s[^\n]*", "", kernel).partition("{")
    declarations = _DECLARATION.findall(code)
    if not declarations or _NOT_INDEPENDENT.search(code) or "cluster" in head:
        return None
    register = re.compile(f"({'|'.join(prefix for _, prefix, _ in declarations)})(\\d+)\\b")
    texts = _STATEMENT.findall(_DECLARATION.sub("", code).rstrip().removesuffix("}"))
    statements = [statement for text in texts if (statement := _statement(text, register))]
    return Body(head, declarations, register, statements) if len(statements) == len(texts) else None
