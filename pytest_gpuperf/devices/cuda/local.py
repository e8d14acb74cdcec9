"""A worker's job done in the test's own process, where Python callables live. No fault can be undone here."""

import ctypes
import mmap
import time
from functools import cache, partial
from pathlib import Path
from typing import Any
from weakref import WeakKeyDictionary

import cupy
import numpy as np
from cuda.bindings import driver
from cupy.cuda import runtime

from pytest_gpuperf.capture.recording import Recording
from pytest_gpuperf.capture.repeating import SavedTensors
from pytest_gpuperf.devices.channel import WINDOW_BYTES, Working
from pytest_gpuperf.devices.cuda.allocator import checked
from pytest_gpuperf.devices.cuda.callables import LoadedCallable
from pytest_gpuperf.devices.cuda.card import Card, device_uuid
from pytest_gpuperf.devices.cuda.l2 import Persistence
from pytest_gpuperf.devices.cuda.recorded import record
from pytest_gpuperf.devices.cuda.requests import Requests
from pytest_gpuperf.devices.cuda.timer import BATCH_OPERATIONS, Arm
from pytest_gpuperf.devices.protocol import Sampling
from pytest_gpuperf.errors import DeviceFaultError, DeviceStallError, InputError
from pytest_gpuperf.model.observation import Habits
from pytest_gpuperf.model.poisons import ALL_ONES, Poison
from pytest_gpuperf.model.program import Program
from pytest_gpuperf.workload.function import Invocation, LiveCall

# Polling is as quick as CUDA's own wait for this long. After that, it lets other threads run.
_BUSY_WAIT_S, _POLL_S = 0.01, 0.001


class _LocalCard(Card):
    """It works on the default stream, as libraries do, and waits for no longer than the timeout."""

    timeout_s = 0.0  # none
    launches = 1  # that the next wait is for

    def _open_stream(self) -> Any:
        return cupy.cuda.Stream.null

    def wait(self, event: int | None = None) -> None:
        started = time.monotonic()
        while True:
            status = driver.cuEventQuery(event) if event else driver.cuStreamQuery(self.stream.ptr)
            if status[0] != driver.CUresult.CUDA_ERROR_NOT_READY:
                checked(status)
                return
            waited_s = time.monotonic() - started
            if self.timeout_s and waited_s > self.timeout_s * self.launches:
                raise DeviceStallError(
                    f"it did not finish within the timeout of {self.timeout_s:g} s; "
                    "if it needs longer, raise --gpuperf-timeout"
                )
            if waited_s > _BUSY_WAIT_S:
                time.sleep(_POLL_S)


class _LocalRequests(Requests):
    """Launches run as in a worker. They come here only to race a callable."""

    def __init__(self, window: int, index: int, cache_dir: Path, set_aside_bytes: int | None) -> None:
        super().__init__(self._note, window)
        self._persistence = Persistence(set_aside_bytes)  # as in a new context
        self.doing = "preparing the device"
        self._callables: dict[str, LoadedCallable] = {}
        # They outlive `clear`, as a test's callable is put on the card more than once.
        self._saved: WeakKeyDictionary[Invocation, SavedTensors] = WeakKeyDictionary()
        self.card = _LocalCard(index, cache_dir, exact=False)
        self._use(self.card, index)

    def _note(self, working: Working) -> None:
        self.doing, self.card.launches = working.what, max(1, working.launches)

    def _callable(self, program: Program) -> LoadedCallable:
        call = program.host_call
        assert isinstance(call, LiveCall), "a stored callable cannot run"
        if program.key not in self._callables:
            self._callables[program.key] = LoadedCallable(
                self.card, call, self._load(program), self._buffers, self._persistence
            )
        self._note(Working(call.name))
        return self._callables[program.key]

    def _prepared(self, program: Program, poison: Poison) -> LoadedCallable:
        """For a run whose results count: from the same memory as every other such run."""
        buffers, loaded = self._load(program), self._callable(program)
        invocation = loaded.call.invocation
        if invocation not in self._saved:
            self._restore_tensors()
            buffers.prepare(poison)
            self._saved[invocation] = SavedTensors(invocation.roots, loaded.warm_up, self.card.owns)
        self._restore_tensors()
        buffers.prepare(poison)
        return loaded

    def _restore_tensors(self) -> None:
        """Those of all the test's callables, which may share them."""
        for loaded in self._callables.values():
            if saved := self._saved.get(loaded.call.invocation):
                saved.restore()

    def run_once(self, program: Program, poison: Poison = ALL_ONES) -> None:
        self._prepared(program, poison).run_into_buffers(poison)

    def returned(self, program: Program) -> list[tuple[tuple[int, ...], np.dtype[Any]]]:
        layouts = self._prepared(program, ALL_ONES).returned_layouts()
        self._prepared(program, ALL_ONES)  # the test's reference may yet read its tensors
        return layouts

    def habits(self, program: Program) -> Habits:
        return self._prepared(program, ALL_ONES).habits()

    def record(self, program: Program) -> Recording:
        return record(self._callable(program), lambda: self._prepared(program, ALL_ONES), self.card.owns)

    def busy_us(self, program: Program, sampling: Sampling) -> float | None:
        return self._callable(program).busy_us(sampling)

    def _arm(self, program: Program, runs: int, sampling: Sampling) -> Arm:
        if not program.host_call:
            return super()._arm(program, runs, sampling)
        loaded = self._callable(program)
        loaded.waits()
        reset = partial(loaded.reset_for, sampling)
        # Nobody knows how much it queues, so it has a batch to itself.
        return Arm(loaded.name, 1, BATCH_OPERATIONS, reset, loaded.launch, runs, loaded.hold_s, loaded.finish)

    def clear(self) -> None:
        self._callables = {}
        checked(driver.cuCtxSynchronize())  # one that raised may have left work on any stream
        self._persistence.reset()
        super().clear()


