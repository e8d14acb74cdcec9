"""The worker process: answers requests until its socket closes or its parent is gone."""

import ctypes
import os
import socket
import sys
import threading
import time

from pytest_gpuperf.devices.channel import Channel, Failed
from pytest_gpuperf.errors import InputError

_PARENT_POLL_S = 0.2


def _exit_with_parent(parent: int) -> None:
    """A stalled kernel would otherwise keep the card after pytest was killed."""
    while os.getppid() == parent:
        time.sleep(_PARENT_POLL_S)
    os._exit(1)


def main() -> None:
    threading.Thread(target=_exit_with_parent, args=(os.getppid(),), daemon=True).start()
    # It makes every launch wait for its kernel, which the stream hold cannot allow.
    os.environ.pop("CUDA_LAUNCH_BLOCKING", None)
    channel, libc = Channel(socket.socket(fileno=int(sys.argv[1]))), ctypes.CDLL(None)
    requests = None
    while True:
        try:
            request, arguments = channel.receive()
        except EOFError:
            return
        try:
            if requests is None:
                from pytest_gpuperf.devices.cuda.requests import Requests

                requests = Requests(channel.send)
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
