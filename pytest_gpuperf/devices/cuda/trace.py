"""When the GPU worked, from CUPTI's activity records."""

import ctypes
import sys
from collections.abc import Callable, Iterable, Iterator
from contextlib import ExitStack, contextmanager
from functools import cache
from typing import Any

from pytest_gpuperf.devices.cuda import cupti

Span = tuple[int, int]  # on CUPTI's clock, which PyTorch's profiler changes from nanoseconds to the CPU's cycles

COPY, FILL, KERNEL = 1, 2, 10  # CUpti_ActivityKind
WITHIN_DEVICE = (5, 6, 7, 8)  # CUpti_ActivityMemcpyKind. Other copies are as fast as the host is
_FORCED = 1
_BUFFER_BYTES = 1 << 20

_Size = ctypes.POINTER(ctypes.c_size_t)
_Lend = ctypes.CFUNCTYPE(None, ctypes.POINTER(ctypes.c_void_p), _Size, _Size)
_Read = ctypes.CFUNCTYPE(None, ctypes.c_void_p, ctypes.c_uint32, ctypes.c_void_p, ctypes.c_size_t, ctypes.c_size_t)


class Record(ctypes.Structure):
    """How the records of all three kinds begin."""

    _fields_ = (
        ("kind", ctypes.c_uint32),
        ("copy_kind", ctypes.c_uint8),
        ("others", ctypes.c_uint8 * 11),
        ("start", ctypes.c_uint64),
        ("end", ctypes.c_uint64),
    )


def covered(spans: Iterable[Span]) -> int:
    """Work that overlaps counts once."""
    total = reached = 0
    for start, end in sorted(spans):
        total += max(0, end - max(start, reached))
        reached = max(reached, end)
    return total


class _Cupti:
    """Its functions return 0 for success."""

    def __init__(self, library: ctypes.CDLL) -> None:
        self._library = library
        self._callbacks = _Lend(self._lend), _Read(self._read)
        self._lent: dict[int, object] = {}
        self._spans: list[Span] = []
        self._was_interrupted = False

    def _lend(self, address: Any, size: Any, most_records: Any) -> None:
        buffer = (ctypes.c_uint64 * (_BUFFER_BYTES // 8))()
        self._lent[ctypes.addressof(buffer)] = buffer
        address[0], size[0], most_records[0] = ctypes.addressof(buffer), _BUFFER_BYTES, 0

    def _read(self, _context: int, _stream: int, address: int, _size: int, used: int) -> None:
        at = ctypes.POINTER(Record)()
        arguments = ctypes.c_void_p(address), ctypes.c_size_t(used), ctypes.byref(at)
        while not self._library.cuptiActivityGetNextRecord(*arguments):
            record = at.contents
            if record.kind in (FILL, KERNEL) or (record.kind == COPY and record.copy_kind in WITHIN_DEVICE):
                self._spans.append((record.start, record.end))
        self._lent.pop(address, None)

    def _keep_interrupts(self, undo: ExitStack) -> None:
        """A Ctrl-C that comes in a callback cannot be raised through C, and Python would only print it."""
        usual = sys.unraisablehook

        def hook(unraisable: "sys.UnraisableHookArgs") -> None:
            if unraisable.exc_type is KeyboardInterrupt:
                self._was_interrupted = True
            else:
                usual(unraisable)

        undo.callback(setattr, sys, "unraisablehook", usual)
        sys.unraisablehook = hook

    def start(self, undo: ExitStack) -> bool:
        """CUPTI serves one client at a time."""
        library, subscriber = self._library, ctypes.c_void_p()
        if not cupti.Subscription.is_held:
            if library.cuptiSubscribe(ctypes.byref(subscriber), None, None):
                return False
            undo.callback(library.cuptiUnsubscribe, subscriber)
        if library.cuptiActivityRegisterCallbacks(*self._callbacks):
            return False
        self._keep_interrupts(undo)
        undo.callback(self.take)
        for kind in (COPY, FILL, KERNEL):
            if library.cuptiActivityEnable(kind):
                return False
            undo.callback(library.cuptiActivityDisable, kind)
        return True

    def take(self) -> int | None:
        """The ticks of work since the last call. None if some is missing or untimed, which would read as less work."""
        dropped = ctypes.c_size_t()
        failed = self._library.cuptiActivityFlushAll(_FORCED)
        self._library.cuptiActivityGetNumDroppedRecords(None, 0, ctypes.byref(dropped))
        spans, self._spans = self._spans, []
        if self._was_interrupted:
            self._was_interrupted = False
            raise KeyboardInterrupt
        return None if failed or dropped.value or not all(map(all, spans)) else covered(spans)


@cache
def _cupti() -> _Cupti | None:
    """For as long as the process lives, since CUPTI keeps the callbacks."""
    library = cupti.library()
    return _Cupti(library) if library else None


def has_cupti() -> bool:
    return _cupti() is not None


@contextmanager
def tracing() -> Iterator[Callable[[], int | None] | None]:
    """Gives `_Cupti.take`, or None if CUPTI is missing or taken."""
    tracer = _cupti()
    with ExitStack() as undo:
        yield tracer.take if tracer and tracer.start(undo) else None
