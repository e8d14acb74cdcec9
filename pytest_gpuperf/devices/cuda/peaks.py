"""Measures the ceilings of a roofline."""

from collections.abc import Callable

import cupy
import numpy as np
from cupy.cuda import runtime

from pytest_gpuperf.devices.cuda.card import Card
from pytest_gpuperf.verdicts import Peaks

_TRIES = 5
_CHAINS, _BLOCKS_PER_SM, _BLOCK = 8, 8, 256
# For each kernel of peaks.cu: its steps, which take about a millisecond on an H100, and a thread's operations in one.
_WORK = {"float32": (16384, 2), "float64": (4096, 2), "tensor": (1024, 2 * 16 * 8 * 16 // 32)}
# So much that the L2 cache hardly helps.
_COPY_BYTES = 1 << 30


def _best_s(card: Card, run: Callable[[], object]) -> float:
    """Disturbance only adds time."""
    start, stop, times_ms = cupy.cuda.Event(), cupy.cuda.Event(), []
    run()
    for _ in range(_TRIES):
        with card.held():
            start.record(card.stream)
            run()
            stop.record(card.stream)
        stop.synchronize()
        times_ms.append(cupy.cuda.get_elapsed_time(start, stop))
    return float(min(times_ms)) / 1e3


def measure_peaks(card: Card) -> Peaks:
    module = card.own_module("peaks.cu")
    size, blocks = min(_COPY_BYTES, runtime.memGetInfo()[0] // 4), _BLOCKS_PER_SM * card.sm_count
    source, target = card.allocator.allocate(size), card.allocator.allocate(size)

    def tflop_per_s(name: str) -> float:
        kernel, (steps, operations) = module.get_function(name), _WORK[name]
        arguments = np.uint64(target), np.int32(steps), np.float32(-1)
        seconds = _best_s(card, lambda: kernel((blocks,), (_BLOCK,), arguments))
        return blocks * _BLOCK * _CHAINS * steps * operations / seconds / 1e12

    return Peaks(2 * size / _best_s(card, lambda: card.copy(target, source, size)) / 1e9, *map(tflop_per_s, _WORK))
