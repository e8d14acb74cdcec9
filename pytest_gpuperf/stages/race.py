"""Samples programs in turn until every question about them is decided, or the time is up."""

import time
from collections.abc import Collection, Sequence
from dataclasses import dataclass, field

import numpy as np

from pytest_gpuperf.devices.protocol import Bench, Sampling
from pytest_gpuperf.stages.sampling import SHORTEST_US
from pytest_gpuperf.stats import RUN_ALPHA, Comparison, Floats, compare_to_limit, fewest_rounds
from pytest_gpuperf.workload.program import Program

_BATCH_ROUNDS = 8
# Enough for a steady median and an interval, when there is nothing to decide.
_USUAL_ROUNDS = 24
# Past the budget, a slow kernel still gets this many times the rounds in which anything can be decided at all.
_ROOM_TO_DECIDE = 3


@dataclass(frozen=True)
class Question:
    """Is `candidate` at most `limit` times as slow as `baseline`? Programs are given by key."""

    baseline: str
    candidate: str
    limit: float
    improved_below: float = 0.0


@dataclass(frozen=True)
class Race:
    times_us: dict[str, Floats]
    method: str
    answers: dict[Question, Comparison]
    busy_us: dict[str, float | None] = field(default_factory=dict)  # of callables, as `Bench.busy_us` gives it


def thinned(times_us: Floats, most: int) -> tuple[float, ...]:
    """Samples from all through the race, in their order."""
    picks = np.linspace(0, len(times_us) - 1, min(most, len(times_us))).round().astype(int)
    return tuple(times_us[picks].round(4).tolist())


def run_race(
    bench: Bench,
    programs: Sequence[Program],
    questions: Collection[Question],
    sampling: Sampling,
    *,
    budget_s: float,
    alpha: float = RUN_ALPHA,
) -> Race:
    """`alpha` is the chance of a false alarm that all the questions share."""
    alpha /= max(1, len(questions))
    times_us, started, batch = np.empty((0, len(programs))), time.monotonic(), _BATCH_ROUNDS
    while True:
        times_us = np.concatenate([times_us, np.maximum(bench.sample(programs, batch, sampling), SHORTEST_US)])
        by_key = {program.key: times_us[:, column] for column, program in enumerate(programs)}
        answers = {
            q: compare_to_limit(by_key[q.candidate] / by_key[q.baseline], q.limit, alpha, q.improved_below)
            for q in questions
        }
        rounds, spent_s = len(times_us), time.monotonic() - started
        if all(answer.settled for answer in answers.values()):
            goes_on = spent_s < budget_s and rounds < _USUAL_ROUNDS
        else:
            goes_on = spent_s < budget_s or rounds < _ROOM_TO_DECIDE * fewest_rounds(alpha)
        if not goes_on:
            busy_us = {program.key: bench.busy_us(program, sampling.cache) for program in programs if program.python}
            return Race(by_key, sampling.method.value, answers, busy_us)
        # Batches grow with the race, so that looking stays cheap, but not past the budget.
        batch = max(_BATCH_ROUNDS, min(rounds // 8, int(rounds * (budget_s / spent_s - 1))))
