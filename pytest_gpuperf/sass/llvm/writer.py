"""Writes a function's control flow and its plain arithmetic as LLVM IR. A target adds the rest."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from itertools import count
from typing import NamedTuple

from xdsl.dialects import arith, cf, func, math
from xdsl.dialects.builtin import Float32Type, Float64Type
from xdsl.ir import Attribute, Block, Operation

from pytest_gpuperf.errors import LiftError
from pytest_gpuperf.sass import dialect as sass
from pytest_gpuperf.sass.dialect import Value, flag, guard_of, inputs_of, number, text, width
from pytest_gpuperf.sass.folding import constant_of, relation_of, signed
from pytest_gpuperf.sass.graph import blocks_of


class Typed(NamedTuple):
    type: str
    name: str

    def __str__(self) -> str:
        return f"{self.type} {self.name}"


Results = Typed | Sequence[Typed] | None
Lowering = Callable[..., Results]  # takes the operation, then its operands without the guard

_BINARY: dict[type[Operation], str] = {
    **{arith.AddiOp: "add", arith.SubiOp: "sub", arith.MuliOp: "mul"},
    **{arith.DivUIOp: "udiv", arith.RemUIOp: "urem"},
    **{arith.AndIOp: "and", arith.OrIOp: "or", arith.XOrIOp: "xor"},
    **{arith.ShLIOp: "shl", arith.ShRUIOp: "lshr", arith.ShRSIOp: "ashr"},
}
_CASTS: dict[type[Operation], str] = {
    arith.ExtUIOp: "zext",
    arith.ExtSIOp: "sext",
    arith.TruncIOp: "trunc",
    sass.Reinterpret: "bitcast",
}
_INTRINSICS: dict[type[Operation], str] = {
    **{arith.MinSIOp: "smin", arith.MaxSIOp: "smax", arith.MinUIOp: "umin", arith.MaxUIOp: "umax"},
    **{math.CtPopOp: "ctpop", sass.ReverseBits: "bitreverse"},
}
_SUFFIXES = {"float": "f32", "double": "f64"}


def word(value: int) -> Typed:
    return Typed("i32", str(value))


def llvm_type(kind: Attribute) -> str:
    """Halves, and pairs of them, are only ever passed on, so they are integers here."""
    if isinstance(kind, Float32Type | Float64Type):
        return "float" if isinstance(kind, Float32Type) else "double"
    if isinstance(kind, sass.PointerType | sass.AggregateType):
        return "ptr addrspace(1)" if isinstance(kind, sass.PointerType) else "ptr"
    return f"i{width(kind)}"


def size_of(kinds: Sequence[str]) -> int:
    return len(kinds) * int(kinds[0][1:]) // 8


def initializer(data: Operation) -> str:
    contents, size = bytes.fromhex(text(data, "contents")), number(data, "size")
    escaped = "".join(f"\\{byte:02x}" for byte in contents.ljust(size, b"\0")) if any(contents) else ""
    return f"[{size} x i8] " + (f'c"{escaped}"' if escaped else "zeroinitializer")


class Writer:
    def __init__(self, function: func.FuncOp, declarations: dict[str, str]) -> None:
        """`declarations` collects what the module needs besides, by name."""
        self.function, self.declarations = function, declarations
        self.lines: list[str] = []
        self.values: dict[Value, Typed] = {}
        self.label = "entry"
        self.blocks = {block: f"b{index}" for index, block in enumerate(blocks_of(function))}
        self._serials = count()
        self._incoming: dict[Value, list[str]] = {}
        self.lowerings: dict[type[Operation], Lowering] = {
            **dict.fromkeys(_BINARY, lambda op, a, b: self.binary(_BINARY[type(op)], a, b)),
            **dict.fromkeys(_CASTS, lambda op, a: self.cast(_CASTS[type(op)], a, result_type(op))),
            **dict.fromkeys(_INTRINSICS, lambda op, *given: self.intrinsic(_INTRINSICS[type(op)], *given)),
            math.CountLeadingZerosOp: lambda op, a: self.intrinsic("ctlz", a, Typed("i1", "false")),
            arith.BitcastOp: lambda op, a: self.cast("bitcast", a, result_type(op)),
            arith.CmpiOp: lambda op, a, b: self.compare(relation_of(op.properties), a, b),
            arith.CmpfOp: lambda op, a, b: self.compare(
                relation_of(op.properties, arith.CMPF_COMPARISON_OPERATIONS), a, b
            ),
            arith.SelectOp: lambda op, *given: self.select(*given),
            sass.Pack: lambda op, low, high: self.pack(low, high),
            sass.High: lambda op, a: self.high(a),
            sass.Carry: self._carry,
            sass.AddHigh: self._add_high,
        }

    def fresh(self, prefix: str = "%v") -> str:
        return f"{prefix}{next(self._serials)}"

    def emit(self, kind: str, instruction: str) -> Typed:
        made = Typed(kind, self.fresh())
        self.lines.append(f"  {instruction}" if kind == "void" else f"  {made.name} = {instruction}")
        return made

    def start(self, label: str) -> None:
        self.label = label
        self.lines.append(f"{label}:")

    def binary(self, instruction: str, a: Typed, b: Typed | int | str) -> Typed:
        return self.emit(a.type, f"{instruction} {a}, {b.name if isinstance(b, Typed) else b}")

    def compare(self, relation: str, a: Typed, b: Typed | int | str) -> Typed:
        instruction = "fcmp" if a.type in _SUFFIXES else "icmp"
        return Typed("i1", self.binary(f"{instruction} {relation}", a, b).name)

    def select(self, condition: Typed, a: Typed, b: Typed) -> Typed:
        return self.emit(a.type, f"select {condition}, {a}, {b}")

    def cast(self, instruction: str, a: Typed, kind: str) -> Typed:
        return a if a.type == kind else self.emit(kind, f"{instruction} {a} to {kind}")

    def call(self, name: str, kind: str, *arguments: Typed, declare: bool = True) -> Typed:
        if declare:
            self.declarations[name] = f"declare {kind} @{name}({', '.join(a.type for a in arguments)})"
        return self.emit(kind, f"call {kind} @{name}({', '.join(map(str, arguments))})")

    def intrinsic(self, name: str, *arguments: Typed) -> Typed:
        kind = arguments[0].type
        return self.call(f"llvm.{name}.{_SUFFIXES.get(kind, kind)}", kind, *arguments)

    def offset(self, pointer: Typed, distance: Typed | int) -> Typed:
        index = distance if isinstance(distance, Typed) else word(distance)
        return self.emit(pointer.type, f"getelementptr i8, {pointer}, {index}")

    def pack(self, low: Typed, high: Typed) -> Typed:
        upper = self.binary("shl", self.cast("zext", high, "i64"), 32)
        return self.binary("or disjoint", upper, self.cast("zext", low, "i64"))

    def high(self, a: Typed) -> Typed:
        return self.cast("trunc", self.binary("lshr", a, 32), "i32")

    def _carry(self, op: Operation, a: Typed, b: Typed) -> Typed:
        return self.compare("uge", a, b) if flag(op, "subtracts") else self.compare("ult", self.binary("add", a, b), a)

    def _add_high(self, op: Operation, *terms: Typed) -> Typed:
        total = self.cast("zext", terms[0], "i32")
        for term in terms[1:]:
            total = self.binary("add", total, self.cast("zext", term, "i32"))
        return total

    def plain_float(self, op: Operation, operands: Sequence[Typed]) -> Typed | None:
        """What LLVM's own instructions do alike. They carry no flags, so none is fused or reordered."""
        operation = text(op, "operation")
        if operands[0].type not in _SUFFIXES:
            return None
        if operation in ("neg", "abs"):
            a = operands[0]
            return self.emit(a.type, f"fneg {a}") if operation == "neg" else self.intrinsic("fabs", a)
        if text(op, "rounding") != "rn" or any(flag(op, name) for name in ("ftz", "sat", "exponent")):
            return None
        return self.rounded_to_nearest(operation, operands)

    def rounded_to_nearest(self, operation: str, operands: Sequence[Typed]) -> Typed:
        return self.intrinsic("fma", *operands) if operation == "fma" else self.binary(f"f{operation}", *operands)

    def load(
        self, kinds: Sequence[str], pointer: Typed, align: int, *, volatile: bool = False, tail: str = ""
    ) -> list[Typed]:
        """A volatile pair is one i64, so that it is read at once."""
        whole = kinds[0] if len(kinds) == 1 else f"<{len(kinds)} x {kinds[0]}>"
        kind = "i64" if volatile and len(kinds) == 2 else whole
        value = self.emit(kind, f"load {'volatile ' * volatile}{kind}, {pointer}, align {align}{tail}")
        value = self.cast("bitcast", value, whole)
        return (
            [self.emit(k, f"extractelement {value}, i32 {at}") for at, k in enumerate(kinds)] if kinds[1:] else [value]
        )

    def store(
        self, values: Sequence[Typed], pointer: Typed, align: int, *, volatile: bool = False, tail: str = ""
    ) -> None:
        whole = Typed(f"<{len(values)} x {values[0].type}>", "poison") if values[1:] else values[0]
        for at, value in enumerate(values if values[1:] else ()):
            whole = self.emit(whole.type, f"insertelement {whole}, {value}, i32 {at}")
        whole = self.cast("bitcast", whole, "i64") if volatile and len(values) == 2 else whole
        self.emit("void", f"store {'volatile ' * volatile}{whole}, {pointer}, align {align}{tail}")

    @contextmanager
    def when(self, condition: Typed) -> Iterator[list[Typed]]:
        """The values put in the list are then replaced by ones that stand after the branch, undefined if not taken."""
        before, inside, after = self.label, self.fresh("then"), self.fresh("after")
        self.emit("void", f"br {condition}, label %{inside}, label %{after}")
        self.start(inside)
        results: list[Typed] = []
        yield results
        inside = self.label
        self.emit("void", f"br label %{after}")
        self.start(after)
        results[:] = [self.emit(r.type, f"phi {r.type} [{r.name}, %{inside}], [undef, %{before}]") for r in results]

    def repeat(self, count: int, starts: Sequence[Typed], step: Callable[..., Sequence[Typed]]) -> Sequence[Typed]:
        """`step` takes a counter and the values so far, and must not branch."""
        before, loop, after = self.label, self.fresh("loop"), self.fresh("after")
        self.emit("void", f"br label %{loop}")
        self.start(loop)
        first_line, starts = len(self.lines), [word(0), *starts]
        counter, *values = (self.emit(start.type, f"phi {start.type} [{start.name}, %{before}]") for start in starts)
        results = [self.binary("add", counter, 1), *step(counter, *values)]
        for line, result in enumerate(results, first_line):
            self.lines[line] += f", [{result.name}, %{loop}]"
        self.emit("void", f"br {self.compare('ult', results[0], count)}, label %{loop}, label %{after}")
        self.start(after)
        return results[1:]

    def use(self, value: Value) -> Typed:
        if (constant := constant_of(value)) is not None:
            return Typed(llvm_type(value.type), str(signed(constant, width(value.type))))
        return self.values[value]

    def define(self, value: Value, made: Typed) -> None:
        self.values[value] = made

    def leave(self) -> None:
        self.emit("void", "ret void")

    def lowering_of(self, op: Operation) -> Lowering:
        if type(op) not in self.lowerings:
            raise LiftError(f"{op.name} has no lowering")
        return self.lowerings[type(op)]

    def _lowered(self, op: Operation) -> Sequence[Typed]:
        results = self.lowering_of(op)(op, *map(self.use, inputs_of(op)))
        return () if not op.results or results is None else [results] if isinstance(results, Typed) else results

    def _loop_hints(self, edge: Operation) -> str:
        if not flag(edge, "stays_rolled"):
            return ""
        node = f"!{len(self.declarations)}"
        self.declarations[node] = f'{node} = distinct !{{{node}, !{{!"llvm.loop.unroll.disable"}}}}'
        return f", !llvm.loop {node}"

    def _write(self, op: Operation) -> None:
        if isinstance(op, cf.BranchOp):
            for argument, operand in zip(op.successor.args, op.operands, strict=True):
                self._incoming.setdefault(argument, []).append(f"[{self.use(operand).name}, %{self.label}]")
            self.emit("void", f"br label %{self.blocks[op.successor]}{self._loop_hints(op)}")
        elif isinstance(op, cf.ConditionalBranchOp):
            taken, other = self.blocks[op.then_block], self.blocks[op.else_block]
            self.emit("void", f"br {self.use(op.cond)}, label %{taken}, label %{other}")
        elif isinstance(op, func.ReturnOp):
            self.leave()
        elif not isinstance(op, arith.ConstantOp):
            if guard := guard_of(op):
                with self.when(self.use(guard)) as results:
                    results += self._lowered(op)
            for value, made in zip(op.results, results if guard else self._lowered(op), strict=True):
                self.define(value, made)

    def write_blocks(self) -> None:
        """The entry block's arguments must be defined."""
        phis: dict[Value, tuple[int, Typed]] = {}
        for index, block in enumerate(self.blocks):
            self.start(self.blocks[block])
            arguments = block.args if index else ()
            for argument in arguments:
                phis[argument] = len(self.lines), self.emit(llvm_type(argument.type), "phi")
            for argument in arguments:
                self.define(argument, phis[argument][1])
            for op in block.ops:
                self._write(op)
        for value, (line, made) in phis.items():
            self.lines[line] += f" {made.type} {', '.join(self._incoming[value])}"

    @property
    def entry(self) -> Block:
        return next(iter(self.blocks))


def result_type(op: Operation) -> str:
    return llvm_type(op.results[0].type)


def result_types(op: Operation) -> list[str]:
    return [llvm_type(result.type) for result in op.results]
