"""LLVM IR for this processor."""

from collections.abc import Sequence

from xdsl.dialects import arith, func
from xdsl.dialects.builtin import ModuleOp
from xdsl.ir import Operation

from pytest_gpuperf.model.targets import RANK_SHIFT
from pytest_gpuperf.sass import dialect as sass
from pytest_gpuperf.sass.dialect import flag, integers, number, text
from pytest_gpuperf.sass.graph import kernels, operations
from pytest_gpuperf.sass.llvm import layout
from pytest_gpuperf.sass.llvm.backend import to_object
from pytest_gpuperf.sass.llvm.cpu_copies import Copies
from pytest_gpuperf.sass.llvm.cpu_matrices import Matrices
from pytest_gpuperf.sass.llvm.exchanges import Exchanges
from pytest_gpuperf.sass.llvm.layout import Context, Fault, Frame, NativeKernel, NativeVariable
from pytest_gpuperf.sass.llvm.numbers import Numbers
from pytest_gpuperf.sass.llvm.requests import Requests
from pytest_gpuperf.sass.llvm.suspension import add_yields, mark_served_barriers, service_of
from pytest_gpuperf.sass.llvm.thread import CONTEXT, FRAME, ThreadWriter
from pytest_gpuperf.sass.llvm.writer import Lowering, Typed, result_type, result_types, size_of, word

_UPDATES = {"exch": "xchg", "inc": "uinc_wrap", "dec": "udec_wrap"}
_FALSE = Typed("i1", "false")


def _variables(module: ModuleOp) -> tuple[NativeVariable, ...]:
    """The constant banks are among them, so that the host can write there as well."""
    return tuple(
        NativeVariable(text(op, "symbol"), number(op, "size"), bytes.fromhex(text(op, "contents")))
        for op in module.ops
        if isinstance(op, sass.Data)
    )


def _orders_blocks(op: Operation) -> bool:
    instruction = text(op, "instruction")
    return instruction.startswith(("fence.sc", "fence.acq_rel")) and not instruction.endswith(".cta")


