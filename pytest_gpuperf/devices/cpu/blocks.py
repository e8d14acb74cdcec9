"""Runs a launch's blocks on all cores."""

import ctypes
import math
import threading
import time
from collections.abc import Callable
from itertools import count

from pytest_gpuperf.devices.cpu.orders import Crash, Order, Progress
from pytest_gpuperf.model.targets import WARP
from pytest_gpuperf.sass.llvm.layout import MAILBOX_BYTES, MOST_WARPS, Context, Fault, Frame, Outcome, State
from pytest_gpuperf.toolchain.tools import CORES

START = ctypes.CFUNCTYPE(ctypes.c_int, ctypes.c_void_p, *[ctypes.c_uint32] * 3)
RESUME = ctypes.CFUNCTYPE(ctypes.c_int, ctypes.c_void_p)
# A GPU hands out shared memory in steps, and lets a kernel reach to the end of the last.
_SHARED_STEP_BYTES = 128
# Blocks that wait for one another must be under way together. No card holds more than this.
_MOST_RESIDENT_BLOCKS = 8192
_POLL_S = 0.02
# The pace of this part of the time allowed tells whether all blocks would fit in it.
_TRIAL_SHARE = 0.1
_GOLDEN_RATIO = (5**0.5 - 1) / 2


class _Block:
    """The memory of one block at a time."""

    def __init__(self, order: Order, launch: Context) -> None:
        threads, frame_bytes = math.prod(order.block), order.kernel.frame_bytes
        self.context = context = Context.from_buffer_copy(launch)
        self.address = ctypes.addressof(context)
        sizes = threads * frame_bytes, context.shared_bytes, (threads + WARP) * MAILBOX_BYTES
        self._memory = [ctypes.create_string_buffer(bytes([order.poison]) * size) for size in sizes]
        context.frames, context.shared, context.inbox = map(ctypes.addressof, self._memory)
        width, height, _ = order.block
        for index in range(threads):
            frame = Frame.from_buffer(self._memory[0], index * frame_bytes)
            frame.index, frame.tid = index, (index % width, index // width % height, index // width // height)
        for warp in range(MOST_WARPS):
            context.lanes[warp][State.DONE] = 0xFFFFFFFF

    def crash(self, outcome: int) -> Crash:
        c = self.context
        x, y, z = c.ctaid
        if outcome == Outcome.DEADLOCK:
            return Crash(None, (x, y, z))
        return Crash(Fault(c.fault), (x, y, z), c.fault_thread, c.fault_at, c.fault_address, c.fault_size)


def scattered(total: int) -> Callable[[int], int]:
    """An order of all blocks whose every start is a fair sample. The last and the first, where edges lie, lead."""
    stride = next(n for n in count(round(total * _GOLDEN_RATIO)) if math.gcd(n, total) == 1)
    return lambda turn: (
        total - 1 if turn == 0 else (at if (at := (turn - 1) * stride % total) != total - 1 else -stride % total)
    )


class Grid:
    def __init__(self, order: Order, memory: int, thread: int, start: int, resume: int) -> None:
        """The numbers are addresses: of the arrays, of the kernel's function, and of the scheduler's two."""
        self._order, self._start, self._resume = order, START(start), RESUME(resume)
        self._parameters = ctypes.create_string_buffer(order.parameters)
        self._variables = (ctypes.c_uint64 * len(order.variables))(*order.variables)
        shared_bytes = order.kernel.shared_bytes + order.shared_mem
        self._launch = Context(
            memory=memory,
            memory_bytes=order.memory_bytes,
            parameters=ctypes.addressof(self._parameters),
            variables=ctypes.addressof(self._variables),
            thread=thread,
            ntid=order.block,
            nctaid=order.grid,
            dynamic_smem_size=order.shared_mem,
            shared_bytes=-(-shared_bytes // _SHARED_STEP_BYTES) * _SHARED_STEP_BYTES,
            threads=math.prod(order.block),
            frame_bytes=order.kernel.frame_bytes,
            poison=order.poison,
        )
        # Blocks that affect each other may count on starting in order, as they do on a GPU.
        self._index: Callable[[int], int] = scattered(order.blocks) if order.kernel.is_independent else int
        self._turns, self._most_blocks = count(), order.most_blocks
        self._ended = [0] * min(CORES, order.most_blocks)  # by each core
        self._running: list[_Block | None] = [None] * len(self._ended)
        self._is_closed = False
        self._crashes: list[Crash] = []
        self._errors: list[BaseException] = []

    def _work(self, core: int) -> None:
        order, (width, height, _) = self._order, self._order.grid
        idle, waiting = list[_Block](), list[_Block]()
        resumed = 0  # since the last block ended or started
        while not self._crashes:
            has_room = len(waiting) < _MOST_RESIDENT_BLOCKS // len(self._ended) and not self._is_closed
            may_start = has_room and (not waiting or (resumed >= len(waiting) and not order.kernel.is_independent))
            if may_start and (turn := next(self._turns)) < self._most_blocks:
                block = self._running[core] = idle.pop() if idle else _Block(order, self._launch)
                index, resumed = self._index(turn), 0
                outcome = self._start(block.address, index % width, index // width % height, index // width // height)
            elif waiting:
                block = self._running[core] = waiting.pop(0)
                outcome, resumed = self._resume(block.address), resumed + 1
            else:
                break
            if outcome == Outcome.DONE:
                idle.append(block)
                self._ended[core], resumed = self._ended[core] + 1, 0
            elif outcome == Outcome.WAITING:
                waiting.append(block)
            else:
                self._crashes.append(block.crash(outcome))
        self._running[core] = None

    def _guarded(self, core: int) -> None:
        try:
            self._work(core)
        except MemoryError as error:
            self._errors.append(error)

    def _marks(self) -> set[tuple[int, int]]:
        return {(block.address, block.context.turns) for block in self._running if block}

    def run(self) -> Progress:
        order, started = self._order, time.monotonic()
        cores = [threading.Thread(target=self._guarded, args=(core,), daemon=True) for core in range(len(self._ended))]
        for core in cores:
            core.start()
        since: dict[tuple[int, int], float] = {}  # when each running thread was first seen
        while (alive := [core for core in cores if core.is_alive()]) and not self._crashes and not self._errors:
            alive[0].join(_POLL_S)
            now, ended = time.monotonic(), sum(self._ended)
            elapsed_s, since = now - started, {mark: since.get(mark, now) for mark in self._marks()}
            longest_s = now - min(since.values(), default=now)
            if longest_s > order.timeout_s:
                return Progress(ended, elapsed_s, is_abandoned=True, is_stalled=True)
            # Counting those under way as done, so that a launch that fits is not cut short.
            is_too_slow = elapsed_s * self._most_blocks > order.allowed_s * (ended + len(cores))
            self._is_closed |= is_too_slow and elapsed_s > _TRIAL_SHARE * order.allowed_s
            if elapsed_s > order.allowed_s and longest_s < elapsed_s / 2 and self._marks():
                return Progress(ended, elapsed_s, is_abandoned=True)
        crash = min(self._crashes, key=lambda crash: crash.block[::-1], default=None)
        return Progress(sum(self._ended), time.monotonic() - started, crash, is_abandoned=bool(crash or self._errors))
