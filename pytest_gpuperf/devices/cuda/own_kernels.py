"""Launches the kernels of support.cu."""

import ctypes
from typing import Any

from cuda.bindings import driver

from pytest_gpuperf.devices.cuda.allocator import checked

BLOCK_THREADS = 256


class OwnKernel:
    """Each of its parameters is a pointer, or an integer of 64 bits."""

    def __init__(
        self, module: Any, name: str, blocks: int, threads: int = BLOCK_THREADS, shared_bytes: int = 0
    ) -> None:
        self._function, self._shared_bytes = module.get_function(name), shared_bytes
        self.blocks, self._threads = blocks, threads
        if shared_bytes:
            opt_in = driver.CUfunction_attribute.CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES
            checked(driver.cuFuncSetAttribute(self._function.ptr, opt_in, shared_bytes))

    def __call__(self, stream: int, *arguments: int, grid: tuple[int, int] | None = None) -> None:
        columns, rows = grid or (self.blocks, 1)
        sizes = columns, rows, 1, self._threads, 1, 1, self._shared_bytes
        parameters = arguments, (ctypes.c_uint64,) * len(arguments)
        checked(driver.cuLaunchKernel(self._function.ptr, *sizes, stream, parameters, 0))
