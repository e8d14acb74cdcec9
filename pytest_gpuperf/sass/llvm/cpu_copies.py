"""A thread's `cp.async` on the CPU. copies.ll holds each copy back until the thread waits for it."""

from xdsl.ir import Operation

from pytest_gpuperf.sass import dialect as sass
from pytest_gpuperf.sass.dialect import number
from pytest_gpuperf.sass.llvm.layout import Frame
from pytest_gpuperf.sass.llvm.thread import CONTEXT, FRAME, ThreadWriter
from pytest_gpuperf.sass.llvm.writer import Lowering, Typed, word


class Copies:
    def __init__(self, writer: ThreadWriter) -> None:
        self._w = writer
        self.lowerings: dict[type[Operation], Lowering] = {
            sass.Copy: self._copy,
            sass.CommitCopies: self._commit,
            sass.WaitForCopies: self._wait,
        }

    def _copy(self, op: Operation, target: Typed, source: Typed, copies: Typed) -> None:
        w, size = self._w, number(op, "size")
        count = w.select(copies, word(size), word(0)) if copies.type == "i1" else copies
        with w.when(w.compare("ne", count, 0)) as loaded:
            loaded += w.load([f"i{8 * size}"], w.locate(op, "global", source, size), 1)
        bits = w.binary("shl", w.cast("zext", count, loaded[0].type), 3)
        kept = w.binary("xor", w.binary("shl", Typed(bits.type, "-1"), bits), -1)
        value = w.select(w.compare("eq", count, size), loaded[0], w.binary("and", loaded[0], kept))
        pointer = w.locate(op, "shared", target, size)
        w.call("start_copy", "void", FRAME, CONTEXT, pointer, w.cast("zext", value, "i128"), word(size), declare=False)

    def _commit(self, op: Operation) -> None:
        w = self._w
        w.put(w.binary("add", w.get("i32", FRAME, Frame.copy_groups.offset), 1), FRAME, Frame.copy_groups.offset)

    def _wait(self, op: Operation) -> None:
        w = self._w
        copies = w.get("i32", FRAME, Frame.copies.offset)
        due = w.binary("sub", w.get("i32", FRAME, Frame.copy_groups.offset), number(op, "pending"))
        w.call("land_copies", "void", FRAME, CONTEXT, copies, due, declare=False)
