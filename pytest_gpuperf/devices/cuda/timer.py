"""Times arms against each other, with the host out of the measurement."""

import random
import time
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from contextlib import nullcontext
from dataclasses import dataclass

import numpy as np
from cupy.cuda import runtime

from pytest_gpuperf.devices.channel import Working
from pytest_gpuperf.devices.cuda.card import HOLD_LIMIT_S, Card
from pytest_gpuperf.devices.protocol import Sampling
from pytest_gpuperf.errors import DeviceFaultError
from pytest_gpuperf.model.array_types import Floats

# The host blocks once about a thousand operations wait in a stream; a batch stays well under that.
BATCH_OPERATIONS = 600
# The flush and two events.
_OWN_OPERATIONS = 3
# While runs end faster than this, the test process is not told of each: that would cost more than they do.
_HEARTBEAT_S = 0.01
_MOST_EXPIRED_HOLDS = 5

Events = tuple[int, int]  # the start and the end of a run


@dataclass(frozen=True)
class Arm:
    name: str
    launches: int  # for the timeout. Repeats in a graph do not count: they are made only of what is short
    operations: int  # what `reset` and `run` together put in the stream
    reset: Callable[[], None]
    run: Callable[[], object]
    timings: int = 1  # in a row, which add up to one sample
    hold_s: float | None = HOLD_LIMIT_S  # None if it would deadlock behind a hold. Such an arm must fill a batch
    finish: Callable[[], None] | None = None  # after a timed run. Such an arm must have its batch to itself


def _runs_for_one(sampling: Sampling) -> int:
    """A timed run on a warm cache follows one that warms it."""
    return 2 if sampling.cache == "warm" else 1


def _batch_size(arms: Sequence[Arm], sampling: Sampling) -> int:
    """Far down a long queue, a run reads about 0.8 us longer, and jitters by as much."""
    if sampling.is_isolated:
        return 1
    operations = max(arm.operations for arm in arms) * _runs_for_one(sampling) + _OWN_OPERATIONS
    return max(1, BATCH_OPERATIONS // operations)


class Timer:
    def __init__(self, card: Card, announce: Callable[[Working], None], read_clock: Callable[[], None]) -> None:
        self._card, self._announce, self._read_clock = card, announce, read_clock
        self._spare_events: list[Events] = []

    def warm_up(self, arms: Sequence[Arm], sampling: Sampling) -> None:
        """Run everything once with no hold: CUDA loads code at its first use, and waits for the stream to do so."""
        for arm in arms:
            self._announce(Working(f"kernel {arm.name}", arm.launches))
            self._card.l2.flush_for(sampling)
            arm.reset()
            arm.run()
            self._card.wait()

    def sample(self, arms: Sequence[Arm], rounds: int, sampling: Sampling) -> Floats:
        slots = [
            (round_, arm)
            for round_ in range(rounds)
            for arm in random.sample(range(len(arms)), len(arms))
            for _ in range(arms[arm].timings)
        ]
        names = ", ".join(dict.fromkeys(arm.name for arm in arms))
        # One wait may be for a sample, and for the one that is queued behind it.
        working = Working(f"kernel {names}", 2 * _runs_for_one(sampling) * max(arm.launches for arm in arms))
        self._announce(working)
        times_us, announced = np.zeros((rounds, len(arms))), time.monotonic()
        batches = self._queued_batches([arms[arm] for _, arm in slots], sampling, working)
        for slot, time_us in zip(slots, self._times_us(batches, sampling), strict=True):
            times_us[slot] += time_us
            if time.monotonic() - announced >= _HEARTBEAT_S:
                self._announce(working)
                self._read_clock()
                announced = time.monotonic()
        self._read_clock()
        self._card.wait()
        return times_us

    def _times_us(self, batches: Iterator[list[Events]], sampling: Sampling) -> Iterator[float]:
        """An isolated run is queued while the one before it runs. So the card stays ours, and is seldom idle."""
        in_flight: deque[Events] = deque()
        for batch in batches:
            in_flight += batch
            while len(in_flight) > (1 if sampling.is_isolated else 0):
                yield self._time_us(in_flight.popleft())
        yield from map(self._time_us, in_flight)

    def _time_us(self, events: Events) -> float:
        self._card.wait(events[1])
        self._spare_events.append(events)
        return 1e3 * float(runtime.eventElapsedTime(*events))

    def _queued_batches(self, runs: Sequence[Arm], sampling: Sampling, working: Working) -> Iterator[list[Events]]:
        start, size, expired = 0, _batch_size(runs, sampling), 0
        while start < len(runs):
            batch = runs[start : start + size]
            queued = self._queue(batch, sampling)
            if batch[0].hold_s is None or not self._card.hold_expired:
                start, expired = start + len(batch), 0
                yield queued
                continue
            # The card started before all was queued, so it may have waited for the host: take these again.
            self._announce(working)
            self._spare_events += queued
            size, expired = max(1, len(batch) // 2), expired + 1
            if expired > _MOST_EXPIRED_HOLDS:
                raise DeviceFaultError(
                    "launches cannot be queued ahead of the GPU, so they cannot be timed. "
                    "Run without a debugger or profiler that makes them wait."
                )

    def _queue(self, batch: Sequence[Arm], sampling: Sampling) -> list[Events]:
        while len(self._spare_events) < len(batch):
            self._spare_events.append((runtime.eventCreate(), runtime.eventCreate()))
        queued = [self._spare_events.pop() for _ in batch]
        stream, hold_s = self._card.stream.ptr, batch[0].hold_s
        with self._card.held(hold_s) if hold_s else nullcontext():
            for arm, (start, stop) in zip(batch, queued, strict=True):
                self._card.prepare_run(sampling, arm.reset, arm.run)
                if hold_s is None:  # else the flush would hide a share of the host's time, which varies
                    self._card.wait()
                runtime.eventRecord(start, stream)
                arm.run()
                runtime.eventRecord(stop, stream)
        if batch[0].finish:
            batch[0].finish()
        return queued
