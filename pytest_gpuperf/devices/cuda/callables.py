"""A Python callable on the card's buffers, with all its streams fenced in."""

import math
import statistics
import time
import traceback
from collections.abc import Mapping
from contextlib import AbstractContextManager, nullcontext, suppress
from functools import partial
from typing import Any

import cupy
import numpy as np
from cuda.bindings import driver

from pytest_gpuperf.capture.arrays import DeviceArray, device_array
from pytest_gpuperf.capture.gradients import Gradients
from pytest_gpuperf.capture.reach import Named
from pytest_gpuperf.capture.repeating import seeded
from pytest_gpuperf.capture.spans import Spans
from pytest_gpuperf.devices.cuda.allocator import checked
from pytest_gpuperf.devices.cuda.card import Card
from pytest_gpuperf.devices.cuda.l2 import Persistence
from pytest_gpuperf.devices.cuda.loaded import LoadedProgram
from pytest_gpuperf.devices.cuda.memory import DeviceBuffer
from pytest_gpuperf.devices.cuda.poisoning import poisoning
from pytest_gpuperf.devices.cuda.trace import tracing
from pytest_gpuperf.devices.cuda.views import view_of
from pytest_gpuperf.devices.protocol import Sampling
from pytest_gpuperf.devices.returned import in_order_of, ordered, read_returned
from pytest_gpuperf.errors import DeviceFaultError, InputError
from pytest_gpuperf.model.observation import Habits
from pytest_gpuperf.model.poisons import Poison
from pytest_gpuperf.workload.arrays import Array, raw_bytes
from pytest_gpuperf.workload.function import LiveCall
from pytest_gpuperf.workload.passed import as_passed

# A hold that a callable cannot get past lasts this long, so it should be short. One that it can must outlast a pause
# of the garbage collector, and two calls.
_SHORTEST_HOLD_S, _HOLD_CALLS = 0.05, 4
# Making a stream or growing a memory pool can wait for the GPU once in a while.
_TRIES_UNDER_HOLD = 3
# The GPU's work varies by under 1% between runs.
_TRACED_RUNS = 5
# A kernel of known length gives the unit of the trace's clock. Its start and end add a few microseconds.
_CALIBRATION_S = 0.005
_DLPACK_CUDA = 2


class _RaisedError(DeviceFaultError):
    """The callable's own Python code did."""


