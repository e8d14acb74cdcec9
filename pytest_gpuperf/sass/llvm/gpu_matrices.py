"""The tensor cores' instructions in PTX."""

from xdsl.ir import Operation

from pytest_gpuperf.sass import dialect as sass
from pytest_gpuperf.sass.dialect import flag, number, text
from pytest_gpuperf.sass.llvm.inline_ptx import EFFECT, PtxWriter, flags, group
from pytest_gpuperf.sass.llvm.writer import Lowering, Typed, result_types

_ON_REGISTERS = f"{EFFECT} memory(inaccessiblemem: readwrite)"  # keeps its order with effects, but not with loads


def _matrices(op: Operation, count: int) -> str:
    return f"sync.aligned.m8n8.x{count}{'.trans' if flag(op, 'transposed') else ''}.shared.b16"


def _types(op: Operation) -> str:
    return f"{flags(op, 'satfinite')}.{text(op, 'sums')}.{text(op, 'a_type')}.{text(op, 'b_type')}"


def _tile_options(op: Operation) -> list[int]:
    """Floats have a sign for each factor, and those of 16 bits say which of them in shared memory are transposed."""
    if text(op, "sums") == "s32":
        return []
    options = [-1 if factor in text(op, "negated") else 1 for factor in "ab"]
    if text(op, "a_type") in ("f16", "bf16"):
        in_shared = "b" if flag(op, "a_in_registers") else "ab"
        options += [int(factor in text(op, "transposed")) for factor in in_shared]
    return options


class MatrixInstructions:
    def __init__(self, writer: PtxWriter) -> None:
        self._w = writer
        self.lowerings: dict[type[Operation], Lowering] = {
            sass.LoadMatrices: self._load,
            sass.StoreMatrices: self._store,
            sass.Transpose: lambda op, _, a: writer.effect(op, "movmatrix.sync.aligned.m8n8.trans.b16 $0, $1;", [a]),
            sass.MultiplyMatrices: self._multiply,
            sass.MultiplyTiles: self._multiply_tiles,
            sass.Pin: lambda op, a: writer.assembly("", ["i32"], [a], _ON_REGISTERS, in_place=True),
        }

    def _load(self, op: Operation, mask: Typed, address: Typed) -> list[Typed]:
        w, count = self._w, len(op.results)
        code = f"ldmatrix.{_matrices(op, count)} {group(0, count)}, [${count}];"
        return w.effect(op, code, [w.plain_address("shared", address)])

    def _store(self, op: Operation, mask: Typed, address: Typed, *words: Typed) -> None:
        w, count = self._w, len(words)
        code = f"stmatrix.{_matrices(op, count)} [$0], {group(1, count)};"
        w.effect(op, code, [w.plain_address("shared", address), *words])

    def _multiply(self, op: Operation, mask: Typed, *registers: Typed) -> list[Typed]:
        w, rows, c = self._w, number(op, "rows"), len(op.results)
        b = (len(registers) - c) // (1 + rows // 8)
        a = b * rows // 8
        given = list(registers)
        # ptxas 13.0 moves the top bit of a constant B into the instruction, where it negates both halves.
        if text(op, "sums") in ("f16", "f32"):
            given[a : a + b] = [w.hidden(op.operands[1 + at], given[at]) for at in range(a, a + b)]
        groups = ", ".join([group(0, c), group(c, a), group(c + a, b), group(c + a + b, c)])
        head = f"mma.sync.aligned.m{rows}n8k{number(op, 'depth')}.row.col{_types(op)}.{text(op, 'sums')}"
        return w.assembly(f"{head} {groups};", result_types(op), given, _ON_REGISTERS)

    def _multiply_tiles(self, op: Operation, mask: Typed, *operands: Typed) -> list[Typed]:
        count = len(op.results)
        adds, b = f"${count}", f"${count + 1}"
        a = group(count + 2, 4) if flag(op, "a_in_registers") else f"${count + 2}"
        head = f"wgmma.mma_async.sync.aligned.m64n{number(op, 'columns')}k{number(op, 'depth')}{_types(op)}"
        listed = ", ".join([group(0, count), a, b, adds, *map(str, _tile_options(op))])
        return self._w.assembly(f"{head} {listed};", result_types(op), operands, EFFECT, in_place=True)
