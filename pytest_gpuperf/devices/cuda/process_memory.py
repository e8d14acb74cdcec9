"""The GPU's memory as the libraries in this process have allocated it."""

from collections.abc import Callable, Sequence

import numpy as np
from cuda.bindings import driver

from pytest_gpuperf.capture.pools import Allocations, torch_segments
from pytest_gpuperf.capture.spans import Span
from pytest_gpuperf.errors import CaptureError
from pytest_gpuperf.model.array_types import Bytes

IsOwn = Callable[[int], bool]  # whether an address is in the plugin's own memory

_SUCCESS = driver.CUresult.CUDA_SUCCESS


def is_on_gpu(address: int) -> bool:
    status, kind = driver.cuPointerGetAttribute(driver.CUpointer_attribute.CU_POINTER_ATTRIBUTE_MEMORY_TYPE, address)
    return bool(status == _SUCCESS and kind == driver.CUmemorytype.CU_MEMORYTYPE_DEVICE)


def _allocation_at(address: int) -> Span | None:
    if not is_on_gpu(address):
        return None
    status, start, size_bytes = driver.cuMemGetAddressRange(address)
    return Span(int(start), size_bytes) if status == _SUCCESS else None


class ProcessMemory:
    def __init__(self, storages: Sequence[Span], is_own: IsOwn = lambda address: False) -> None:
        self._allocations = Allocations(_allocation_at, storages, torch_segments())
        self._is_own = is_own

    def at(self, address: int) -> Span | None:
        """A struct's padding may hold an address that the plugin has left on the stack."""
        return None if self._is_own(address) else self._allocations.at(address)

    def read(self, span: Span) -> Bytes:
        data = np.empty(span.size_bytes, np.uint8)
        (status,) = driver.cuCtxSynchronize()
        if status == _SUCCESS:
            (status,) = driver.cuMemcpy(data.ctypes.data, span.start, span.size_bytes)
        if status != _SUCCESS:
            raise CaptureError(f"its memory cannot be read ({status.name})")
        return data
