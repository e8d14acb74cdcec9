"""Poisons the memory that a callable finds for itself: what it allocates, and its kernels' shared memory."""

from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from typing import Any

import cupy
from cuda.bindings import driver

from pytest_gpuperf.capture import events
from pytest_gpuperf.capture.pools import free_blocks, torch_segments
from pytest_gpuperf.capture.spans import Span
from pytest_gpuperf.devices.cuda.allocator import checked
from pytest_gpuperf.devices.cuda.card import Card
from pytest_gpuperf.devices.cuda.listener import Listener
from pytest_gpuperf.devices.cuda.operations import setting
from pytest_gpuperf.errors import CaptureError
from pytest_gpuperf.model.poisons import Poison


@contextmanager
def poisoning(card: Card, poison: Poison) -> Iterator[None]:
    """For one call. With no listener, only pools are poisoned, and the shared memory of the first kernel."""
    poisoner, allocate = _Poisoner(card, poison), cupy.cuda.get_allocator()
    poisoner.fill(free_blocks(torch_segments(), cupy.cuda.Device().id))
    card.poison_shared(poison, card.stream.ptr)
    with ExitStack() as undo:
        undo.callback(cupy.cuda.set_allocator, allocate)
        cupy.cuda.set_allocator(poisoner.wrapped(allocate))
        with suppress(CaptureError):
            undo.enter_context(Listener.get().listening(poisoner.hear))
        yield


class _Poisoner:
    def __init__(self, card: Card, poison: Poison) -> None:
        self._card, self._poison = card, poison
        self._streams: set[int] = set()
        self._has_met_unknown_work = False  # such as the capture of a graph, which waiting would spoil

    def fill(self, spans: list[Span]) -> None:
        """Any stream may have work left for that memory, and any may be the next to use it."""
        checked(driver.cuCtxSynchronize())
        for span in spans:
            setting(span.start, bytes([self._poison.byte]), span.size_bytes)(self._card.stream)
        self._card.stream.synchronize()

    def wrapped(self, allocate: Callable[[int], Any]) -> Callable[[int], Any]:
        def allocate_poisoned(size_bytes: int) -> Any:
            memory, stream = allocate(size_bytes), cupy.cuda.get_current_stream()
            if not stream.is_capturing():
                memory.memset_async(self._poison.byte, size_bytes, stream)
                stream.synchronize()  # the array may be written on another
            return memory

        return allocate_poisoned

    def hear(self, event: events.Event) -> None:
        self._has_met_unknown_work |= isinstance(event, events.Unsupported)
        if self._has_met_unknown_work:
            return
        if isinstance(event, events.Allocated) and not event.is_mapped:
            self.fill([event.span])
        elif isinstance(event, events.Launched):
            self._streams.add(event.stream)
            if len(self._streams) == 1:  # else a kernel that waits for this one could keep the poison from running
                self._card.poison_shared(self._poison, event.stream)
