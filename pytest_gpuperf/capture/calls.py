"""Records one call of a Python callable, with what it left behind."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager
from typing import Any, Protocol

import ml_dtypes
import numpy as np

from pytest_gpuperf.capture.arrays import DeviceArray, device_array
from pytest_gpuperf.capture.events import Event, launch_sizes, peak_bytes
from pytest_gpuperf.capture.pools import without_pools
from pytest_gpuperf.capture.reach import Named, gradients, reachable_arrays
from pytest_gpuperf.capture.recorder import Memory, Recorder
from pytest_gpuperf.capture.recording import NO_KERNEL, Block, NamedArray, Recording
from pytest_gpuperf.capture.spans import Span
from pytest_gpuperf.errors import CaptureError
from pytest_gpuperf.model.buffers import Buffer
from pytest_gpuperf.workload.arrays import raw_bytes
from pytest_gpuperf.workload.foreign import on_host

# What `.item()` may have made a Python number from.
_SCALAR_TYPES: dict[str, tuple[Any, ...]] = {
    "f": (np.float32, ml_dtypes.bfloat16, np.float16),
    "i": (np.int32, np.int16, np.int8),
}


class Recordable(Protocol):
    """A callable on a GPU."""

    @property
    def buffers(self) -> Mapping[Span, Buffer]:
        """Those that it is given."""

    @property
    def roots(self) -> Sequence[Named]:
        """The callable and its arguments."""

    def memory(self, storages: Sequence[Span]) -> Memory:
        """As it is now."""

    def run(self, listening: AbstractContextManager[None]) -> Sequence[Named]:
        """From the same state each time. Returns its results by their outputs' names, once the GPU has made them."""

    def listening(self, listener: Callable[[Event], None]) -> AbstractContextManager[None]: ...


def on_gpu(values: Sequence[Named]) -> list[NamedArray]:
    return [(name, array) for name, value in values if (array := device_array(value))]


def record_call(call: Recordable) -> Recording:
    """A first run shows whether it always launches the same, and loads whatever it needs without the pools."""
    earlier: list[Event] = []
    with without_pools():
        call.run(call.listening(earlier.append))
        arrays = on_gpu(reachable_arrays(call.roots))
        recorder = Recorder(call.memory([array.storage for _, array in arrays]), call.buffers, arrays)
        results = call.run(call.listening(recorder.note))
    peak = peak_bytes(recorder.events)
    try:
        _require_steady_launches(earlier, recorder)
        _find_results(recorder, [*results, *_other_gradients(call.roots, results)])
        _read_changes(recorder)
    except CaptureError as error:
        return Recording(peak_bytes=peak, refusal=str(error))
    return Recording(tuple(recorder.steps), tuple(recorder.blocks), peak)


def _require_steady_launches(earlier: Sequence[Event], recorder: Recorder) -> None:
    if recorder.refusal:
        raise CaptureError(recorder.refusal)
    launches = launch_sizes(recorder.events)
    if not launches:
        raise CaptureError(NO_KERNEL)
    if launches != launch_sizes(earlier):
        raise CaptureError("its launches differ from one call to the next")


def _other_gradients(roots: Sequence[Named], results: Sequence[Named]) -> list[Named]:
    """A step that returns its loss has made those too, and a right loss says nothing of the backward pass."""
    returned = {id(value) for _, value in results}
    return [(name, gradient) for name, gradient in gradients(roots) if id(gradient) not in returned]


def _find_results(recorder: Recorder, results: Sequence[Named]) -> None:
    for name, value in results:
        array = device_array(value)
        if array is None:
            _find_download(recorder, name, np.asarray(on_host(value)))
        elif block := recorder.used_block_at(array.address):
            block.results.append((name, array))
        elif recorder.was_allocated(array.address):
            raise CaptureError(f"nothing that was captured writes `{name}`")


def _forms(value: np.ndarray[Any, Any]) -> Iterator[np.ndarray[Any, Any]]:
    yield value
    for scalar_type in _SCALAR_TYPES.get(value.dtype.kind, ()) if value.ndim == 0 else ():
        with np.errstate(over="ignore"):
            yield value.astype(scalar_type)


def _find_download(recorder: Recorder, name: str, value: np.ndarray[Any, Any]) -> None:
    """A result on the host was copied there. If the host has worked on it since, the last copy stands for it."""
    if not value.size or not recorder.downloads:
        return
    for block, data in reversed(recorder.downloads):
        for form in _forms(value):
            if np.array_equal(raw_bytes(form), data):
                block.after = data
                block.results.append((name, DeviceArray.contiguous(block.span.start, form.shape, form.dtype)))
                return
    block, block.after = recorder.downloads[-1]
    block.results.append((name, DeviceArray.contiguous(block.span.start, block.after.shape, block.after.dtype)))


def _read_changes(recorder: Recorder) -> None:
    for block in recorder.blocks:
        if block.buffer or block.after is not None or block.freed_before_step is not None:
            continue
        if block.results:
            block.after = recorder.read(block.span)
        elif block.array:
            _keep_if_changed(recorder, block)


def _keep_if_changed(recorder: Recorder, block: Block) -> None:
    assert block.before is not None
    after = recorder.read(block.span)
    if not np.array_equal(after, block.before):
        block.after = after
