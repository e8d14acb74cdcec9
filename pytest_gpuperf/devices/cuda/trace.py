"""When the GPU worked, from CUPTI's activity records.

NVIDIA's cupti-python is not used: its release for CUDA 13.0, which PyTorch pins, has no wheel for Python 3.14.
"""

import ctypes
from collections.abc import Callable, Iterable, Iterator
from contextlib import ExitStack, contextmanager
from functools import cache
from typing import Any

from cuda.pathfinder import DynamicLibNotFoundError, load_nvidia_dynamic_lib

Span = tuple[int, int]  # on CUPTI's clock, which PyTorch's profiler changes from nanoseconds to the CPU's cycles

COPY, FILL, KERNEL = 1, 2, 10  # CUpti_ActivityKind
WITHIN_DEVICE = 8  # CUpti_ActivityMemcpyKind. Other copies are as fast as the host is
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
    def __init__(self, library: ctypes.CDLL) -> None:
        self._library = library
        self._callbacks = _Lend(self._lend), _Read(self._read)
        self._lent: dict[int, object] = {}
        self._spans: list[Span] = []

    def _lend(self, address: Any, size: Any, most_records: Any) -> None:
        buffer = (ctypes.c_uint64 * (_BUFFER_BYTES // 8))()
        self._lent[ctypes.addressof(buffer)] = buffer
        address[0], size[0], most_records[0] = ctypes.addressof(buffer), _BUFFER_BYTES, 0

    def _read(self, _context: int, _stream: int, address: int, _size: int, used: int) -> None:
        at = ctypes.POINTER(Record)()
        arguments = ctypes.c_void_p(address), ctypes.c_size_t(used), ctypes.byref(at)
        while not self._library.cuptiActivityGetNextRecord(*arguments):
            record = at.contents
            is_work = record.kind in (FILL, KERNEL) or (record.kind, record.copy_kind) == (COPY, WITHIN_DEVICE)
            if is_work and record.start:  # 0 if it was not timed
                self._spans.append((record.start, record.end))
        self._lent.pop(address, None)

    def start(self, undo: ExitStack) -> bool:
        """CUPTI serves one client at a time, and returns 0 for success."""
        library, subscriber = self._library, ctypes.c_void_p()
        if library.cuptiSubscribe(ctypes.byref(subscriber), None, None):
            return False
        undo.callback(library.cuptiUnsubscribe, subscriber)
        if library.cuptiActivityRegisterCallbacks(*self._callbacks):
            return False
        undo.callback(self.take)
        for kind in (COPY, FILL, KERNEL):
            if library.cuptiActivityEnable(kind):
                return False
            undo.callback(library.cuptiActivityDisable, kind)
        return True

    def take(self) -> int:
        self._library.cuptiActivityFlushAll(_FORCED)
        spans, self._spans = self._spans, []
        return covered(spans)


@cache
def _cupti() -> _Cupti | None:
    """For as long as the process lives, since CUPTI keeps the callbacks."""
    try:
        return _Cupti(ctypes.CDLL(load_nvidia_dynamic_lib("cupti").abs_path))
    except (DynamicLibNotFoundError, OSError):
        return None


@contextmanager
def tracing() -> Iterator[Callable[[], int] | None]:
    """Gives a function for the ticks of work that ended since its last call; None if CUPTI is missing or taken."""
    cupti = _cupti()
    with ExitStack() as undo:
        yield cupti.take if cupti and cupti.start(undo) else None
