"""The card itself: one stream, its memory and the worker's own kernels."""

import ctypes
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import cupy
import numpy as np
from cuda.bindings import driver
from cupy.cuda import runtime
from numpy.typing import NDArray

from pytest_gpuperf.devices.cuda.allocator import PlainAllocator, checked, make_allocator
from pytest_gpuperf.devices.cuda.own_code import own_cubin

# Far longer than the host needs to queue a batch, and short enough to be only a pause if it is hit.
HOLD_LIMIT_S = 1.0


class _Signals(ctypes.Structure):
    """As in support.cu."""

    _fields_ = [(name, ctypes.c_uint64) for name in ("released", "expired", "spun_ns", "paused_ns")]


def describe_card(index: int) -> dict[str, Any]:
    properties = runtime.getDeviceProperties(index)
    return {
        "model": properties["name"].decode(),
        "arch": f"sm_{properties['major']}{properties['minor']}",
        "sm_count": properties["multiProcessorCount"],
        "memory_bytes": properties["totalGlobalMem"],
        "uuid": device_uuid(index),
        "bus": runtime.deviceGetPCIBusId(index),
    }


def device_uuid(index: int) -> str:
    """From the driver, which gives each MIG slice its own."""
    checked(driver.cuInit(0))
    return bytes(checked(driver.cuDeviceGetUuid(checked(driver.cuDeviceGet(index)))).bytes).hex()


class Card:
    def __init__(self, index: int, cache_dir: Path, exact: bool) -> None:
        runtime.setDevice(index)
        properties = runtime.getDeviceProperties(index)
        self.sm_count: int = properties["multiProcessorCount"]
        self.exact = exact
        self.stream = self._open_stream()
        self._arch, self._cache_dir = describe_card(index)["arch"], cache_dir
        module = self.own_module("support.cu")
        self._hold, self._checksum = map(module.get_function, ("hold", "checksum"))
        self._pinned = cupy.cuda.alloc_pinned_memory(ctypes.sizeof(_Signals))
        self._signals = _Signals.from_address(self._pinned.ptr)
        self.take_pauses()
        self._result = runtime.malloc(8)
        self._flush_bytes = 2 * properties["l2CacheSize"]
        self._flush = runtime.malloc(self._flush_bytes)
        self.allocator = PlainAllocator() if exact else make_allocator(index)

    def _open_stream(self) -> Any:
        return cupy.cuda.Stream(non_blocking=True).use()

    def wait(self, event: int | None = None) -> None:
        """For the user's work: up to an event, or all of it."""
        if event:
            runtime.eventSynchronize(event)
        else:
            self.stream.synchronize()

    def owns(self, address: int) -> bool:
        """Whether it is the plugin's memory, or has been. A callable may have kept a view of that."""
        return 0 <= address - self._flush < self._flush_bytes or self.allocator.owns(address)

    def own_module(self, name: str) -> Any:
        module = cupy.cuda.Module()
        module.load(own_cubin(name, self._arch, self._cache_dir))
        return module

    def set(self, address: int, byte: int, size: int) -> None:
        runtime.memsetAsync(address, byte, size, self.stream.ptr)

    def copy(self, target: int, source: int, size: int) -> None:
        runtime.memcpyAsync(target, source, size, runtime.memcpyDefault, self.stream.ptr)

    def upload(self, address: int, data: NDArray[np.uint8]) -> None:
        self.copy(address, data.ctypes.data, data.size)
        self.stream.synchronize()

    def download(self, address: int, size: int) -> NDArray[np.uint8]:
        data = np.empty(size, np.uint8)
        self.copy(data.ctypes.data, address, size)
        self.stream.synchronize()
        return data

    def checksum(self, address: int, size: int) -> int:
        self.set(self._result, 0, 8)
        blocks = 8 * self.sm_count
        self._checksum((blocks,), (256,), tuple(map(np.uint64, (address, size, self._result))), stream=self.stream)
        return int(self.download(self._result, 8).view(np.uint64)[0])

    def flush_l2(self) -> None:
        self.set(self._flush, 0, self._flush_bytes)

    def prepare_run(self, cache: str, restore: Callable[[], None], run: Callable[[], object]) -> None:
        """Queues what leaves the buffers and the L2 cache as a measured run must find them."""
        restore()
        if cache == "warm":
            run()
            restore()
        else:
            self.flush_l2()

    def _start_holding(self, limit_s: float) -> None:
        self.stream.synchronize()
        self._signals.released = self._signals.expired = 0
        self._hold((1,), (1,), (np.uint64(self._pinned.ptr), np.uint64(limit_s * 1e9)), stream=self.stream)

    @contextmanager
    def held(self, limit_s: float = HOLD_LIMIT_S) -> Iterator[None]:
        """Nothing queued in here starts before the block ends, unless `hold_expired` says so afterwards."""
        self._start_holding(limit_s)
        try:
            yield
        finally:
            self._signals.released = 1

    @property
    def hold_expired(self) -> bool:
        return bool(self._signals.expired)

    def spin(self, seconds: float) -> float:
        """Returns the seconds that it took by the card's own clock."""
        before_ns = self._signals.spun_ns
        self._start_holding(seconds)
        self.stream.synchronize()
        return float(self._signals.spun_ns - before_ns) / 1e9

    def take_pauses(self) -> tuple[float, float]:
        seconds = self._signals.spun_ns / 1e9, self._signals.paused_ns / 1e9
        self._signals.spun_ns = self._signals.paused_ns = 0
        return seconds
