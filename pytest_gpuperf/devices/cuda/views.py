"""The card's buffers, as the arrays of a callable's library."""

from importlib import import_module
from typing import Any

import cupy
import numpy as np

from pytest_gpuperf.devices.cuda.memory import DeviceBuffer
from pytest_gpuperf.errors import InputError
from pytest_gpuperf.workload.arrays import device_dtype
from pytest_gpuperf.workload.function import Library
from pytest_gpuperf.workload.passed import Passed


def view_of(held: DeviceBuffer, passed: Passed, library: Library) -> Any:
    buffer, dtype, device = held.buffer, device_dtype(passed.array.dtype), cupy.cuda.Device().id
    pointer = cupy.cuda.MemoryPointer(cupy.cuda.UnownedMemory(held.address, buffer.size_bytes, held, device), 0)
    if library == "torch":
        torch = _imported("torch", "PyTorch")
        if not hasattr(torch, dtype.name):
            raise InputError(f"`{buffer.name}` has dtype {dtype}, which PyTorch lacks")
        raw = torch.from_dlpack(cupy.ndarray(buffer.size_bytes, np.uint8, pointer))
        return passed.as_tensor(raw.view(getattr(torch, dtype.name)).view(buffer.shape))
    view = cupy.ndarray(buffer.shape, dtype, pointer)
    if strided := passed.strided:
        strides_bytes = [stride * dtype.itemsize for stride in strided.strides]
        view = cupy.ndarray(strided.shape, dtype, pointer + strided.offset * dtype.itemsize, strides_bytes)
    return _imported("jax", "JAX").numpy.from_dlpack(view, copy=False) if library == "jax" else view


def _imported(package: str, name: str) -> Any:
    try:
        return import_module(package)
    except ImportError:
        raise InputError(f"library={package!r} needs {name}: pip install {package}") from None
