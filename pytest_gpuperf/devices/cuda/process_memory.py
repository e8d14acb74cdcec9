"""The GPU's memory as the libraries in this process have allocated it."""

from collections.abc import Sequence

import numpy as np
from cuda.bindings import driver

from pytest_gpuperf.capture.pools import Allocations, torch_segments
from pytest_gpuperf.capture.recording import Bytes
from pytest_gpuperf.capture.spans import Span
from pytest_gpuperf.errors import CaptureError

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
    def __init__(self, storages: Sequence[Span], ignored: Sequence[Span] = ()) -> None:
        self.at = Allocations(_allocation_at, storages, torch_segments(), ignored).at

    def read(self, span: Span) -> Bytes:
        data = np.empty(span.size_bytes, np.uint8)
        (status,) = driver.cuCtxSynchronize()
        if status == _SUCCESS:
            (status,) = driver.cuMemcpy(data.ctypes.data, span.start, span.size_bytes)
        if status != _SUCCESS:
            raise CaptureError(f"its memory cannot be read ({status.name})")
        return data
