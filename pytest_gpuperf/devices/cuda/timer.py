"""Times arms against each other, with the host out of the measurement."""

import random
import time
from collections.abc import Callable, Sequence
from contextlib import nullcontext
from dataclasses import dataclass

import numpy as np
from cupy.cuda import runtime
from numpy.typing import NDArray

from pytest_gpuperf.devices.channel import Working
from pytest_gpuperf.devices.cuda.card import HOLD_LIMIT_S, Card
from pytest_gpuperf.errors import DeviceFaultError

# The host blocks once about a thousand operations wait in a stream; a batch stays well under that.
BATCH_OPERATIONS = 600
# While samples end faster than this, the test process is not told of each: that would cost more than they do.
_HEARTBEAT_S = 0.01
_MOST_EXPIRED_HOLDS = 5


@dataclass(frozen=True)
class Arm:
    name: str
    launches: int  # for the timeout. Repeats in a graph do not count: they are made only of what is short
    operations: int  # what `restore` and `run` together put in the stream
    restore: Callable[[], None]
    run: Callable[[], object]
    timings: int = 1  # in a row, which add up to one sample
    hold_s: float | None = HOLD_LIMIT_S  # None if it would deadlock behind a hold. Such an arm must fill a batch


class Timer:
    def __init__(self, card: Card, announce: Callable[[Working], None], after_batch: Callable[[], None]) -> None:
        self._card, self._announce, self._after_batch = card, announce, after_batch
        self._events: list[tuple[int, int]] = []

    def warm_up(self, arms: Sequence[Arm]) -> None:
        """Run everything once with no hold: CUDA loads code at its first use, and waits for the stream to do so."""
        for arm in arms:
            self._announce(Working(f"kernel {arm.name}", arm.launches))
            self._card.flush_l2()
            arm.restore()
            arm.run()
            self._card.wait()

    def sample(self, arms: Sequence[Arm], rounds: int, cache: str) -> NDArray[np.float64]:
        times_us = np.zeros((rounds, len(arms)))
        slots = [
            (round_, arm)
            for round_ in range(rounds)
            for arm in random.sample(range(len(arms)), len(arms))
            for _ in range(arms[arm].timings)
        ]
        per_sample = max(arm.operations for arm in arms) * (2 if cache == "warm" else 1) + 3
        size, expired = max(1, BATCH_OPERATIONS // per_sample), 0
        while slots:
            batch = slots[:size]
            measured = self._batch([arms[arm] for _, arm in batch], cache)
            if arms[batch[0][1]].hold_s is None or not self._card.hold_expired:
                np.add.at(times_us, tuple(zip(*batch, strict=True)), measured)
                slots, expired = slots[size:], 0
                continue
            # The card started before all was queued, so it may have waited for the host: take these again.
            size, expired = max(1, len(batch) // 2), expired + 1
            if expired > _MOST_EXPIRED_HOLDS:
                raise DeviceFaultError(
                    "launches cannot be queued ahead of the GPU, so they cannot be timed. "
                    "Run without a debugger or profiler that makes them wait."
                )
        return times_us

    def _batch(self, arms: Sequence[Arm], cache: str) -> list[float]:
        while len(self._events) < len(arms):
            self._events.append((runtime.eventCreate(), runtime.eventCreate()))
        timed, stream = list(zip(arms, self._events, strict=False)), self._card.stream.ptr
        self._announce(Working("queueing launches"))
        hold_s = arms[0].hold_s
        with self._card.held(hold_s) if hold_s else nullcontext():
            for arm, (start, stop) in timed:
                self._card.prepare_run(cache, arm.restore, arm.run)
                if hold_s is None:  # else the flush would hide a share of the host's time, which varies
                    self._card.wait()
                runtime.eventRecord(start, stream)
                arm.run()
                runtime.eventRecord(stop, stream)
        names = ", ".join(dict.fromkeys(arm.name for arm in arms))
        waiting = Working(f"kernel {names}", max(arm.launches for arm in arms) * (2 if cache == "warm" else 1))
        times_us, announced = [], -_HEARTBEAT_S
        for _, (start, stop) in timed:
            if (now := time.monotonic()) - announced >= _HEARTBEAT_S:
                self._announce(waiting)
                announced = now
            self._card.wait(stop)
            times_us.append(1e3 * runtime.eventElapsedTime(start, stop))
        self._after_batch()
        return times_us
