"""Chooses what a sample is. All arms of a race are sampled alike, and samples of two methods are never compared."""

import math
from collections.abc import Sequence
from functools import cached_property

import numpy as np

from pytest_gpuperf.devices.protocol import Bench, Method, Sampling
from pytest_gpuperf.model.array_types import Floats
from pytest_gpuperf.model.program import Program

# So many launches would not fit in the stream behind a hold; as a graph, they count as one.
_MOST_STREAM_LAUNCHES = 200
# Two events add about 3 us to a time, and jitter by half a microsecond. Above this, neither matters.
SHORT_US = 50.0
# The jitter mostly alternates from one sample to the next, so an even number in a row cancels it.
_AVERAGED_RUNS = 8
# In a graph this long, the events' 3 us are about 1%.
_GRAPH_US, _MOST_REPEATS = 400.0, 100
# A slow arm beside a fast one gets fewer runs: it does not need them.
_LONGEST_SAMPLE_US = 2000.0
_PILOT_ROUNDS = 2
# Events tick in steps of 32 ns, and a ratio needs a time above zero.
SHORTEST_US = 0.032
# A tick of the timer may be this much of all the runs in a sample. It then cannot carry a ratio across a threshold.
_TICK_SHARE = 1 / 400
# A few readings can share a large factor by chance, so a tick that would matter is confirmed by more.
_TICK_ROUNDS = 10
# The longest that a card is known to have, and the most runs that are spent on averaging one out.
_LONGEST_TICK_NS, _MOST_AVERAGED_RUNS = 2048, 64


def tick_us_of(readings_us: Floats) -> float:
    """The step of the timer that took them."""
    step_ns = int(np.gcd.reduce(np.rint(1e3 * readings_us).astype(np.int64), axis=None))
    if not 0 < step_ns <= _LONGEST_TICK_NS:  # they hardly vary, so this is many ticks
        step_ns = math.gcd(step_ns, _LONGEST_TICK_NS)
    return step_ns / 1e3


class Sampler:
    def __init__(self, bench: Bench, programs: Sequence[Program], cache: str) -> None:
        self._bench, self._programs, self._cache = bench, programs, cache
        self._is_long = any(len(program.steps) > _MOST_STREAM_LAUNCHES for program in programs)
        self._can_repeat = cache == "warm" and all(program.is_repeatable for program in programs)

    @cached_property
    def _readings_us(self) -> Floats:
        """Of single runs, by round and then program."""
        single = Sampling(Method.GRAPH if self._is_long else Method.STREAM, self._cache)
        readings_us = self._bench.sample(self._programs, _PILOT_ROUNDS, single)
        if tick_us_of(readings_us) > _TICK_SHARE * max(readings_us.min(), SHORT_US):
            readings_us = np.concatenate([readings_us, self._bench.sample(self._programs, _TICK_ROUNDS, single)])
        return readings_us

    @cached_property
    def _pilot_us(self) -> dict[str, float]:
        fastest_us = self._readings_us.min(axis=0)
        return {p.key: max(float(us), SHORTEST_US) for p, us in zip(self._programs, fastest_us, strict=True)}

    @property
    def _least_sample_us(self) -> float:
        """For all the runs of one sample. Each starts at another point of a tick, so their mean is finer than one."""
        return tick_us_of(self._readings_us) / _TICK_SHARE

    def slowest_us(self) -> float:
        return max(self._pilot_us.values())

    def best(self) -> Sampling:
        if self._is_long:
            return self._by(Method.GRAPH)
        if min(self._pilot_us.values()) >= max(SHORT_US, self._least_sample_us):
            return self._by(Method.STREAM)
        return self._by(Method.REPEATED if self._can_repeat else Method.AVERAGED)

    def like(self, stored: str) -> Sampling | None:
        """As stored samples were taken, if these programs can be."""
        possible = [Method.GRAPH]
        if not self._is_long:
            possible += [Method.STREAM, Method.AVERAGED]
        if self._can_repeat:
            possible.append(Method.REPEATED)
        return self._by(Method(stored)) if stored in possible else None

    def _by(self, method: Method) -> Sampling:
        if method in (Method.STREAM, Method.GRAPH):
            return Sampling(method, self._cache)
        fastest_us = min(self._pilot_us.values())
        if method is Method.REPEATED:
            runs = min(_MOST_REPEATS, round(max(_GRAPH_US, self._least_sample_us) / fastest_us))
        else:
            runs = min(_MOST_AVERAGED_RUNS, max(_AVERAGED_RUNS, math.ceil(self._least_sample_us / fastest_us)))
        each = {key: max(1, min(runs, int(_LONGEST_SAMPLE_US / us))) for key, us in self._pilot_us.items()}
        return Sampling(method, self._cache, each)
