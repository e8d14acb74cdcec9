"""Barriers and exchanges on the CPU. Each lane posts its operands and waits, then works out its own result."""

from collections.abc import Callable, Sequence

from xdsl.ir import Operation

from pytest_gpuperf.errors import LiftError
from pytest_gpuperf.sass import dialect as sass
from pytest_gpuperf.sass.dialect import flag, number, text
from pytest_gpuperf.sass.llvm.layout import MAILBOX_BYTES, Frame, State
from pytest_gpuperf.sass.llvm.numbers import Numbers, real
from pytest_gpuperf.sass.llvm.thread import FRAME, ThreadWriter
from pytest_gpuperf.sass.llvm.writer import Lowering, Typed, word

_NEUTRAL = {"and": -1, "umin": -1, "smin": 2**31 - 1, "smax": -(2**31)}


class Exchanges:
    def __init__(self, writer: ThreadWriter) -> None:
        self._w, self._numbers = writer, Numbers(writer)
        self.lowerings: dict[type[Operation], Lowering] = {
            sass.Yield: lambda op: writer.suspend(State.SPINNING if flag(op, "spins") else State.CONVERGE),
            sass.ActiveMask: lambda op: writer.suspend(State.CONVERGE),
            sass.SyncWarp: lambda op, mask: writer.suspend(State.EXCHANGE, mask),
            sass.Barrier: self._barrier,
            sass.Shuffle: self._shuffle,
            sass.Vote: self._vote,
            sass.Match: self._match,
            sass.Reduce: self._reduce,
            sass.LoadMatrices: self._load_matrices,
            sass.Transpose: self._transpose,
            sass.MultiplyMatrices: self._multiply_matrices,
        }

    def _posted(self, lane: Typed, index: Typed | int = 0) -> Typed:
        w = self._w
        offset = 4 * index if isinstance(index, int) else w.binary("shl", index, 2)
        return w.get("i32", w.inbox, w.binary("add", w.binary("mul", lane, MAILBOX_BYTES), offset))

    def _repeat(self, count: int, starts: Sequence[Typed], step: Callable[..., Sequence[Typed]]) -> Sequence[Typed]:
        """`step` takes a counter and the values so far, and must not branch."""
        w = self._w
        before, loop, after = w.label, w.fresh("loop"), w.fresh("after")
        w.emit("void", f"br label %{loop}")
        w.start(loop)
        first_line, starts = len(w.lines), [word(0), *starts]
        counter, *values = (w.emit(start.type, f"phi {start.type} [{start.name}, %{before}]") for start in starts)
        results = [w.binary("add", counter, 1), *step(counter, *values)]
        for line, result in enumerate(results, first_line):
            w.lines[line] += f", [{result.name}, %{loop}]"
        w.emit("void", f"br {w.compare('ult', results[0], count)}, label %{loop}, label %{after}")
        w.start(after)
        return results[1:]

    def _over_group(self, group: Typed, start: int, step: Callable[[Typed, Typed], Typed]) -> Typed:
        def for_members(lane: Typed, so_far: Typed) -> list[Typed]:
            is_member = self._w.cast("trunc", self._w.binary("lshr", group, lane), "i1")
            return [self._w.select(is_member, step(lane, so_far), so_far)]

        return self._repeat(32, [word(start)], for_members)[0]

    def _lanes_where(self, group: Typed, test: Callable[[Typed], Typed]) -> Typed:
        w = self._w
        return self._over_group(
            group,
            0,
            lambda lane, lanes: w.binary("or", lanes, w.binary("shl", w.cast("zext", test(lane), "i32"), lane)),
        )

    def _barrier(self, op: Operation, *operands: Typed) -> Typed:
        w, reduction = self._w, text(op, "reduction")
        if len(operands) > 1 + bool(reduction):
            raise LiftError(f"the barrier at 0x{number(op, 'at'):04x} is for only some of a block's threads")
        arrived = w.suspend(State.BARRIER, sent=operands[1:])
        count = w.get("i32", FRAME, Frame.count.offset)
        if reduction in ("and", "or"):
            return w.cast(
                "zext", w.compare("eq", count, arrived) if reduction == "and" else w.compare("ne", count, 0), "i32"
            )
        return count

    def _shuffle(self, op: Operation, mask: Typed, *operands: Typed) -> list[Typed]:
        w, mode = self._w, text(op, "mode")
        w.suspend(State.EXCHANGE, mask, operands)
        distance, bounds = w.binary("and", self._posted(w.lane, 1), 31), self._posted(w.lane, 2)
        segment = w.binary("and", w.binary("lshr", bounds, 8), 31)
        first, within = w.binary("and", w.lane, segment), w.binary("xor", segment, 31)
        last = w.binary("or", first, w.binary("and", bounds, within))
        if mode == "idx":
            source = w.binary("or", first, w.binary("and", distance, within))
        else:
            source = w.binary({"up": "sub", "down": "add", "bfly": "xor"}[mode], w.lane, distance)
        in_range = w.compare("sge" if mode == "up" else "sle", source, last)
        return [self._posted(w.select(in_range, source, w.lane)), in_range]

    def _vote(self, op: Operation, mask: Typed, truth: Typed) -> Typed:
        w = self._w
        group = w.suspend(State.EXCHANGE, mask, [truth])
        ballot = self._lanes_where(group, lambda lane: w.compare("ne", self._posted(lane), 0))
        some, every = w.compare("ne", ballot, 0), w.compare("eq", ballot, group)
        return {"ballot": ballot, "any": some, "all": every, "uni": w.compare("eq", some, every)}[text(op, "mode")]

    def _match(self, op: Operation, mask: Typed, value: Typed) -> Typed:
        w = self._w
        wide = w.cast("zext", value, "i64")
        group = w.suspend(State.EXCHANGE, mask, [w.cast("trunc", wide, "i32"), w.high(wide)])

        def of(lane: Typed) -> Typed:
            return w.pack(self._posted(lane), self._posted(lane, 1))

        return self._lanes_where(group, lambda lane: w.compare("eq", of(lane), of(w.lane)))

    def _reduce(self, op: Operation, mask: Typed, value: Typed) -> Typed:
        w, operation = self._w, text(op, "operation")
        group = w.suspend(State.EXCHANGE, mask, [value])
        combine, name = (
            (w.intrinsic, text(op, "type")[0] + operation) if operation in ("min", "max") else (w.binary, operation)
        )
        return self._over_group(
            group, _NEUTRAL.get(name, 0), lambda lane, so_far: combine(name, so_far, self._posted(lane))
        )

    def _load_matrices(self, op: Operation, mask: Typed, address: Typed) -> list[Typed]:
        """Eight lanes fetch each matrix's rows. A lane gets two neighbours in a row, or if transposed in a column."""
        w, count = self._w, len(op.results)
        with w.when(w.compare("ult", w.lane, 8 * count)) as row:
            row += w.load(["i32"] * 4, w.locate(op, "shared", address, 16), 1)
        w.suspend(State.EXCHANGE, mask, row)
        quad, place = w.binary("lshr", w.lane, 2), w.binary("and", w.lane, 3)
        if not flag(op, "transposed"):
            return [self._posted(w.binary("add", quad, 8 * matrix), place) for matrix in range(count)]

        def element(matrix: int, half: int) -> Typed:
            lane = w.binary("add", w.binary("shl", place, 1), 8 * matrix + half)
            return w.get(
                "i16", w.inbox, w.binary("add", w.binary("mul", lane, MAILBOX_BYTES), w.binary("shl", quad, 1))
            )

        return [self._numbers.joined(element(matrix, 0), element(matrix, 1)) for matrix in range(count)]

    def _transpose(self, op: Operation, mask: Typed, pair: Typed) -> Typed:
        """The four lanes of a quad hold a row between them."""
        w = self._w
        w.suspend(State.EXCHANGE, mask, [pair])
        first = w.binary("or", w.binary("shl", w.binary("and", w.lane, 3), 3), w.binary("lshr", w.lane, 3))
        count = w.binary("shl", w.binary("and", w.lane, 4), 2)
        pairs = (self._posted(w.binary("add", first, below)) for below in (0, 4))
        return self._numbers.joined(*(w.cast("trunc", w.binary("lshr", each, count), "i16") for each in pairs))

    def _elements(self, packed: Typed, name: str) -> list[Typed]:
        if name in ("f16", "bf16"):
            return [self._numbers.widened(half, name) for half in self._numbers.halves(packed)]
        bits = self._w.binary("and", packed, -(1 << 13) if name == "tf32" else -1)
        return [self._numbers.widened(self._w.cast("bitcast", bits, "float"), "f32")]

    def _products(self, name: str, depth_words: int) -> str:
        """Declares a function for a lane's four sums: two neighbours in a row of D, and those eight rows below.

        The four lanes of a quad hold a row of A between them, or a column of B.
        """
        w, function = self._w, f"products.{name}.{depth_words}"

        def step(part: Typed, *sums: Typed) -> list[Typed]:
            row = w.binary("or", w.binary("and", w.lane, 28), part)
            columns = w.binary("or", w.binary("shl", w.binary("and", w.lane, 3), 3), part)
            totals = list(sums)
            for k in range(depth_words):
                a = [self._elements(self._posted(row, 2 * k + lower), name) for lower in (0, 1)]
                b = [
                    self._elements(self._posted(w.binary("add", columns, n), 2 * depth_words + k), name) for n in (0, 4)
                ]
                for at in range(4):
                    for x, y in zip(a[at // 2], b[at % 2], strict=True):
                        totals[at] = w.intrinsic("fmuladd", x, y, totals[at])
            return totals

        if function not in w.declarations:
            outer = w.lines, w.label, w.inbox, w.lane
            w.lines, w.inbox, w.lane = [], Typed("ptr", "%inbox"), Typed("i32", "%lane")
            w.start("entry")
            result = Typed("[4 x double]", "poison")
            for at, total in enumerate(self._repeat(4, [real("double", 0)] * 4, step)):
                result = w.emit(result.type, f"insertvalue {result}, {total}, {at}")
            head = f"define internal {result.type} @{function}({w.inbox}, {w.lane}) noinline {{"
            w.declarations[function] = "\n".join([head, *w.lines, f"  ret {result}", "}"])
            w.lines, w.label, w.inbox, w.lane = outer
        return function

    def _multiply_matrices(self, op: Operation, mask: Typed, *words: Typed) -> list[Typed]:
        """Summed as doubles and rounded once. A tensor core truncates, at points that are not documented."""
        w, count, kind = self._w, len(op.results), text(op, "sums")
        w.suspend(State.EXCHANGE, mask, words[:-count])
        function = self._products(text(op, "type"), (len(words) - count) // 3)
        products = w.call(function, "[4 x double]", w.inbox, w.lane, declare=False)
        starts = [
            start for value in op.operands[1:][: len(words)][-count:] for start in self._elements(w.use(value), kind)
        ]
        sums = [w.binary("fadd", w.emit("double", f"extractvalue {products}, {at}"), s) for at, s in enumerate(starts)]
        results = [self._numbers.narrowed(total, kind, "rn") for total in sums]
        if kind == "f16":
            return [self._numbers.joined(*results[:2]), self._numbers.joined(*results[2:])]
        return list(map(self._numbers.canonical, results))
