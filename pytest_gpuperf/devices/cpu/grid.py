"""Runs a launch's blocks on all cores."""

import ctypes
import math
import threading
import time
from collections.abc import Callable
from dataclasses import replace
from itertools import count

from pytest_gpuperf.devices.cpu.block import Scheduler
from pytest_gpuperf.devices.cpu.cluster import Cluster
from pytest_gpuperf.devices.cpu.orders import Crash, CrashError, Order, Progress
from pytest_gpuperf.errors import UncheckedError
from pytest_gpuperf.model.array_types import Bytes
from pytest_gpuperf.model.steps import Dim3
from pytest_gpuperf.sass.llvm.layout import Context, Service
from pytest_gpuperf.toolchain.tools import CORES

# A GPU hands out shared memory in steps, and lets a kernel reach to the end of the last.
_SHARED_STEP_BYTES = 128
# Blocks that wait for one another must be under way together. No card holds more than this.
_MOST_RESIDENT_BLOCKS = 8192
# A thread's ring holds this many copies, or as many of the smallest as fit in shared memory.
_MOST_RING_SLOTS, _SMALLEST_COPY_BYTES = 1024, 4
_FREQUENT_SERVICES = (Service.TEST_PHASE, Service.MULTIPLY_TILES)
_POLL_S = 0.02
# The pace of this part of the time allowed tells whether all blocks would fit in it.
_TRIAL_SHARE = 0.1
_GOLDEN_RATIO = (5**0.5 - 1) / 2


def scattered(total: int) -> Callable[[int], int]:
    """An order of all blocks whose every start is a fair sample. The last and the first, where edges lie, lead."""
    stride = next(n for n in count(round(total * _GOLDEN_RATIO)) if math.gcd(n, total) == 1)
    return lambda turn: (
        total - 1 if turn == 0 else (at if (at := (turn - 1) * stride % total) != total - 1 else -stride % total)
    )


def _cores_for(order: Order) -> int:
    """Requests are served in Python. Where they fill a kernel's inner loop, more threads would only take turns."""
    is_mostly_served = any(site.service in _FREQUENT_SERVICES for site in order.kernel.sites)
    return 1 if is_mostly_served else CORES


def _launch_context(order: Order) -> Context:
    """All but the addresses in this process."""
    shared_bytes = -(-(order.kernel.shared_bytes + order.shared_mem) // _SHARED_STEP_BYTES) * _SHARED_STEP_BYTES
    ring_slots = min(_MOST_RING_SLOTS, shared_bytes // _SMALLEST_COPY_BYTES + 1)
    return Context(
        memory_bytes=order.memory_bytes,
        parameter_address=order.parameter_address,
        envreg1=order.workspace_address >> 32,
        envreg2=order.workspace_address & 0xFFFFFFFF,
        ntid=order.block,
        nctaid=order.grid,
        cluster_blocks=math.prod(order.cluster),
        dynamic_smem_size=order.shared_mem,
        shared_bytes=shared_bytes,
        threads=math.prod(order.block),
        frame_bytes=order.kernel.frame_bytes,
        ring_slots=ring_slots if order.kernel.has_copies else 0,
        poison=order.poison,
    )


class Grid:
    """It hands out whole clusters. In a launch without them, each block is one."""

    def __init__(self, order: Order, memory: Bytes, thread: int, scheduler: Scheduler) -> None:
        """`thread` is the address of the kernel's function."""
        self._order, self._memory, self._scheduler = order, memory, scheduler
        self._parameters = ctypes.create_string_buffer(order.parameters)
        self._variables = (ctypes.c_uint64 * len(order.variables))(*order.variables)
        self._launch = launch = _launch_context(order)
        launch.memory, launch.thread = memory.ctypes.data, thread
        launch.parameters, launch.variables = ctypes.addressof(self._parameters), ctypes.addressof(self._variables)
        self._cluster_blocks = math.prod(order.cluster)
        self._counts = [blocks // size for blocks, size in zip(order.grid, order.cluster, strict=True)]
        # Blocks that affect each other may count on starting in order, as they do on a GPU.
        self._index: Callable[[int], int] = scattered(math.prod(self._counts)) if order.kernel.is_independent else int
        self._turns, self._most_clusters = count(), order.most_blocks // self._cluster_blocks
        self._ended = [0] * min(_cores_for(order), self._most_clusters)  # by each core
        self._running: list[Cluster | None] = [None] * len(self._ended)
        self._is_closed = False
        self._crashes: list[Crash] = []
        self._errors: list[Exception] = []

    def _position(self, turn: int) -> Dim3:
        """Of a cluster's first block."""
        index, (width, height, _) = self._index(turn), self._counts
        x, y, z = self._order.cluster
        return index % width * x, index // width % height * y, index // width // height * z

    def _may_start(self, waiting: int, resumed: int) -> bool:
        """Whether a core takes another cluster, with so many under way and so many of them tried since the last."""
        if self._is_closed or waiting * self._cluster_blocks >= _MOST_RESIDENT_BLOCKS // len(self._ended):
            return False
        if not waiting or self._order.is_cooperative:
            return True
        return resumed >= waiting and not self._order.kernel.is_independent

    def _work(self, core: int) -> None:
        idle, waiting = list[Cluster](), list[Cluster]()
        resumed = 0  # since the last cluster ended or started
        while not (self._crashes or self._errors):
            if self._may_start(len(waiting), resumed) and (turn := next(self._turns)) < self._most_clusters:
                cluster = idle.pop() if idle else Cluster(self._order, self._launch, self._scheduler, self._memory)
                self._running[core] = cluster
                has_ended, resumed = cluster.start(self._position(turn)), 0
            elif waiting:
                cluster = self._running[core] = waiting.pop(0)
                has_ended, resumed = cluster.resume(), resumed + 1
            else:
                break
            if has_ended:
                idle.append(cluster)
                self._ended[core], resumed = self._ended[core] + 1, 0
            else:
                waiting.append(cluster)

    def _guarded(self, core: int) -> None:
        try:
            self._work(core)
        except CrashError as error:
            self._crashes.append(error.crash)
        except Exception as error:
            self._errors.append(error)
        self._running[core] = None

    def _marks(self) -> set[tuple[int, int]]:
        return {(id(cluster), cluster.turns) for cluster in self._running if cluster}

    def _progress(self, started: float) -> Progress:
        return Progress(sum(self._ended) * self._cluster_blocks, time.monotonic() - started)

    def _result(self, started: float) -> Progress:
        """Once all cores have ended, or one has failed."""
        progress = self._progress(started)
        if self._crashes:
            return replace(progress, crash=min(self._crashes, key=lambda crash: crash.block[::-1]), is_abandoned=True)
        if not self._errors:
            return progress
        error = self._errors[0]
        if isinstance(error, MemoryError):
            return replace(progress, is_abandoned=True)
        refusal = str(error) if isinstance(error, UncheckedError) else f"the CPU's emulation failed on it: {error!r}"
        return replace(progress, is_abandoned=True, refusal=refusal)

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
                return replace(self._progress(started), is_abandoned=True, is_stalled=True)
            # Counting those under way as done, so that a launch that fits is not cut short.
            is_too_slow = elapsed_s * self._most_clusters > order.allowed_s * (ended + len(cores))
            self._is_closed |= is_too_slow and elapsed_s > _TRIAL_SHARE * order.allowed_s
            if elapsed_s > order.allowed_s and longest_s < elapsed_s / 2 and self._marks():
                return replace(self._progress(started), is_abandoned=True)
        return self._result(started)
