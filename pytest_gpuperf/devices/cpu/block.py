"""One block's memory, and the requests at which its threads have stopped."""

import ctypes
import math
from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING

import numpy as np
from numpy.typing import ArrayLike, NDArray

from pytest_gpuperf.devices.cpu.orders import Crash, CrashError, Order
from pytest_gpuperf.model.array_types import Bytes
from pytest_gpuperf.model.steps import Dim3
from pytest_gpuperf.model.targets import WARP
from pytest_gpuperf.sass.llvm.layout import COPY_BYTES, MAILBOX_BYTES, Context, Fault, Frame, Outcome, Site, State

if TYPE_CHECKING:
    from pytest_gpuperf.sass.llvm.host import Loaded

Words = NDArray[np.uint32]
Threads = NDArray[np.intp]  # indices within a block, in ascending order
_POINTER, _WORD = ctypes.c_void_p, ctypes.c_uint32
_CRASHES = frozenset((Outcome.FAULT, Outcome.DEADLOCK))
_ALL_GROUPS = 2**31 - 1


class Scheduler:
    """The functions of scheduler.ll and copies.ll."""

    def __init__(self, code: "Loaded") -> None:
        self.start = ctypes.CFUNCTYPE(ctypes.c_int, _POINTER, _WORD, _WORD, _WORD)(code.address("start_block"))
        self.resume = ctypes.CFUNCTYPE(ctypes.c_int, _POINTER)(code.address("resume_block"))
        self.land_copies = ctypes.CFUNCTYPE(None, _POINTER, _POINTER, _WORD, _WORD)(code.address("land_copies"))


class Block:
    """It is used for one block of the grid after another."""

    def __init__(self, order: Order, launch: Context, scheduler: Scheduler, rank: int, shared: Bytes) -> None:
        self.rank, self.shared, self._kernel, self._scheduler = rank, shared, order.kernel, scheduler
        threads = math.prod(order.block)
        self.frames = np.full((threads, order.kernel.frame_bytes), order.poison, np.uint8).view(np.uint32)
        self._inbox = np.full((threads + WARP) * MAILBOX_BYTES, order.poison, np.uint8)
        self._rings = np.empty(threads * launch.ring_slots * COPY_BYTES, np.uint8)
        self.context = context = Context.from_buffer_copy(launch)
        context.frames, context.inbox = self.frames.ctypes.data, self._inbox.ctypes.data
        context.shared, context.rings, context.cluster_ctarank = shared.ctypes.data, self._rings.ctypes.data, rank
        self._address = ctypes.addressof(context)

        self.frames[:, : Frame.outbox.offset // 4] = 0
        self.field("index")[:] = np.arange(threads)
        for axis, positions in enumerate(np.unravel_index(np.arange(threads), order.block, order="F")):
            self.frames[:, Frame.tid.offset // 4 + axis] = positions
        self._lanes: Words = np.ctypeslib.as_array(context.lanes)
        self._lanes[:, State.DONE] = 0xFFFFFFFF
        self._is_taken = np.zeros(self._lanes.shape[0] * WARP, bool)  # by a request that has no answer yet

    @property
    def position(self) -> Dim3:
        x, y, z = self.context.ctaid
        return x, y, z

    def field(self, name: str) -> Words:
        """Of every thread's frame."""
        return self.frames[:, getattr(Frame, name).offset // 4]

    def threads_in(self, state: State) -> NDArray[np.bool_]:
        return np.unpackbits(self._lanes[:, state].copy().view(np.uint8), bitorder="little").view(bool)

    def start(self, position: Dim3) -> int:
        """Runs its threads as far as they can go. Returns an Outcome, or raises CrashError."""
        return self._unless_crashed(self._scheduler.start(self._address, *position))

    def resume(self) -> int:
        """Likewise."""
        if self._kernel.sites:
            unanswered = np.packbits(self._is_taken, bitorder="little").view(np.uint32)
            self._lanes[:, State.READY] |= self._lanes[:, State.ASKING] & ~unanswered
            self._lanes[:, State.ASKING] = unanswered
        return self._unless_crashed(self._scheduler.resume(self._address))

    def _unless_crashed(self, outcome: int) -> int:
        if outcome not in _CRASHES:
            return outcome
        if outcome == Outcome.DEADLOCK:
            raise CrashError(Crash(None, self.position))
        c = self.context
        raise CrashError(
            Crash(Fault(c.fault), self.position, c.fault_thread, c.fault_at, c.fault_address, c.fault_size)
        )

    def new_requests(self) -> Iterator["Request"]:
        """Each thread stays where it is until its request is answered."""
        threads = np.flatnonzero(self.threads_in(State.ASKING) & ~self._is_taken)
        self._is_taken[threads] = True
        return self._by_site(threads)

    def last_requests(self) -> Iterator["Request"]:
        """Of the threads that had stopped for one when the block last ran, whether answered or not."""
        return self._by_site(np.flatnonzero(self.threads_in(State.ASKING)))

    def _by_site(self, threads: Threads) -> Iterator["Request"]:
        sites = self.field("site")[threads]
        for index in sorted(set(sites.tolist())):
            yield Request(self, self._kernel.sites[index], threads[sites == index])

    def request_words(self, count: int) -> Words:
        first = self._kernel.request_offset // 4
        return self.frames[:, first : first + count]

    def release(self, threads: Threads) -> None:
        self._is_taken[threads] = False

    def land_copies(self, thread: int, count: int) -> None:
        """The thread's first so many."""
        self._scheduler.land_copies(self.frames[thread].ctypes.data, self._address, count, _ALL_GROUPS)


@dataclass(frozen=True)
class Request:
    """Some threads of one block that have stopped at the same instruction."""

    block: Block
    site: Site
    threads: Threads

    @property
    def words(self) -> Words:
        """A row of operands for each thread."""
        return self.block.request_words(self.site.words)[self.threads]

    def flag(self, name: str) -> bool:
        return name in self.site.settings

    def text(self, name: str) -> str:
        return str(self.site.settings.get(name, ""))

    def number(self, name: str) -> int:
        return int(self.site.settings[name])

    def split(self, size: int) -> Iterator[tuple[int, "Request"]]:
        """Into groups of so many neighbouring threads, such as warps, each with its number."""
        groups = self.threads // size
        for group in sorted(set(groups.tolist())):
            yield group, replace(self, threads=self.threads[groups == group])

    def answer(self, results: ArrayLike = ()) -> None:
        """With a row of words for each thread, or one row for all."""
        words = np.asarray(results)
        self.block.request_words(words.shape[-1])[self.threads] = words
        self.block.release(self.threads)

    def bad_access(self, fault: Fault, address: int, size_bytes: int) -> CrashError:
        """`size_bytes` is what the address must be a multiple of."""
        return CrashError(Crash(fault, self.block.position, int(self.threads[0]), self.site.at, address, size_bytes))

    def misuse(self, deed: str) -> CrashError:
        return CrashError(Crash(Fault.MISUSE, self.block.position, int(self.threads[0]), self.site.at, deed=deed))
