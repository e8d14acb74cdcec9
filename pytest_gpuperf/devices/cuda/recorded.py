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
from pytest_gpuperf.devices.cuda.process_memory import IsOwn, ProcessMemory
from pytest_gpuperf.errors import CaptureError


class _OnCard:
    def __init__(self, loaded: LoadedCallable, prepare: Callable[[], object], is_own: IsOwn) -> None:
        self._listener = Listener.get()
        self._loaded, self._prepare, self._is_own = loaded, prepare, is_own
        self.buffers = {held.span: held.buffer for held in loaded.given}
        self.roots = loaded.roots

    def memory(self, storages: Sequence[Span]) -> ProcessMemory:
        return ProcessMemory(storages, self._is_own)

    def run(self, listening: AbstractContextManager[None]) -> Sequence[Named]:
        self._prepare()
        return self._loaded.results_by_output(listening)

    def listening(self, listener: Callable[[Event], None]) -> AbstractContextManager[None]:
        return self._listener.listening(listener)


def record(loaded: LoadedCallable, prepare: Callable[[], object], is_own: IsOwn) -> Recording:
    """`prepare` puts its buffers back."""
    try:
        return record_call(_OnCard(loaded, prepare, is_own))
    except CaptureError as error:
        return Recording(refusal=str(error))
