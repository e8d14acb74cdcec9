"""A warp's matrices on the CPU. The four lanes of a quad hold a row between them, or a column of B."""

from collections.abc import Sequence
from typing import NamedTuple

from xdsl.ir import Operation

from pytest_gpuperf.sass import dialect as sass
from pytest_gpuperf.sass.dialect import flag, inputs_of, number, text
from pytest_gpuperf.sass.llvm.layout import MAILBOX_BYTES, State
from pytest_gpuperf.sass.llvm.numbers import TF32_BITS, Numbers, real
from pytest_gpuperf.sass.llvm.thread import ThreadWriter
from pytest_gpuperf.sass.llvm.writer import Lowering, Typed


class _Product(NamedTuple):
    a_type: str
    b_type: str
    slabs: int  # of eight rows
    b_registers: int  # A has as many for each slab

    @property
    def function(self) -> str:
        return f"products.{'.'.join(map(str, self))}"

    @property
    def sums_type(self) -> str:
        return f"[{2 * self.slabs} x double]"


class Matrices:
    def __init__(self, writer: ThreadWriter) -> None:
        self._w, self._numbers = writer, Numbers(writer)
        self.lowerings: dict[type[Operation], Lowering] = {
            sass.LoadMatrices: self._load,
            sass.StoreMatrices: self._store,
            sass.Transpose: self._transpose,
            sass.MultiplyMatrices: self._multiply,
        }

    def _posted_half(self, lane: Typed, index: Typed) -> Typed:
        w = self._w
        return w.get("i16", w.inbox, w.binary("add", w.binary("mul", lane, MAILBOX_BYTES), w.binary("shl", index, 1)))

    def _load(self, op: Operation, mask: Typed, address: Typed) -> list[Typed]:
        """Eight lanes fetch each matrix's rows. A lane gets two neighbours in a row, or if transposed in a column."""
        w, count = self._w, len(op.results)
        with w.when(w.compare("ult", w.lane, 8 * count)) as row:
            row += w.load(["i32"] * 4, w.locate(op, "shared", address, 16), 1)
        w.suspend(State.EXCHANGE, mask, row)
        quad, place = w.binary("lshr", w.lane, 2), w.binary("and", w.lane, 3)
        if not flag(op, "transposed"):
            return [w.posted(w.binary("add", quad, 8 * matrix), place) for matrix in range(count)]

        def element(matrix: int, half: int) -> Typed:
            return self._posted_half(w.binary("add", w.binary("shl", place, 1), 8 * matrix + half), quad)

        return [self._numbers.joined(element(matrix, 0), element(matrix, 1)) for matrix in range(count)]

    def _store(self, op: Operation, mask: Typed, address: Typed, *words: Typed) -> None:
        """The way back: eight lanes gather each matrix's rows."""
        w = self._w
        w.suspend(State.EXCHANGE, mask, words)
        with w.when(w.compare("ult", w.lane, 8 * len(words))):
            matrix, row = w.binary("lshr", w.lane, 3), w.binary("and", w.lane, 7)
            if flag(op, "transposed"):
                half = w.binary("or", w.binary("shl", matrix, 1), w.binary("and", row, 1))
                place = w.binary("lshr", row, 1)
                values = [self._posted_half(w.binary("add", place, 4 * quad), half) for quad in range(8)]
            else:
                values = [w.posted(w.binary("add", w.binary("shl", row, 2), place), matrix) for place in range(4)]
            w.store(values, w.locate(op, "shared", w.use(op.operands[1]), 16), 1)
        w.suspend(State.EXCHANGE, w.use(op.operands[0]))  # so that no lane reads before all have stored

    def _transpose(self, op: Operation, mask: Typed, pair: Typed) -> Typed:
        w = self._w
        w.suspend(State.EXCHANGE, mask, [pair])
        first = w.binary("or", w.binary("shl", w.binary("and", w.lane, 3), 3), w.binary("lshr", w.lane, 3))
        count = w.binary("shl", w.binary("and", w.lane, 4), 2)
        pairs = (w.posted(w.binary("add", first, below)) for below in (0, 4))
        return self._numbers.joined(*(w.cast("trunc", w.binary("lshr", each, count), "i16") for each in pairs))

    def _elements(self, register: Typed, name: str) -> list[Typed]:
        """As doubles, which hold the sums of integers exactly too."""
        w = self._w
        if name == "f64":
            return [w.cast("bitcast", register, "double")]
        if name == "s32":
            return [w.cast("sitofp", register, "double")]
        if name in ("s8", "u8"):
            parts = [w.cast("trunc", w.binary("lshr", register, count), "i8") for count in range(0, 32, 8)]
            return [w.cast(f"{name[0]}itofp", part, "double") for part in parts]
        if name in ("f16", "bf16"):
            return [self._numbers.widened(half, name) for half in self._numbers.halves(register)]
        bits = w.binary("and", register, TF32_BITS if name == "tf32" else -1)
        return [self._numbers.widened(w.cast("bitcast", bits, "float"), "f32")]

    def _posted_elements(self, lane: Typed, register: int, name: str) -> list[Typed]:
        w = self._w
        return self._elements(w.posted(lane, 2 * register, "i64") if name == "f64" else w.posted(lane, register), name)

    def _add_products(self, product: _Product, register: int, starts: Sequence[Typed]) -> Sequence[Typed]:
        """Of one register of B, in the order of the depth. A lane's sums are two neighbours in a row of each slab."""
        w, slabs = self._w, product.slabs

        def step(place: Typed, *sums: Typed) -> list[Typed]:
            row = w.binary("or", w.binary("and", w.lane, 28), place)
            column = w.binary("or", w.binary("shl", w.binary("and", w.lane, 3), 3), place)
            a = [self._posted_elements(row, slabs * register + slab, product.a_type) for slab in range(slabs)]
            of_b = slabs * product.b_registers + register
            b = [self._posted_elements(w.binary("add", column, later), of_b, product.b_type) for later in (0, 4)]
            totals = list(sums)
            for at in range(len(totals)):
                for x, y in zip(a[at // 2], b[at % 2], strict=True):
                    totals[at] = w.intrinsic("fma" if product.a_type == "f64" else "fmuladd", x, y, totals[at])
            return totals

        return w.repeat(4, starts, step)

    def _declare(self, product: _Product) -> None:
        w = self._w
        if product.function in w.declarations:
            return
        outer = w.lines, w.label, w.inbox, w.lane
        w.lines, w.inbox, w.lane = [], Typed("ptr", "%inbox"), Typed("i32", "%lane")
        starts = [Typed("double", f"%start{at}") for at in range(2 * product.slabs)]
        w.start("entry")
        sums: Sequence[Typed] = starts
        for register in range(product.b_registers):
            sums = self._add_products(product, register, sums)
        result = Typed(product.sums_type, "poison")
        for at, total in enumerate(sums):
            result = w.emit(result.type, f"insertvalue {result}, {total}, {at}")
        parameters = ", ".join(map(str, [w.inbox, w.lane, *starts]))
        head = f"define internal {result.type} @{product.function}({parameters}) noinline {{"
        w.declarations[product.function] = "\n".join([head, *w.lines, f"  ret {result}", "}"])
        w.lines, w.label, w.inbox, w.lane = outer

    def _sums(self, product: _Product, starts: Sequence[Typed]) -> list[Typed]:
        w = self._w
        self._declare(product)
        sums = w.call(product.function, product.sums_type, w.inbox, w.lane, *starts, declare=False)
        return [w.emit("double", f"extractvalue {sums}, {at}") for at in range(len(starts))]

    def _multiply(self, op: Operation, mask: Typed, *registers: Typed) -> list[Typed]:
        """Narrow floats are summed as doubles and rounded once. A tensor core truncates, at undocumented points."""
        w, count, kind, slabs = self._w, len(op.results), text(op, "sums"), number(op, "rows") // 8
        factors = registers[:-count]
        w.suspend(State.EXCHANGE, mask, factors)
        product = _Product(text(op, "a_type"), text(op, "b_type"), slabs, len(factors) // (slabs + 1))
        starts = [start for value in inputs_of(op)[-count:] for start in self._elements(w.use(value), kind)]
        if kind == "f64":  # a chain of fused steps from C on
            return [w.cast("bitcast", total, "i64") for total in self._sums(product, starts)]
        products = self._sums(product, [real("double", 0)] * len(starts))
        sums = [w.binary("fadd", *terms) for terms in zip(products, starts, strict=True)]
        if kind == "s32" and flag(op, "satfinite"):
            return [w.call("llvm.fptosi.sat.i32.f64", "i32", total) for total in sums]
        if kind == "s32":
            return [w.cast("trunc", w.cast("fptosi", total, "i64"), "i32") for total in sums]
        results = [self._numbers.narrowed(total, kind, "rn") for total in sums]
        if kind == "f16":
            return [self._numbers.joined(*results[:2]), self._numbers.joined(*results[2:])]
        return list(map(self._numbers.canonical, results))
