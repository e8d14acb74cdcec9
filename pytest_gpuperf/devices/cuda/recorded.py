"""A callable on the card, as capture records it."""

from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager

from pytest_gpuperf.capture.calls import record_call
from pytest_gpuperf.capture.events import Event
from pytest_gpuperf.capture.reach import Named
from pytest_gpuperf.capture.recording import Recording
from pytest_gpuperf.capture.spans import Span
from pytest_gpuperf.devices.cuda.callables import LoadedCallable
from pytest_gpuperf.devices.cuda.listener import Listener
from pytest_gpuperf.devices.cuda.process_memory import ProcessMemory
from pytest_gpuperf.errors import CaptureError


class _OnCard:
    def __init__(self, loaded: LoadedCallable, prepare: Callable[[], object], ignored: Sequence[Span]) -> None:
        self._listener = Listener.get()
        self._loaded, self._prepare, self._ignored = loaded, prepare, ignored
        self.buffers = {held.span: held.buffer for held in loaded.given}
        self.roots = loaded.roots

    def memory(self, storages: Sequence[Span]) -> ProcessMemory:
        given = [storage for storage in storages if storage not in self.buffers]
        return ProcessMemory(given, self._ignored)

    def run(self, listening: AbstractContextManager[None]) -> Sequence[Named]:
        self._prepare()
        return self._loaded.results_by_output(listening)

    def listening(self, listener: Callable[[Event], None]) -> AbstractContextManager[None]:
        return self._listener.listening(listener)


def record(loaded: LoadedCallable, prepare: Callable[[], object], own_memory: Sequence[Span]) -> Recording:
    """`prepare` puts its buffers back. A stale word among its arguments may point into the plugin's `own_memory`."""
    try:
        return record_call(_OnCard(loaded, prepare, own_memory))
    except CaptureError as error:
        return Recording(refusal=str(error))
