"""The CPU's worker process. A kernel that never ends, or a fault of our own, takes down only this."""

import mmap
from collections.abc import Callable
from functools import lru_cache

import numpy as np
from threadpoolctl import threadpool_limits

from pytest_gpuperf.devices.channel import Working
from pytest_gpuperf.devices.cpu.block import Scheduler
from pytest_gpuperf.devices.cpu.grid import Grid
from pytest_gpuperf.devices.cpu.orders import Order, Progress
from pytest_gpuperf.devices.serving import serve
from pytest_gpuperf.sass.llvm.host import Loaded

_loaded = lru_cache(maxsize=32)(Loaded)


class _Requests:
    def __init__(self, announce: Callable[[Working], None], memory: int) -> None:
        self._announce, self._memory = announce, memory
        self._in_use: object = None  # by blocks that were abandoned, until the process is stopped

    def run(self, scheduler: bytes, order: Order) -> Progress:
        self._announce(Working("running on the CPU", launches=1))
        memory = np.frombuffer(mmap.mmap(self._memory, 0), np.uint8)
        kernel, steps = _loaded(order.kernel.code), _loaded(scheduler)
        grid = Grid(order, memory, kernel.address("thread"), Scheduler(steps))
        progress = grid.run()
        self._in_use = grid if progress.is_abandoned else None
        return progress


if __name__ == "__main__":
    threadpool_limits(1)  # each core multiplies its own blocks' tiles
    serve(_Requests)
