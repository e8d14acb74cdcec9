"""Instructions that a thread on the CPU leaves to the worker. Their operands and results pass through its frame."""

from xdsl.ir import Operation

from pytest_gpuperf.sass import dialect as sass
from pytest_gpuperf.sass.dialect import number
from pytest_gpuperf.sass.llvm.layout import Context, Frame, Service, Site, State
from pytest_gpuperf.sass.llvm.suspension import service_of
from pytest_gpuperf.sass.llvm.thread import CONTEXT, FRAME, ThreadWriter
from pytest_gpuperf.sass.llvm.writer import Typed, result_types, word
from pytest_gpuperf.sass.machine import ALL_LANES

# The lanes of a warp ask for these together.
_FOR_WARPS = (Service.BARRIER, Service.MULTIPLY_TILES)
# These start before later warps run, so that a missing barrier before them shows.
_URGENT = (Service.BULK_COPY, Service.TENSOR_COPY)


class Requests:
    def __init__(self, writer: ThreadWriter) -> None:
        self._w = writer

    def ask(self, op: Operation, *operands: Typed) -> list[Typed]:
        w, service = self._w, service_of(op)
        assert service
        words = w.put_words(operands, w.request_offset)
        w.put(word(len(w.sites)), FRAME, Frame.site.offset)
        settings = {name: value for name, value in sass.settings_of(op).items() if value is not None}
        w.sites.append(Site(service, number(op, "at"), words, settings))
        if service in _URGENT:
            w.put(word(1), CONTEXT, Context.is_urgent.offset)
        if service in _FOR_WARPS:
            w.suspend(State.EXCHANGE, word(ALL_LANES))
        w.suspend(State.ASKING)
        return [self._result(kind, index) for index, kind in enumerate(result_types(op))]

    def _result(self, kind: str, index: int) -> Typed:
        """No operation has more words in its results than in its operands."""
        w = self._w
        return w.cast("trunc", w.get("i64" if kind == "i64" else "i32", FRAME, w.request_offset + 4 * index), kind)
