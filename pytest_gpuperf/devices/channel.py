"""Python objects over a socket, between the test process and its worker."""

import pickle
import socket
import struct
from dataclasses import dataclass
from typing import Any

import numpy as np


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
        # Arrays travel beside the pickle, so they are never copied into it.
        arrays: list[pickle.PickleBuffer] = []
        head = pickle.dumps(message, protocol=5, buffer_callback=arrays.append)
        pieces = [memoryview(head), *(array.raw() for array in arrays)]
        self._socket.settimeout(None)
        self._socket.sendall(struct.pack(f"<{len(pieces) + 1}Q", len(pieces), *map(len, pieces)) + head)
        for piece in pieces[1:]:
            self._socket.sendall(piece)

    def receive(self, timeout_s: float | None = None) -> Any:
        self._socket.settimeout(timeout_s)
        (count,) = struct.unpack("<Q", self._read(8))
        self._socket.settimeout(None)
        head, *arrays = map(self._read, struct.unpack(f"<{count}Q", self._read(8 * count)))
        return pickle.loads(head, buffers=arrays)

    def _read(self, size: int) -> memoryview:
        whole = rest = np.empty(size, np.uint8).data
        while len(rest):
            received = self._socket.recv_into(rest, 0, socket.MSG_WAITALL)
            if not received:
                raise EOFError
            rest = rest[received:]
        return whole

    def close(self) -> None:
        self._socket.close()
