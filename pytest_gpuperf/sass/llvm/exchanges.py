"""Barriers and exchanges on the CPU. Each lane posts its operands and waits, then works out its own result."""

from collections.abc import Callable

from xdsl.ir import Operation

from pytest_gpuperf.sass import dialect as sass
from pytest_gpuperf.sass.dialect import flag, text
from pytest_gpuperf.sass.llvm.layout import Frame, State
from pytest_gpuperf.sass.llvm.thread import FRAME, ThreadWriter
from pytest_gpuperf.sass.llvm.writer import Lowering, Typed, word

_NEUTRAL = {"and": -1, "umin": -1, "smin": 2**31 - 1, "smax": -(2**31)}


class Exchanges:
    def __init__(self, writer: ThreadWriter) -> None:
        self._w = writer
        self.lowerings: dict[type[Operation], Lowering] = {
            sass.Yield: lambda op: writer.suspend(State.SPINNING if flag(op, "spins") else State.CONVERGE),
            sass.ActiveMask: lambda op: writer.suspend(State.CONVERGE),
            sass.SyncWarp: lambda op, mask: writer.suspend(State.EXCHANGE, mask),
            sass.Barrier: self._barrier,
            sass.Shuffle: self._shuffle,
            sass.Vote: self._vote,
            sass.Elect: self._elect,
            sass.Match: self._match,
            sass.Reduce: self._reduce,
        }

    def _over_group(self, group: Typed, start: int, step: Callable[[Typed, Typed], Typed]) -> Typed:
        def for_members(lane: Typed, so_far: Typed) -> list[Typed]:
            is_member = self._w.cast("trunc", self._w.binary("lshr", group, lane), "i1")
            return [self._w.select(is_member, step(lane, so_far), so_far)]

        return self._w.repeat(32, [word(start)], for_members)[0]

    def _lanes_where(self, group: Typed, test: Callable[[Typed], Typed]) -> Typed:
        w = self._w
        return self._over_group(
            group,
            0,
            lambda lane, lanes: w.binary("or", lanes, w.binary("shl", w.cast("zext", test(lane), "i32"), lane)),
        )

    def _barrier(self, op: Operation, *operands: Typed) -> Typed:
        """For the whole block."""
        w, reduction = self._w, text(op, "reduction")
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
        distance, bounds = w.binary("and", w.posted(w.lane, 1), 31), w.posted(w.lane, 2)
        segment = w.binary("and", w.binary("lshr", bounds, 8), 31)
        first, within = w.binary("and", w.lane, segment), w.binary("xor", segment, 31)
        last = w.binary("or", first, w.binary("and", bounds, within))
        if mode == "idx":
            source = w.binary("or", first, w.binary("and", distance, within))
        else:
            source = w.binary({"up": "sub", "down": "add", "bfly": "xor"}[mode], w.lane, distance)
        in_range = w.compare("sge" if mode == "up" else "sle", source, last)
        return [w.posted(w.select(in_range, source, w.lane)), in_range]

    def _vote(self, op: Operation, mask: Typed, truth: Typed) -> Typed:
        w = self._w
        group = w.suspend(State.EXCHANGE, mask, [truth])
        ballot = self._lanes_where(group, lambda lane: w.compare("ne", w.posted(lane), 0))
        some, every = w.compare("ne", ballot, 0), w.compare("eq", ballot, group)
        return {"ballot": ballot, "any": some, "all": every, "uni": w.compare("eq", some, every)}[text(op, "mode")]

    def _elect(self, op: Operation, mask: Typed) -> list[Typed]:
        w = self._w
        lowest = w.intrinsic("cttz", w.suspend(State.EXCHANGE, mask), Typed("i1", "false"))
        return [lowest, w.compare("eq", lowest, w.lane)]

    def _match(self, op: Operation, mask: Typed, value: Typed) -> Typed:
        w = self._w
        wide = w.cast("zext", value, "i64")
        group = w.suspend(State.EXCHANGE, mask, [w.cast("trunc", wide, "i32"), w.high(wide)])

        def of(lane: Typed) -> Typed:
            return w.pack(w.posted(lane), w.posted(lane, 1))

        return self._lanes_where(group, lambda lane: w.compare("eq", of(lane), of(w.lane)))

    def _reduce(self, op: Operation, mask: Typed, value: Typed) -> Typed:
        w, operation = self._w, text(op, "operation")
        group = w.suspend(State.EXCHANGE, mask, [value])
        combine, name = (
            (w.intrinsic, text(op, "type")[0] + operation) if operation in ("min", "max") else (w.binary, operation)
        )
        return self._over_group(
            group, _NEUTRAL.get(name, 0), lambda lane, so_far: combine(name, so_far, w.posted(lane))
        )
