"""Writes PTX instructions into LLVM IR. In their text, `$0` and so on are the results and then the operands."""

from collections.abc import Sequence

from xdsl.dialects import func
from xdsl.ir import Operation

from pytest_gpuperf.sass.dialect import Value, flag, number
from pytest_gpuperf.sass.llvm.opacity import opaque_values
from pytest_gpuperf.sass.llvm.writer import Typed, Writer, result_types

PURE, EFFECT = "nounwind willreturn memory(none)", "convergent nounwind"
_CONSTRAINTS = {"i1": "b", "i16": "h", "i32": "r", "i64": "l", "float": "f", "double": "d"}
_ZERO = "gpuperf_zero"


def places(first: int, count: int) -> str:
    return ", ".join(f"${index}" for index in range(first, first + count))


def group(first: int, count: int) -> str:
    return f"{{{places(first, count)}}}"


def flags(op: Operation, *names: str) -> str:
    return "".join(f".{name}" for name in names if flag(op, name.lower()))


class PtxWriter(Writer):
    def __init__(self, function: func.FuncOp, declarations: dict[str, str]) -> None:
        super().__init__(function, declarations)
        self._opaque = opaque_values(function)

    def assembly(
        self, code: str, kinds: Sequence[str], operands: Sequence[Typed], traits: str, *, in_place: bool = False
    ) -> list[Typed]:
        """With `in_place`, the last operands are what the results' registers hold before."""
        constraints = [*(f"={_CONSTRAINTS[kind]}" for kind in kinds), *(_CONSTRAINTS[a.type] for a in operands)]
        if in_place:
            constraints[-len(kinds) :] = map(str, range(len(kinds)))
        constraints += ["~{memory}"] * (traits == EFFECT)
        kind = "void" if not kinds else kinds[0] if len(kinds) == 1 else f"{{{', '.join(kinds)}}}"
        head = f'{kind} asm {"sideeffect " * (traits != PURE)}"{code}", "{",".join(constraints)}"'
        made = self.emit(kind, f"call {head}({', '.join(map(str, operands))}) {traits}")
        return [self.emit(k, f"extractvalue {made}, {at}") for at, k in enumerate(kinds)] if kinds[1:] else [made]

    def pure(self, op: Operation, instruction: str, operands: Sequence[Typed]) -> Typed:
        return self.assembly(f"{instruction} {places(0, 1 + len(operands))};", result_types(op), operands, PURE)[0]

    def effect(self, op: Operation, code: str, operands: Sequence[Typed]) -> list[Typed]:
        return self.assembly(code, result_types(op), operands, EFFECT)

    def hidden(self, value: Value, a: Typed) -> Typed:
        """The same word, in a way that ptxas cannot take for a constant."""
        if value in self._opaque:
            return a
        self.declarations[_ZERO] = f"@{_ZERO} = addrspace(4) externally_initialized global i32 0"
        zero = self.load(["i32"], Typed("ptr addrspace(4)", f"@{_ZERO}"), 4, tail=", !invariant.load !{}")[0]
        return self.cast("bitcast", self.binary("xor", self.cast("bitcast", a, "i32"), zero), a.type)

    def shared(self) -> Typed:
        """One array stands for all. Being the only one, it lies where the first did, with dynamic memory after it."""
        size = number(self.function, "shared_bytes")
        name = f"shared_{size}"
        kind = f"internal addrspace(3) global [{size} x i8] undef" if size else "external addrspace(3) global [0 x i8]"
        self.declarations[name] = f"@{name} = {kind}, align 16"
        return Typed("ptr addrspace(3)", f"@{name}")

    def plain_address(self, space: str, address: Typed) -> Typed:
        if space == "shared":
            return self.binary("add", self.cast("ptrtoint", self.shared(), "i32"), address)
        return self.cast("ptrtoint", address, "i64")
