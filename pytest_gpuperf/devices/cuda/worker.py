"""The worker process: answers requests until its socket closes or its parent is gone."""

import ctypes
import mmap
import os
import select
import socket
import sys
import threading
from contextlib import suppress

from pytest_gpuperf.devices.channel import WINDOW_BYTES, Channel, Failed
from pytest_gpuperf.errors import InputError

_PARENT_POLL_MS = 200


def _exit_with_parent(parent: int, connection: int) -> None:
    """A stalled kernel would otherwise keep the card after pytest was killed.

    The socket alone would not show that, since a fork of the test process keeps it open.
    """
    hangup = select.poll()
    hangup.register(connection, select.POLLRDHUP)
    while os.getppid() == parent and not hangup.poll(_PARENT_POLL_MS):
        pass
    os._exit(0)


def _prepare() -> None:
    """The slow part of starting, while the test process does its own. An error comes again with the first request."""
    with suppress(Exception):
        from cupy.cuda import runtime

        import pytest_gpuperf.devices.cuda.requests  # noqa: F401

        runtime.getDeviceCount()


def main() -> None:
    connection, memory = map(int, sys.argv[1:])
    threading.Thread(target=_exit_with_parent, args=(os.getppid(), connection), daemon=True).start()
    # It makes every launch wait for its kernel, which the stream hold cannot allow.
    os.environ.pop("CUDA_LAUNCH_BLOCKING", None)
    channel, window = Channel(socket.socket(fileno=connection)), mmap.mmap(memory, WINDOW_BYTES)
    libc, requests = ctypes.CDLL(None), None
    _prepare()
    while True:
        try:
            request, arguments = channel.receive()
        except EOFError:
            os._exit(0)
        try:
            if requests is None:
                from pytest_gpuperf.devices.cuda.requests import Requests

                requests = Requests(channel.send, ctypes.addressof(ctypes.c_char.from_buffer(window)))
            reply = getattr(requests, request)(*arguments)
        except InputError as error:
            reply = Failed(str(error), is_fault=False)
        except ImportError as error:
            reply = Failed(f"{error}: install pytest-gpuperf[cu13]", is_fault=True)
        except Exception as error:
            reply = Failed(str(error) or repr(error), is_fault=True)
        libc.fflush(None)  # what kernels printed
        channel.send(reply)


if __name__ == "__main__":
    main()
