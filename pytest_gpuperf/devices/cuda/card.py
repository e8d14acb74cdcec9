"""The card itself: one stream, its memory and the worker's own kernels."""

import ctypes
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import cupy
import numpy as np
from cupy.cuda import runtime
from numpy.typing import NDArray

from pytest_gpuperf.devices.cuda.allocator import make_allocator
from pytest_gpuperf.devices.cuda.nvml import read_environment

# Far longer than the host needs to queue a batch, and short enough to be only a pause if it is hit.
_HOLD_LIMIT_NS = 1_000_000_000
# Another process's turn on the card lasts about 2 ms; an undisturbed kernel sees gaps of microseconds.
_BUSY_GAP_NS = 500_000
_WATCH_NS = 100_000_000


class Card:
    def __init__(self) -> None:
        self._properties = runtime.getDeviceProperties(0)
        self.stream = cupy.cuda.Stream(non_blocking=True)
        self.stream.use()
        module = cupy.RawModule(code=Path(__file__).with_name("support.cu").read_text())
        self._hold, self._longest_gap, self._checksum = map(module.get_function, ("hold", "longest_gap", "checksum"))
        self._pinned = cupy.cuda.alloc_pinned_memory(8)
        self._flags = (ctypes.c_int * 2).from_address(self._pinned.ptr)
        self._result = runtime.malloc(8)
        self._flush_bytes = 2 * self._properties["l2CacheSize"]
        self._flush = runtime.malloc(self._flush_bytes)
        self.allocator = make_allocator()

    def describe(self) -> dict[str, object]:
        properties = self._properties
        return {
            "model": properties["name"].decode(),
            "arch": f"sm_{properties['major']}{properties['minor']}",
            "sm_count": properties["multiProcessorCount"],
            "uuid": bytes(properties["uuid"])[:16].hex(),
            "environment": read_environment(runtime.deviceGetPCIBusId(0)),
        }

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

    def _read_result(self) -> int:
        return int(self.download(self._result, 8).view(np.uint64)[0])

    def checksum(self, address: int, size: int) -> int:
        self.set(self._result, 0, 8)
        blocks = 8 * self._properties["multiProcessorCount"]
        self._checksum((blocks,), (256,), tuple(map(np.uint64, (address, size, self._result))))
        return self._read_result()

    def flush_l2(self) -> None:
        self.set(self._flush, 0, self._flush_bytes)

    @contextmanager
    def held(self) -> Iterator[None]:
        """Nothing queued in here starts before the block ends, unless `hold_expired` says so afterwards."""
        self.stream.synchronize()
        self._flags[:] = [0, 0]
        self._hold((1,), (1,), (np.uint64(self._pinned.ptr), np.uint64(_HOLD_LIMIT_NS)))
        try:
            yield
        finally:
            self._flags[0] = 1

    @property
    def hold_expired(self) -> bool:
        return bool(self._flags[1])

    def is_quiet(self) -> bool:
        self._longest_gap((1,), (1,), (np.uint64(self._result), np.uint64(_WATCH_NS)))
        return self._read_result() < _BUSY_GAP_NS