class _CpuWriter(ThreadWriter):
    def __init__(self, module: ModuleOp, function: func.FuncOp) -> None:
        super().__init__(function, _variables(module))
        self._numbers = numbers = Numbers(self)
        self._requests = Requests(self)
        self.lowerings |= Exchanges(self).lowerings | Matrices(self).lowerings | Copies(self).lowerings
        self.lowerings |= {
            arith.BitcastOp: self._bitcast,
            sass.Permute: lambda op, *given: self.call("permute", "i32", *given, declare=False),
            sass.Dot: self._dot,
            sass.Float: numbers.arithmetic,
            sass.CompareFlushed: lambda op, *given: self.compare(text(op, "relation"), *map(numbers.flushed, given)),
            sass.Approximate: numbers.approximate,
            sass.Convert: numbers.convert,
            sass.Special: self._special,
            sass.AddressOf: self._address_of,
            sass.IsIn: self._is_in,
            sass.Load: self._load,
            sass.Store: self._store,
            sass.Atomic: self._atomic,
            sass.Pin: lambda op, a: a,
            sass.Order: self._order,
            sass.Time: lambda op: self._pass_time(word(1)),
            sass.Prefetch: lambda op, address: None,
            sass.Trap: lambda op: self.fail_unless(_FALSE, op, Fault.TRAP, word(0), 0),
            sass.Call: self._call,
        }

    def lowering_of(self, op: Operation) -> Lowering:
        return self._requests.ask if service_of(op) else super().lowering_of(op)

    def _bitcast(self, op: Operation, a: Typed) -> Typed:
        is_computed = isinstance(op.operands[0].owner, sass.Float | sass.Approximate | sass.Convert)
        return (
            self._numbers.canonical(a)
            if a.type == "float" and is_computed
            else self.cast("bitcast", a, result_type(op))
        )

    def _dot(self, op: Operation, a: Typed, b: Typed, total: Typed) -> Typed:
        extensions = ["sext" if name == "s32" else "zext" for name in text(op, "types").split(".")]
        for count in range(0, 32, 8):
            x, y = (self.cast("trunc", self.binary("lshr", value, count), "i8") for value in (a, b))
            product = self.binary("mul", self.cast(extensions[0], x, "i32"), self.cast(extensions[1], y, "i32"))
            total = self.binary("add", total, product)
        return total

    def _special(self, op: Operation) -> Typed:
        name, _, axis = text(op, "register").partition(".")
        if name == "laneid":
            return self.lane
        if name.startswith("lanemask_"):
            own = self.binary("shl", word(1), self.lane)
            below = self.binary("sub", own, 1)
            masks = {"eq": own, "lt": below, "le": self.binary("or", below, own)}
            opposite = {"ge": "lt", "gt": "le"}.get(name[-2:])
            return self.binary("xor", masks[opposite], -1) if opposite else masks[name[-2:]]
        base, field = (FRAME, Frame.tid) if name == "tid" else (CONTEXT, getattr(Context, name))
        return self.get("i32", base, field.offset + 4 * "xyz".index(axis))

    def _address_of(self, op: Operation) -> Typed:
        if text(op, "space") == "parameter":
            return self.get("i64", CONTEXT, Context.parameter_address.offset)
        if flag(op, "space"):
            return Typed("i64", str(self.starts[text(op, "space")]))
        return self.address_of_variable(text(op, "variable"))

    def _is_in(self, op: Operation, address: Typed) -> Typed:
        inside = {space: self.compare("eq", self.high(address), base >> 32) for space, base in self.starts.items()}
        if text(op, "space") == "global":
            return self.binary("xor", self.binary("or", *inside.values()), "true")
        if text(op, "space") == "shared":  # the block's own
            rank = self.binary("lshr", self.cast("trunc", address, "i32"), RANK_SHIFT)
            is_own = self.compare("eq", rank, self.get("i32", CONTEXT, Context.cluster_ctarank.offset))
            return self.binary("and", inside["shared"], is_own)
        return inside[text(op, "space").removesuffix("::cluster")]

    def _load(self, op: Operation, *address: Typed) -> list[Typed]:
        kinds = result_types(op)
        pointer = self.locate(op, text(op, "space"), address[-1], size_of(kinds), *address[:-1])
        return self.load(kinds, pointer, 1, volatile=flag(op, "scope"))

    def _store(self, op: Operation, address: Typed, *values: Typed) -> None:
        pointer = self.locate(op, text(op, "space"), address, size_of([value.type for value in values]))
        self.store(values, pointer, 1, volatile=flag(op, "scope"))

    def _float_sum(self, op: Operation, old: Typed, value: Typed) -> Typed:
        numbers = self._numbers
        if text(op, "type").endswith("x2"):
            return numbers.on_pairs(op, "add", text(op, "type")[:-2], [old, value])
        terms = [self.cast("bitcast", a, "float" if a.type == "i32" else "double") for a in (old, value)]
        if old.type == "i64":
            return self.cast("bitcast", self.binary("fadd", *terms), "i64")
        return numbers.canonical(numbers.flushed(self.binary("fadd", *map(numbers.flushed, terms))))

    def _swap(self, pointer: Typed, expected: Typed, wanted: Typed) -> Typed:
        pair = self.emit(f"{{{wanted.type}, i1}}", f"cmpxchg {pointer}, {expected}, {wanted} seq_cst seq_cst")
        return self.emit(wanted.type, f"extractvalue {pair}, 0")

    def _atomic(self, op: Operation, address: Typed, *values: Typed) -> Typed:
        operation, name, kind = text(op, "operation"), text(op, "type"), values[0].type
        pointer = self.locate(op, text(op, "space"), address, size_of([kind]))
        if operation == "cas":
            return self._swap(pointer, *values)
        if "f" not in name:
            operation = "u" * (name[0] == "u") + operation if operation in ("min", "max") else operation
            return self.emit(kind, f"atomicrmw {_UPDATES.get(operation, operation)} {pointer}, {values[0]} seq_cst")
        again, after = self.fresh("again"), self.fresh("after")
        self.emit("void", f"br label %{again}")
        self.start(again)
        old = self.load([kind], pointer, 1, volatile=True)[0]
        seen = self._swap(pointer, old, self._float_sum(op, old, values[0]))
        self.emit("void", f"br {self.compare('eq', seen, old)}, label %{after}, label %{again}")
        self.start(after)
        return old

    def _pass_time(self, duration_ns: Typed) -> Typed:
        """Each thread has its own clock, which a slow CPU does not advance. Returns the time."""
        now = self.binary("add", self.get("i64", FRAME, Frame.time_ns.offset), self.cast("zext", duration_ns, "i64"))
        self.put(now, FRAME, Frame.time_ns.offset)
        return now

    def _order(self, op: Operation, *operands: Typed) -> None:
        if text(op, "instruction").startswith("nanosleep"):
            self._pass_time(operands[0])
        elif _orders_blocks(op):
            self.emit("void", "fence seq_cst")

    def _call(self, op: Operation, *arguments: Typed) -> Typed:
        """Nothing is printed. A failed assert reports the address of its text."""
        if text(op, "function") == "__assertfail":
            self.fail_unless(_FALSE, op, Fault.ASSERT, arguments[0], 0)
        return word(0)


def _is_independent(ops: Sequence[Operation]) -> bool:
    """With no atomics, fences or strong accesses in global memory, blocks that affect each other would be racing."""
    return not any((flag(op, "scope") and text(op, "space") != "shared") or _orders_blocks(op) for op in ops)


def _sums_inexactly(op: Operation) -> bool:
    return isinstance(op, sass.MultiplyMatrices | sass.MultiplyTiles) and text(op, "sums") in ("f16", "f32")


def _approximations(ops: Sequence[Operation]) -> tuple[str, ...]:
    functions = {text(op, "function") for op in ops if isinstance(op, sass.Approximate) and not flag(op, "refined")}
    return tuple(sorted(functions | {"mma" for op in ops if _sums_inexactly(op)}))


def _written(module: ModuleOp) -> tuple[str, _CpuWriter]:
    (function,) = kernels(module)
    mark_served_barriers(function)
    add_yields(function)
    writer = _CpuWriter(module, function)
    definition = writer.definition()
    helpers = ["helpers.ll", "copies.ll"] if _has_copies(function) else ["helpers.ll"]
    return "\n\n".join([definition, *writer.declarations.values(), layout.filled(*helpers)]), writer


def _has_copies(function: func.FuncOp) -> bool:
    return any(isinstance(op, sass.Copy | sass.WaitForCopies) for op in operations(function))


def for_cpu(module: ModuleOp) -> str:
    """Of a module with one kernel, as it was lifted."""
    return _written(module)[0]


def compiled(module: ModuleOp) -> NativeKernel:
    (function,) = kernels(module)
    code, writer = _written(module)
    ops = operations(function)
    return NativeKernel(
        to_object(code),
        writer.frame_bytes,
        number(function, "shared_bytes"),
        number(function, "shared_base"),
        number(function, "parameters_at"),
        integers(function, "parameter_offsets"),
        _variables(module),
        _is_independent(ops),
        _approximations(ops),
        tuple(writer.sites),
        writer.request_offset,
        _has_copies(function),
    )
