"""Moves a test's arrays to a worker's buffers, and back."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from mmap import mmap
from typing import Any, Protocol

import numpy as np

from pytest_gpuperf.devices.channel import WINDOW_BYTES
from pytest_gpuperf.model.array_types import Bytes
from pytest_gpuperf.model.buffers import Buffer
from pytest_gpuperf.model.program import Program


class Worker(Protocol):
    window: mmap

    @property
    def is_alive(self) -> bool: ...

    def ask(self, request: str, *arguments: object, timeout_s: float = ...) -> Any: ...

    def printed(self) -> str: ...


class Transfer:
    def __init__(self, worker: Worker, contents: Mapping[str, Bytes]) -> None:
        self.worker, self._contents = worker, contents
        self._window = np.frombuffer(worker.window, np.uint8)
        self._placed: set[str] = set()
        self._loaded: dict[str, Program] = {}  # without their binaries, by key
        self._verified: set[str] = set()  # keys

    def place(self, programs: Sequence[Program]) -> None:
        """Give the worker those of their buffers that it lacks."""
        new = {b.name: b for program in programs for b in program.buffers if b.name not in self._placed}
        if new:
            self.worker.ask("allocate", list(new.values()))
            self._placed.update(new)
        for name in new:
            if name in self._contents:
                self.upload(name)

    def to_send(self, program: Program) -> Program:
        """A library's cubin takes megabytes, so the worker gets it only once. The program must have been placed."""
        if not program.captured_from:
            return program
        if program.key not in self._loaded:
            self.worker.ask("load", program)
            emptied = {launch.code: replace(launch.code, cubin=b"") for launch in program.launches}
            self._loaded[program.key] = program.with_codes(emptied)
        return self._loaded[program.key]

    def have_verified(self, key: str, checksums: Mapping[str, int]) -> None:
        """Tell the worker, once, what a program's timed runs should leave in its outputs."""
        if checksums and key not in self._verified:
            self.worker.ask("verify_samples", key, checksums)
            self._verified.add(key)

    def forget(self, program: Program) -> None:
        self._loaded.pop(program.key, None)
        self._verified.discard(program.key)

    def upload(self, name: str, *, as_zeros: bool = False) -> None:
        data = self._contents[name]
        for start in range(0, data.size, WINDOW_BYTES):
            piece = data[start : start + WINDOW_BYTES]
            self._window[: piece.size] = 0 if as_zeros else piece
            self.worker.ask("write", name, start, piece.size)

    def _pieces(self, name: str, size_bytes: int) -> Iterator[tuple[slice, Bytes]]:
        for start in range(0, size_bytes, WINDOW_BYTES):
            size = min(WINDOW_BYTES, size_bytes - start)
            self.worker.ask("read", name, start, size)
            yield slice(start, start + size), self._window[:size]

    def download(self, buffer: Buffer) -> Bytes:
        data = np.empty(buffer.size_bytes, np.uint8)
        for span, piece in self._pieces(buffer.name, buffer.size_bytes):
            data[span] = piece
        return data

    def repair(self, name: str) -> int:
        """Put right an input that was written to, and return the first byte that had changed."""
        data = self._contents[name]
        differences = ((span.start, piece != data[span]) for span, piece in self._pieces(name, data.size))
        first = next((start + int(changed.argmax()) for start, changed in differences if changed.any()), 0)
        self.upload(name)
        return first