class LocalWorker:
    """Answers as a `process.Worker` does."""

    def __init__(self, index: int, cache_dir: Path, set_aside_bytes: int | None) -> None:
        self.window, self._device = mmap.mmap(-1, WINDOW_BYTES), cupy.cuda.Device(index)
        self._lost: str | None = None  # to what
        self._is_stalled = False
        window = ctypes.addressof(ctypes.c_char.from_buffer(self.window))
        with self._device:
            self._requests = _LocalRequests(window, index, cache_dir, set_aside_bytes)

    @property
    def is_alive(self) -> bool:
        if self._is_stalled and self._status() == driver.CUresult.CUDA_SUCCESS:
            self._lost, self._is_stalled = None, False
        return self._lost is None

    def _status(self) -> Any:
        with self._device:
            return driver.cuStreamQuery(0)[0]

    def printed(self) -> str:
        """Nothing, since kernels print to this process's own output."""
        return ""

    def ask(self, request: str, *arguments: object, timeout_s: float = 0.0) -> Any:
        if self._lost and not self.is_alive:
            raise DeviceFaultError(
                f"it could not run, as CUDA is lost to pytest's process since this: {self._lost}\n"
                "Fix that, or run this test without it."
            )
        requests = self._requests
        requests.card.timeout_s = timeout_s
        try:
            with self._device:
                return getattr(requests, request)(*arguments)
        except InputError:
            raise
        except Exception as error:
            problem, self._is_stalled = f"{requests.doing}: {error}", isinstance(error, DeviceStallError)
            if self._is_stalled or not self._survives():
                self._lost = problem.splitlines()[0]
            raise (DeviceStallError if self._is_stalled else DeviceFaultError)(problem) from None

    def _survives(self) -> bool:
        try:
            return self._status() in (driver.CUresult.CUDA_SUCCESS, driver.CUresult.CUDA_ERROR_NOT_READY)
        except runtime.CUDARuntimeError:
            return False


@cache
def _worker_on(uuid: str, cache_dir: Path, set_aside_bytes: int | None) -> LocalWorker:
    index = next((index for index in range(runtime.getDeviceCount()) if device_uuid(index) == uuid), None)
    if index is None:
        raise InputError(
            "pytest's process does not see the GPU that the run uses, so a callable cannot be timed on it. "
            "Set CUDA_VISIBLE_DEVICES before pytest starts"
        )
    return LocalWorker(index, cache_dir, set_aside_bytes)


def local_worker(uuid: str, cache_dir: Path, set_aside_bytes: int | None) -> LocalWorker:
    """One for as long as the process lives, as its CUDA context does."""
    try:
        return _worker_on(uuid, cache_dir, set_aside_bytes)
    except RuntimeError as error:  # as all of CuPy's for CUDA are
        raise DeviceFaultError(f"CUDA cannot be used in pytest's process: {error}") from None
