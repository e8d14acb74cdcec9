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

from pytest_gpuperf.devices.cuda.allocator import PlainAllocator, checked, make_allocator
from pytest_gpuperf.devices.cuda.l2 import L2Cache
from pytest_gpuperf.devices.cuda.operations import setting
from pytest_gpuperf.devices.cuda.own_code import own_cubin
from pytest_gpuperf.devices.cuda.own_kernels import OwnKernel
from pytest_gpuperf.devices.protocol import Sampling
from pytest_gpuperf.model.array_types import Bytes
from pytest_gpuperf.model.poisons import Poison

# Far longer than the host needs to queue a batch, and short enough to be only a pause if it is hit.
HOLD_LIMIT_S = 1.0
# So many blocks of the worker's own kernels are resident at once on any card.
_BLOCKS_PER_SM = 4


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
        module, blocks = self.own_module("support.cu"), _BLOCKS_PER_SM * self.sm_count
        self._hold = OwnKernel(module, "hold", blocks=1, threads=1)
        self._checksum = OwnKernel(module, "checksum", blocks)
        self.verify = OwnKernel(module, "verify", blocks)
        self.shrink = OwnKernel(module, "shrink", blocks)
        self._shared_bytes = properties["sharedMemPerBlockOptin"]
        self._poison_shared = OwnKernel(module, "poison_shared", blocks, shared_bytes=self._shared_bytes)
        self._pinned = cupy.cuda.alloc_pinned_memory(ctypes.sizeof(_Signals))
        self._signals = _Signals.from_address(self._pinned.ptr)
        self._signals.released = self._signals.expired = self._holds = 0
        self.hold_expired = False  # whether the last one had, by the end of its block
        self.take_pauses()
        self._result = runtime.malloc(8)
        self.l2 = L2Cache(properties["l2CacheSize"], OwnKernel(module, "flush", blocks), self.stream.ptr)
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
        return self.l2.owns(address) or self.allocator.owns(address)

    def own_module(self, name: str) -> Any:
        module = cupy.cuda.Module()
        module.load(own_cubin(name, self._arch, self._cache_dir))
        return module

    def copy(self, target: int, source: int, size: int) -> None:
        runtime.memcpyAsync(target, source, size, runtime.memcpyDefault, self.stream.ptr)

    def upload(self, address: int, data: Bytes) -> None:
        self.copy(address, data.ctypes.data, data.size)
        self.stream.synchronize()

    def download(self, address: int, size: int) -> Bytes:
        data = np.empty(size, np.uint8)
        self.copy(data.ctypes.data, address, size)
        self.stream.synchronize()
        return data

    def checksum(self, address: int, size: int) -> int:
        setting(self._result, bytes(1), 8)(self.stream)
        self._checksum(self.stream.ptr, address, size, self._result)
        return int(self.download(self._result, 8).view(np.uint64)[0])

    def poison_shared(self, poison: Poison, stream: int) -> None:
        """For the stream's next kernel. The sanitizer would take long over it."""
        if not self.exact:
            self._poison_shared(stream, poison.byte, self._shared_bytes)

    def prepare_run(self, sampling: Sampling, reset: Callable[[], None], run: Callable[[], object]) -> None:
        """Queues what leaves the buffers and the L2 cache as a measured run must find them."""
        reset()
        self.l2.flush_for(sampling)
        if sampling.cache == "warm":
            run()
            reset()

    def _start_holding(self, limit_s: float) -> None:
        self._holds += 1
        self._hold(self.stream.ptr, self._pinned.ptr, self._holds, int(limit_s * 1e9))

    @contextmanager
    def held(self, limit_s: float = HOLD_LIMIT_S) -> Iterator[None]:
        """Nothing queued in here starts before the block ends, unless `hold_expired` says so afterwards."""
        self._start_holding(limit_s)
        try:
            yield
        finally:
            self._signals.released = self._holds
            self.hold_expired = self._signals.expired == self._holds

    def spin(self, seconds: float) -> float:
        """Returns the seconds that it took by the card's own clock."""
        self.stream.synchronize()
        before_ns = self._signals.spun_ns
        self._start_holding(seconds)
        self.stream.synchronize()
        return float(self._signals.spun_ns - before_ns) / 1e9

    def take_pauses(self) -> tuple[float, float]:
        seconds = self._signals.spun_ns / 1e9, self._signals.paused_ns / 1e9
        self._signals.spun_ns = self._signals.paused_ns = 0
        return seconds
