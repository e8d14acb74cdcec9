"""Samples programs in turn until every question about them is decided, or the time is up."""

import time
from collections.abc import Collection, Sequence
from dataclasses import dataclass

import numpy as np

from pytest_gpuperf.devices.protocol import Bench
from pytest_gpuperf.stats import Comparison, Floats, compare_to_limit
from pytest_gpuperf.workload.program import Program

_BATCH_ROUNDS = 8
# Enough for a steady median and an interval, when there is nothing to decide.
_USUAL_ROUNDS = 24
# A slow kernel gets these even past the budget: with fewer, nothing could be decided at a small alpha.
_ROUNDS_TO_DECIDE = 48
_MOST_ROUNDS = 5000
# Events tick in steps of 32 ns, and a ratio needs a time above zero.
_SHORTEST_US = 0.032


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


def run_race(
    bench: Bench,
    programs: Sequence[Program],
    questions: Collection[Question],
    cache: str,
    alpha: float,
    budget_s: float,
) -> Race:
    """`alpha` is the chance of a false alarm that all the questions share."""
    times_us, deadline = np.empty((0, len(programs))), time.monotonic() + budget_s
    while True:
        samples = bench.sample(programs, max(_BATCH_ROUNDS, len(times_us) // 4), cache)
        times_us = np.concatenate([times_us, np.maximum(samples.times_us, _SHORTEST_US)])
        by_key = {program.key: times_us[:, column] for column, program in enumerate(programs)}
        answers = {
            q: compare_to_limit(
                by_key[q.candidate] / by_key[q.baseline], q.limit, alpha / len(questions), q.improved_below
            )
            for q in questions
        }
        rounds, has_time = len(times_us), time.monotonic() < deadline
        if all(answer.settled for answer in answers.values()):
            goes_on = has_time and rounds < _USUAL_ROUNDS
        else:
            goes_on = rounds < (_MOST_ROUNDS if has_time else _ROUNDS_TO_DECIDE)
        if not goes_on:
            return Race(by_key, samples.method, answers)
