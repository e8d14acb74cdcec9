"""Python objects over a socket, between the test process and its worker."""

import pickle
import socket
import struct
from dataclasses import dataclass
from typing import Any

# Arrays cross in pieces, through this much shared memory, so the worker never holds a copy of one.
WINDOW_BYTES = 8 << 20
_LENGTH = struct.Struct("<Q")


@dataclass(frozen=True)
class Working:
    """Sent ahead of device work: what it is, and how many launches it waits for."""

    what: str
    launches: int = 0


@dataclass(frozen=True)
class Failed:
    message: str
    is_fault: bool  # else the test asked for more than the card has


class Channel:
    """Raises EOFError or OSError once the other side is gone, and TimeoutError after a silence."""

    def __init__(self, connection: socket.socket) -> None:
        self._socket = connection

    def send(self, message: object) -> None:
        data = pickle.dumps(message, protocol=5)
        self._socket.settimeout(None)
        self._socket.sendall(_LENGTH.pack(len(data)) + data)

    def receive(self, timeout_s: float | None = None) -> Any:
        self._socket.settimeout(timeout_s)
        return pickle.loads(self._read(*_LENGTH.unpack(self._read(_LENGTH.size))))

    def _read(self, size: int) -> memoryview:
        whole = rest = memoryview(bytearray(size))
        while len(rest):
            received = self._socket.recv_into(rest)
            if not received:
                raise EOFError
            rest = rest[received:]
        return whole

    def close(self) -> None:
        self._socket.close()
