"""Races on a card whose timer is coarse."""

import math

import numpy as np
import pytest
from support import DATA
from support.stages import kernel

from pytest_gpuperf.devices.protocol import Method
from pytest_gpuperf.gate.race import Question, run_race
from pytest_gpuperf.gate.sampling import Sampler, tick_us_of

STORED, EDITED = PROGRAMS = [kernel(name) for name in "ab"]
QUESTION = Question(STORED.key, EDITED.key, 1.02, 1 / 1.02, asks_mean=True)


class Card:
    """An event reads a counter that ticks whether or not anything runs."""

    def __init__(self, tick_us, time_us, slowdown=1.0, seed=0):
        self._tick_us, self._times_us = tick_us, {STORED.key: time_us, EDITED.key: time_us * slowdown}
        self._rng = np.random.default_rng(seed)

    def _read(self, times_us):
        return np.floor(times_us / self._tick_us + self._rng.random(times_us.shape)) * self._tick_us

    def _sample(self, program, rounds, sampling):
        runs = sampling.runs.get(program.key, 1)
        times_us = self._times_us[program.key] * self._rng.lognormal(0, 0.002, (rounds, runs))
        if sampling.method is Method.REPEATED:
            return self._read(times_us.sum(axis=1)) / runs
        return self._read(times_us).mean(axis=1)

    def sample(self, programs, rounds, sampling):
        return np.column_stack([self._sample(program, rounds, sampling) for program in programs])


def verdict(card, cache):
    sampling = Sampler(card, PROGRAMS, cache).best()
    return run_race(card, PROGRAMS, [QUESTION], sampling, budget_s=math.inf, alpha=1e-3).answers[QUESTION].verdict


@pytest.mark.parametrize("cache", ["cold", "warm"])
@pytest.mark.parametrize("tick_us", [1.024, 2.048])
@pytest.mark.parametrize(("slowdown", "right"), [(1.01, "passed"), (1.03, "regressed")])
def test_the_tick_decides_no_verdict(tick_us, cache, slowdown, right):
    times_us = np.arange(20, 200, 0.3)
    verdicts = {verdict(Card(tick_us, us, slowdown, seed), cache) for seed, us in enumerate(times_us)}
    assert verdicts == {right}


@pytest.mark.parametrize(("time_us", "method"), [(49, "averaged"), (51, "stream"), (64, "stream"), (2048, "stream")])
def test_a_fine_timer_is_not_taken_for_a_coarse_one(time_us, method):
    samplers = [Sampler(Card(0.032, time_us, seed=seed), PROGRAMS[:1], "cold") for seed in range(300)]
    assert {sampler.best().method for sampler in samplers} == {method}


def test_hoppers_recorded_times_show_its_tick():
    with np.load(DATA / "timings.npz") as recorded:
        runs = [run for key in recorded if key.endswith("/us") for run in recorded[key].astype("f8")]
    assert {tick_us_of(run[:12, :2]) for run in runs} <= {0.032, 0.064}


@pytest.mark.parametrize(
    ("readings_us", "tick_us"), [([50, 51], 1), ([50.176, 50.176], 1.024), ([0, 0], 2.048), ([200, 200], 0.064)]
)
def test_the_tick_of_readings_that_hardly_vary(readings_us, tick_us):
    assert tick_us_of(np.array(readings_us)) == tick_us
