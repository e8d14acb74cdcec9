"""How a program's time divides among its launches."""

from collections.abc import Callable, Sequence
from itertools import pairwise

import cupy
import numpy as np

from pytest_gpuperf.devices.channel import Working
from pytest_gpuperf.devices.cuda.card import Card
from pytest_gpuperf.devices.cuda.loaded import LoadedLaunch, LoadedProgram
from pytest_gpuperf.devices.protocol import Method, Sampling

_ROUNDS = 3
# With their events, fills and copies, so many fit in the stream behind a hold.
_LAUNCHES_A_HOLD = 100


def launch_times_us(card: Card, program: LoadedProgram, cache: str, announce: Callable[[Working], None]) -> list[float]:
    """Each has the fills and copies before it, and a microsecond or two of an event's."""
    rounds = []
    for _ in range(_ROUNDS):
        announce(Working(f"kernel {program.name}", 2 * len(program.launches)))
        card.prepare_run(Sampling(Method.STREAM, cache), program.renew, program.launch)
        times_us = []
        for start in range(0, len(program.launches), _LAUNCHES_A_HOLD):
            times_us += _timed(card, program.launches[start : start + _LAUNCHES_A_HOLD])
        rounds.append(times_us)
    return list(map(float, np.median(rounds, axis=0)))


def _timed(card: Card, launches: Sequence[LoadedLaunch]) -> list[float]:
    events = [cupy.cuda.Event() for _ in range(len(launches) + 1)]
    with card.held():
        events[0].record(card.stream)
        for launch, event in zip(launches, events[1:], strict=True):
            for operation in launch.operations:
                operation(card.stream)
            event.record(card.stream)
    card.wait()
    return [1e3 * cupy.cuda.get_elapsed_time(start, stop) for start, stop in pairwise(events)]
