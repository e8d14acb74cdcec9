"""A worker process's loop: it answers requests until its socket closes or its parent is gone."""

import ctypes
import os
import select
import socket
import sys
import threading
from collections.abc import Callable

from pytest_gpuperf.devices.channel import Channel, Failed
from pytest_gpuperf.errors import InputError
from pytest_gpuperf.toolchain.extras import fitting_extra

_PARENT_POLL_MS = 200


def _exit_with_parent(parent: int, connection: int) -> None:
    """A stalled kernel would otherwise keep the device after pytest was killed.

    The socket alone would not show that, since a fork of the test process keeps it open.
    """
    hangup = select.poll()
    hangup.register(connection, select.POLLRDHUP)
    while os.getppid() == parent and not hangup.poll(_PARENT_POLL_MS):
        pass
    os._exit(0)


def serve(make: Callable[[Callable[[object], None], int], object], prepare: Callable[[], None] = lambda: None) -> None:
    """`make` gets a way to send progress and the file of shared memory. Its object has a method for each request."""
    connection, memory = map(int, sys.argv[1:])
    threading.Thread(target=_exit_with_parent, args=(os.getppid(), connection), daemon=True).start()
    channel, libc, requests = Channel(socket.socket(fileno=connection)), ctypes.CDLL(None), None
    prepare()
    while True:
        try:
            request, arguments = channel.receive()
        except EOFError:
            os._exit(0)
        try:
            requests = requests or make(channel.send, memory)
            reply = getattr(requests, request)(*arguments)
        except InputError as error:
            reply = Failed(str(error), is_fault=False)
        except ImportError as error:
            reply = Failed(f"{error}: install {fitting_extra()}", is_fault=True)
        except Exception as error:
            reply = Failed(str(error) or repr(error), is_fault=True)
        libc.fflush(None)  # what kernels printed
        channel.send(reply)
