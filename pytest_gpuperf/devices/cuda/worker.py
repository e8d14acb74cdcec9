"""A GPU's worker process."""

import ctypes
import mmap
import os
from collections.abc import Callable
from contextlib import suppress
from functools import cache

from pytest_gpuperf.devices.channel import WINDOW_BYTES
from pytest_gpuperf.devices.serving import serve


def _prepare() -> None:
    """The slow part of starting, while the test process does its own. An error comes again with the first request."""
    with suppress(Exception):
        from cupy.cuda import runtime

        import pytest_gpuperf.devices.cuda.requests  # noqa: F401

        runtime.getDeviceCount()


@cache
def _window(memory: int) -> mmap.mmap:
    """It stays mapped for good."""
    return mmap.mmap(memory, WINDOW_BYTES)


def _requests(announce: Callable[[object], None], memory: int) -> object:
    from pytest_gpuperf.devices.cuda.requests import Requests

    return Requests(announce, ctypes.addressof(ctypes.c_char.from_buffer(_window(memory))))


def main() -> None:
    # It makes every launch wait for its kernel, which the stream hold cannot allow.
    os.environ.pop("CUDA_LAUNCH_BLOCKING", None)
    serve(_requests, _prepare)


if __name__ == "__main__":
    main()