class LoadedCallable:
    def __init__(
        self,
        card: Card,
        call: LiveCall,
        loaded: LoadedProgram,
        buffers: Mapping[str, DeviceBuffer],
        persistence: Persistence,
    ) -> None:
        """`loaded` prepares its buffers."""
        self._card, self.call, self.name = card, call, call.name
        self._buffers, self._persistence = loaded, persistence
        self.given = [held for held in loaded.buffers if held.buffer.name not in call.returned]
        self._returned = [buffers[name] for name in call.returned]
        self._views: dict[object, Any] = {}
        self._invocation = call.invocation.with_each(lambda value: self._view(value, buffers))
        self.roots = self._invocation.roots
        self._gradients = Gradients(self.roots, self._views.values())
        self._context = checked(driver.cuCtxGetCurrent())
        self._before, self._after = (cupy.cuda.Event(disable_timing=True) for _ in range(2))
        self._returns_host_arrays = False
        self.hold_s: float | None = None  # None until it is known that it can be queued behind a hold
        self._is_probed = False
        self._host_s = math.inf  # the least that a call has taken: whatever else the host does only adds to it
        self._unread_arrays = self._unread_gradients = 0

    def _view(self, value: object, buffers: Mapping[str, DeviceBuffer]) -> object:
        passed = as_passed(value)
        if passed is None:
            return value
        if passed.identity not in self._views:
            held = buffers[self.call.names[id(passed.array)]]
            self._views[passed.identity] = view_of(held, passed, self.call.invocation.library)
        return self._views[passed.identity]

    def restore(self) -> None:
        self._gradients.drop_the_arguments()
        self._buffers.restore()

    def reset_for(self, sampling: Sampling) -> None:
        self._gradients.drop_the_arguments()
        if sampling.is_isolated:
            self._buffers.renew()
        else:
            self._buffers.restore()

    def launch(self) -> object:
        """Every stream of the context waits for the card's first, and the card's for them all afterwards."""
        invocation, stream = self._invocation, self._card.stream
        self._before.record(stream)
        checked(driver.cuCtxWaitEvent(self._context, self._before.ptr))
        try:
            started = time.perf_counter()
            result = invocation.function(*invocation.args, **invocation.kwargs)
            self._host_s = min(self._host_s, time.perf_counter() - started)
            for value in ordered(result):
                if hasattr(value, "block_until_ready"):  # JAX may queue the work later, from another thread
                    value.block_until_ready()
        except Exception as error:
            frames = traceback.format_tb(error.__traceback__)[1:]
            shown = "".join(frames[:1] + frames[1:][-1:])
            raise _RaisedError(f"it raised {type(error).__name__}: {error}\n{shown}".rstrip()) from None
        checked(driver.cuCtxRecordEvent(self._context, self._after.ptr))
        stream.wait_event(self._after)
        return result

    def finish(self) -> None:
        """Waits for a call's work, and undoes what it has done to L2."""
        self._card.wait()
        self._persistence.reset()

    def _result(self, meanwhile: AbstractContextManager[None] | None = None) -> object:
        """A training step may return nothing. Its results are then the gradients that it has computed."""
        self._gradients.drop_the_arguments()
        self._gradients.note_start()
        with meanwhile or nullcontext():
            result = self._launch_seeded()
        self._card.wait()
        gradients = self._gradients.written()
        if result is None and gradients and not self._has_only_given_outputs:
            result = gradients
        returned = set(map(id, ordered(result)))
        self._unread_gradients = sum(id(gradient) not in returned for gradient in gradients)
        return result

    def _launch_seeded(self) -> object:
        """Autograd refuses `out=`, DLPack and updates in place for a tensor that needs a gradient."""
        try:
            with seeded():
                return self.launch()
        except _RaisedError:
            if self._gradients.forgo():
                self.restore()
                with suppress(_RaisedError), seeded():
                    return self.launch()
            raise

    @property
    def _has_only_given_outputs(self) -> bool:
        return not self._returned and any(held.buffer.is_output for held in self.given)

    def warm_up(self) -> None:
        self._result()

    def results_by_output(self, listening: AbstractContextManager[None]) -> list[Named]:
        """As it returned them. `listening` lasts for as long as the call."""
        values = in_order_of(self._result(listening), self.call.returned)
        return list(zip(self.call.returned, values, strict=False))

    def returned_layouts(self) -> list[tuple[tuple[int, ...], np.dtype[Any]]]:
        return [(array.shape, array.dtype) for array in self._outputs_in(self._result())]

    def run_into_buffers(self, poison: Poison) -> None:
        result = self._result(poisoning(self._card, poison))
        for held, array in zip(self._returned, self._outputs_in(result), strict=True):
            if isinstance(array, DeviceArray):
                self._card.copy(held.address, array.address, array.size_bytes)
            else:
                self._card.upload(held.address, raw_bytes(array))
        self._card.wait()

    def _outputs_in(self, result: object) -> list[Array | DeviceArray]:
        """Those that it was not given."""
        places = [value.__dlpack_device__() for value in ordered(result) if hasattr(value, "__dlpack_device__")]
        ours = cupy.cuda.Device().id
        if other := [index for kind, index in places if kind == _DLPACK_CUDA and index != ours]:
            raise InputError(
                f"{self.name} returned an array on GPU {other[0]}, but this test is timed on GPU {ours}, and work "
                "elsewhere would be missed. Pass its arrays through Function, or set CUDA_VISIBLE_DEVICES to one GPU"
            )
        if self._has_only_given_outputs:
            given = Spans(held.span for held in self.given)
            arrays = filter(None, map(device_array, ordered(result)))
            self._unread_arrays = sum(given.at(array.address) is None for array in arrays)
            return []
        self._returns_host_arrays = all(kind != _DLPACK_CUDA for kind, _ in places)
        return read_returned(result, self.name, self.call.returned)

    def habits(self) -> Habits:
        return Habits(
            waits=self.waits(),
            host_us=1e6 * self._host_s,
            unread_arrays=self._unread_arrays,
            unread_gradients=self._unread_gradients,
            refuses_gradients=self._gradients.are_forgone,
            follows_set_aside=self._persistence.has_been_set_aside,
        )

    def waits(self) -> bool:
        """Whether it needs the GPU to make progress before it returns, so that it would deadlock behind a hold."""
        if not self._is_probed:
            self.hold_s, self._is_probed = self._hold_that_it_passes(), True
        if self.hold_s and self._returns_host_arrays:
            raise InputError(
                f"{self.name} returned its result on the host without waiting for the GPU, so there is no GPU work "
                "to time. Are its arrays on the GPU?"
            )
        return self.hold_s is None

    def busy_us(self, sampling: Sampling) -> float | None:
        """Tracing slows the host, so these runs are no samples."""
        with tracing() as take:
            if take is None:
                return None
            spun_us = 1e6 * self._card.spin(_CALIBRATION_S)
            if not (spun_ticks := take()):
                return None
            ticks = []
            for _ in range(_TRACED_RUNS):
                self._card.prepare_run(sampling, partial(self.reset_for, sampling), self.launch)
                self._card.wait()
                take()
                self.launch()
                self._card.wait()
                if (taken := take()) is None:
                    return None
                ticks.append(taken)
        return statistics.median(ticks) * spun_us / spun_ticks

    def _hold_that_it_passes(self) -> float | None:
        host_s = math.inf
        for _ in range(_TRIES_UNDER_HOLD):
            self.restore()
            started = time.monotonic()
            self.launch()
            host_s = min(host_s, time.monotonic() - started)
            self.finish()
        hold_s = max(_SHORTEST_HOLD_S, _HOLD_CALLS * host_s)
        for _ in range(_TRIES_UNDER_HOLD):
            with self._card.held(hold_s):
                self.restore()
                self.launch()
            self.finish()
            if not self._card.hold_expired:
                return hold_s
        return None
