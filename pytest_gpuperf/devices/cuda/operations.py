"""Work that can be queued on any stream."""

from collections.abc import Callable
from typing import Any

from cuda.bindings import driver
from cupy.cuda import runtime

from pytest_gpuperf.devices.cuda.allocator import checked

Operation = Callable[[Any], None]  # given the stream

MEMSETS = {1: driver.cuMemsetD8Async, 2: driver.cuMemsetD16Async, 4: driver.cuMemsetD32Async}


def copying(target: int, source: int, size_bytes: int) -> Operation:
    return lambda stream: runtime.memcpyAsync(target, source, size_bytes, runtime.memcpyDefault, stream.ptr)


def setting(target: int, word: bytes, size_bytes: int) -> Operation:
    memset, value = MEMSETS[len(word)], int.from_bytes(word, "little")
    return lambda stream: checked(memset(target, value, size_bytes // len(word), stream.ptr))
