"""LLVM IR for NVPTX. What LLVM has no exact instruction for is written as inline PTX."""

import math
from collections.abc import Sequence

from xdsl.dialects import func
from xdsl.dialects.builtin import ModuleOp
from xdsl.ir import Operation

from pytest_gpuperf.model.arguments import TENSOR_MAP_BYTES
from pytest_gpuperf.sass import dialect as sass
from pytest_gpuperf.sass.dialect import Value, flag, integers, number, text
from pytest_gpuperf.sass.graph import kernels, operations
from pytest_gpuperf.sass.llvm.gpu_copies import CopyInstructions
from pytest_gpuperf.sass.llvm.gpu_matrices import MatrixInstructions
from pytest_gpuperf.sass.llvm.inline_ptx import EFFECT, PURE, PtxWriter, flags, group, places
from pytest_gpuperf.sass.llvm.writer import (
    Typed,
    initializer,
    llvm_type,
    result_type,
    result_types,
    size_of,
)

_PAIRS = {"vector<2xf16>": "f16x2", "vector<2xbf16>": "bf16x2"}
_GEOMETRY = ("tid", "ntid", "ctaid", "nctaid", "laneid")
_DOMAIN = '!{!"buffers"}'


class _GpuWriter(PtxWriter):
    def __init__(self, function: func.FuncOp, declarations: dict[str, str]) -> None:
        super().__init__(function, declarations)
        ops = operations(function)
        self._buffers = sorted({number(op, "buffer") for op in ops if flag(op, "buffer")})
        # SASS does not show which accesses to shared memory were volatile, so all keep their order.
        is_exposed = any(isinstance(op, sass.AddressOf) and text(op, "space") == "shared" for op in ops)
        self._ordered = ("shared", "generic") if is_exposed else ("shared",)
        self._alignments: dict[str, int] = {}
        self._takes_parameter_address = any(
            isinstance(op, sass.AddressOf) and text(op, "space") == "parameter" for op in ops
        )
        self.lowerings |= CopyInstructions(self).lowerings | MatrixInstructions(self).lowerings
        self.lowerings |= {
            sass.Permute: lambda op, *given: self.call("llvm.nvvm.prmt", "i32", *given),
            sass.Dot: lambda op, *given: self.pure(op, f"dp4a.{text(op, 'types')}", given),
            sass.Float: self._float,
            sass.CompareFlushed: self._compare_flushed,
            sass.Approximate: self._approximate,
            sass.Convert: self._convert,
            sass.Special: self._special,
            sass.AddressOf: self._address_of,
            sass.IsIn: lambda op, address: self.pure(op, f"isspacep.{text(op, 'space')}", [address]),
            sass.Offset: lambda op, pointer, distance: self.offset(pointer, distance),
            sass.ToInteger: lambda op, pointer: self.cast("ptrtoint", pointer, "i64"),
            sass.Undefined: lambda op: Typed(result_type(op), "undef"),
            sass.Load: self._load,
            sass.Store: self._store,
            sass.Atomic: self._atomic,
            sass.Order: lambda op, *given: self.effect(op, f"{text(op, 'instruction')};", given),
            sass.Prefetch: lambda op, a: self.effect(op, f"prefetch.L{number(op, 'level')} [$0];", [a]),
            sass.Time: lambda op: self.effect(op, "mov.u64 $0, %globaltimer;", ()),
            sass.Trap: lambda op: self.effect(op, "trap;", ()),
            sass.Call: self._call,
            sass.Barrier: self._barrier,
            sass.ActiveMask: lambda op: self.effect(op, "activemask.b32 $0;", ()),
            sass.SyncWarp: lambda op, mask: self.effect(op, "bar.warp.sync $0;", [mask]),
            sass.Shuffle: self._shuffle,
            sass.Vote: self._vote,
            sass.Elect: lambda op, mask: self.effect(op, "elect.sync $0|$1, $2;", [mask]),
            sass.Match: lambda op, mask, a: self.effect(op, f"match.any.sync.b{a.type[1:]} $0, $1, $2;", [a, mask]),
            sass.Reduce: self._reduce,
        }

    def _float(self, op: Operation, *operands: Typed) -> Typed:
        if flag(op, "exponent"):  # with no rounding named, ptxas makes one instruction of the two again
            mul, factor = f"mul{flags(op, 'ftz')}", f"0f{127 + number(op, 'exponent') << 23:08x}"
            code = f"{{ .reg .f32 %part; {mul}.f32 %part, $1, $2; {mul}{flags(op, 'sat')}.f32 $0, %part, {factor}; }}"
            return self.assembly(code, ["float"], operands, PURE)[0]
        rounding = f".{text(op, 'rounding')}" * flag(op, "rounding")
        name = f"{text(op, 'operation')}{rounding}{flags(op, 'ftz', 'NaN', 'sat', 'relu')}"
        kind = str(op.results[0].type)
        return self.plain_float(op, operands) or self.pure(op, f"{name}.{_PAIRS.get(kind, kind)}", operands)

    def _compare_flushed(self, op: Operation, *operands: Typed) -> Typed:
        relation = text(op, "relation")
        name = {"ord": "num", "uno": "nan"}.get(relation, relation[1:] + "u" * (relation[0] == "u"))
        return self.pure(op, f"setp.{name}.ftz.f32", operands)

    def _approximate(self, op: Operation, a: Typed) -> Typed:
        # Of a constant, ptxas would work out the exact value, which is not always what the hardware gives.
        a = a if flag(op, "refined") else self.hidden(op.operands[0], a)
        function = text(op, "function")
        return self.pure(op, f"{function}.approx{'.ftz' * (function != 'tanh')}.{op.results[0].type}", [a])

    def _convert(self, op: Operation, *operands: Typed) -> Typed:
        source, target, rounding = text(op, "source"), text(op, "target"), text(op, "rounding")
        if (source, target) == ("bf16", "f32"):
            return self.cast("bitcast", self.binary("shl", self.cast("zext", operands[0], "i32"), 16), "float")
        mode = f".{rounding}{'i' * flag(op, 'integral')}" if rounding else ""
        return self.pure(op, f"cvt{mode}{flags(op, 'ftz', 'relu', 'satfinite')}.{target}.{source}", operands)

    def _special(self, op: Operation) -> Typed:
        register = text(op, "register")
        if register.partition(".")[0] not in _GEOMETRY:
            return self.assembly(f"mov.u32 $0, %{register};", ["i32"], (), PURE)[0]
        name = f"llvm.nvvm.read.ptx.sreg.{register}"
        self.declarations[name] = f"declare i32 @{name}()"
        limit = f"range(i32 0, {number(op, 'limit')}) " * flag(op, "limit")
        return self.emit("i32", f"call {limit}i32 @{name}()")

    def _address_of(self, op: Operation) -> Typed:
        if text(op, "space") == "parameter":
            first = f"{self.function.sym_name.data}_param_0".replace("$", "$$")
            return self.assembly(f"cvta.param.u64 $0, {first};", ["i64"], (), PURE)[0]
        pointer = Typed("ptr", "%local")
        if text(op, "space") != "local":
            pointer = Typed("ptr addrspace(1)", f'@"{text(op, "variable")}"') if flag(op, "variable") else self.shared()
        return self.cast("ptrtoint", self.cast("addrspacecast", pointer, "ptr"), "i64")

    def _pointer(self, op: Operation, address: Typed) -> Typed:
        space = text(op, "space")
        if space in ("global", "generic"):
            return self.cast("inttoptr", address, "ptr" if space == "generic" else "ptr addrspace(1)")
        if space == "constant":
            return self.offset(Typed("ptr addrspace(4)", f'@"{text(op, "bank")}"'), address)
        return self.offset(self.shared() if space == "shared" else Typed("ptr", "%local"), address)

    def _scopes(self, op: Operation) -> str:
        """Not `noalias` on a parameter, which would also promise that no other thread writes across a barrier."""
        if not flag(op, "buffer"):
            return ""
        scopes = {buffer: f'!{{!"buffer {buffer}", {_DOMAIN}}}' for buffer in self._buffers}
        own = scopes.pop(number(op, "buffer"))
        return f", !alias.scope !{{{own}}}, !noalias !{{{', '.join(scopes.values())}}}"

    def _qualifiers(self, op: Operation, kinds: Sequence[str]) -> str:
        """For an access that LLVM cannot spell, else nothing."""
        scope, cache, prefetch = text(op, "scope"), text(op, "cache"), number(op, "prefetch")
        if not (scope or cache or prefetch):
            return ""
        is_global = text(op, "space") == "global"
        order = f".relaxed.{scope}" * bool(scope) + ".global" * is_global
        policy = (".lu" * (not scope) if cache == "lu" else f".L1::{cache}") if cache else ""
        policy = policy.replace(".lu", ".cs") + ".nc" if flag(op, "read_only") and cache == "lu" else policy
        order += ".nc" * (flag(op, "read_only") and cache != "lu")
        fetch = f".L2::{prefetch}B" * (bool(prefetch) and is_global)
        return f"{order}{policy}{fetch}{f'.v{len(kinds)}' * (len(kinds) > 1)}.u{kinds[0][1:]}"

    def _keeps_order(self, op: Operation) -> bool:
        return text(op, "space") in self._ordered and not flag(op, "staged")

    def _load(self, op: Operation, address: Typed, distance: Typed | None = None) -> list[Typed]:
        kinds = result_types(op)
        size = size_of(kinds)
        if distance:
            align = size if distance.name.startswith("%") else min(size, self._alignments[address.name])
            return self.load(kinds, self.offset(address, distance), align)
        if qualifiers := self._qualifiers(op, kinds):
            code = f"ld{qualifiers} {group(0, len(kinds)) if kinds[1:] else '$0'}, [${len(kinds)}];"
            address = self.plain_address("global", address)
            words = self.assembly(code, ["i32"] * len(kinds), [address], EFFECT)
            return [self.cast("trunc", loaded, kinds[0]) for loaded in words]
        tail = self._scopes(op) + ", !invariant.load !{}" * flag(op, "read_only")
        align = number(op, "align", size)
        return self.load(kinds, self._pointer(op, address), align, volatile=self._keeps_order(op), tail=tail)

    def _store(self, op: Operation, address: Typed, *values: Typed) -> None:
        kinds = [value.type for value in values]
        if qualifiers := self._qualifiers(op, kinds):
            operands = [self.plain_address("global", address), *(self.cast("zext", value, "i32") for value in values)]
            self.effect(op, f"st{qualifiers} [$0], {group(1, len(values)) if values[1:] else '$1'};", operands)
        else:
            align = number(op, "align", size_of(kinds))
            self.store(values, self._pointer(op, address), align, volatile=self._keeps_order(op), tail=self._scopes(op))

    def _atomic(self, op: Operation, address: Typed, *values: Typed) -> list[Typed]:
        space, operation, name = text(op, "space"), text(op, "operation"), text(op, "type")
        name = f"b{name[1:]}" if operation in ("and", "or", "xor", "exch", "cas") else name
        name = f"noftz.{name}" if "x2" in name else name.replace("s", "u") if operation == "add" else name
        head = f"atom.{text(op, 'scope')}{f'.{space}' * (space != 'generic')}.{operation}.{name}"
        return self.effect(
            op, f"{head} $0, [$1], {places(2, len(values))};", [self.plain_address(space, address), *values]
        )

    def _call(self, op: Operation, *arguments: Typed) -> Typed:
        return self.call(text(op, "function"), result_type(op) if op.results else "void", *arguments)

    def _barrier(self, op: Operation, *operands: Typed) -> Typed:
        reduction = text(op, "reduction")
        if not reduction:
            return self.effect(
                op, f"bar.{'arrive' if flag(op, 'arrives') else 'sync'} {places(0, len(operands))};", operands
            )[0]
        name, kind = ("u32", "i32") if reduction == "popc" else ("pred", "i1")
        made = self.assembly(f"bar.red.{reduction}.{name} {places(0, 1 + len(operands))};", [kind], operands, EFFECT)
        return self.cast("zext", made[0], "i32")

    def _shuffle(self, op: Operation, mask: Typed, *operands: Typed) -> list[Typed]:
        return self.effect(op, f"shfl.sync.{text(op, 'mode')}.b32 $0|$1, {places(2, 4)};", [*operands, mask])

    def _vote(self, op: Operation, mask: Typed, truth: Typed) -> list[Typed]:
        mode = text(op, "mode")
        return self.effect(op, f"vote.sync.{mode}.{'b32' if mode == 'ballot' else 'pred'} $0, $1, $2;", [truth, mask])

    def _reduce(self, op: Operation, mask: Typed, a: Typed) -> list[Typed]:
        operation = text(op, "operation")
        name = "b32" if operation in ("and", "or", "xor") else text(op, "type")
        return self.effect(op, f"redux.sync.{operation}.{name} $0, $1, $2;", [a, mask])

    def _alignment(self, offset: int) -> int:
        """The largest that leaves a struct where it is. One that is used in place, as a tensor map is, may need it."""
        if self._takes_parameter_address:
            return math.gcd(TENSOR_MAP_BYTES, number(self.function, "parameters_at") + offset)
        return math.gcd(16, offset)

    def _parameter(self, index: int, argument: Value) -> str:
        made = self.values[argument] = Typed(llvm_type(argument.type), f"%p{index}")
        traits = ""
        if argument.type == sass.AGGREGATE:
            align = self._alignments[made.name] = self._alignment(integers(self.function, "parameter_offsets")[index])
            traits = f"byval([{integers(self.function, 'parameter_sizes')[index]} x i8]) align {align} "
        elif argument.type == sass.POINTER and (known := integers(self.function, "alignments")):
            size = integers(self.function, "buffer_bytes")[index : index + 1]
            traits = f"align {known[index]} " + "".join(f"dereferenceable({n}) " for n in size if n)
        return f"{made.type} {traits}{made.name}"

    def definition(self) -> str:
        parameters = ", ".join(self._parameter(*pair) for pair in enumerate(self.entry.args))
        bounds = [
            f'"nvvm.{name}"="{",".join(map(str, threads))}"'
            for name, attribute in (("maxntid", "max_threads"), ("reqntid", "required_threads"))
            if (threads := integers(self.function, attribute))
        ]
        self.start("entry")
        self.lines.append(f"  %local = alloca [{number(self.function, 'local_bytes')} x i8], align 16")
        self.emit("void", "br label %b0")
        self.write_blocks()
        head = f'define ptx_kernel void @"{self.function.sym_name.data}"({parameters}) convergent nounwind'
        return "\n".join([f"{head} {' '.join(bounds[-1:])} {{", *self.lines, "}"])


def for_gpu(module: ModuleOp) -> str:
    declarations = {}
    for data in (op for op in module.ops if isinstance(op, sass.Data)):
        kind = (
            "internal addrspace(4) constant"
            if text(data, "space") == "constant"
            else "addrspace(1) externally_initialized global"
        )
        declarations[text(data, "symbol")] = f'@"{text(data, "symbol")}" = {kind} {initializer(data)}, align 256'
    definitions = [_GpuWriter(function, declarations).definition() for function in kernels(module)]
    return "\n\n".join(['target triple = "nvptx64-nvidia-cuda"', "\n".join(declarations.values()), *definitions]) + "\n"
