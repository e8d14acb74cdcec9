"""Samples programs in turn until every question about them is decided, or the time is up."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass, field

import numpy as np

from pytest_gpuperf.devices.protocol import Bench, Sampling
from pytest_gpuperf.gate.sampling import SHORTEST_US
from pytest_gpuperf.gate.stopping import UntilDecided, sample_until
from pytest_gpuperf.model.program import Program
from pytest_gpuperf.stats import RUN_ALPHA, STORED_ALPHA, Comparison, Floats, compare_to_limit, median_interval

_BATCH_ROUNDS = 8
# Enough for a steady median and an interval, when there is nothing to decide.
_USUAL_ROUNDS = 24


@dataclass(frozen=True)
class Question:
    """Is `candidate` at most `limit` times as slow as `baseline`? Programs are given by key."""

    baseline: str
    candidate: str
    limit: float
    improved_below: float = 0.0


@dataclass(frozen=True)
class Estimate:
    """How many times as slow as `baseline` is `candidate`? Each bound should be within `error`, a fraction of that."""

    baseline: str
    candidate: str
    error: float


@dataclass(frozen=True)
class Race:
    times_us: dict[str, Floats]
    method: str
    answers: dict[Question, Comparison]
    busy_us: dict[str, float | None] = field(default_factory=dict)  # of those traced, as `Bench.busy_us` gives it

    def median_us(self, key: str) -> float:
        return float(np.median(self.times_us[key]))

    def ratio(self, baseline: str, candidate: str) -> tuple[float, float, float]:
        """With bounds that are sure enough to be stored."""
        return median_interval(self.times_us[candidate] / self.times_us[baseline], STORED_ALPHA)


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
    traced: Sequence[Program] = (),
    estimates: Collection[Estimate] = (),
) -> Race:
    """`alpha` is the chance of a false alarm that all the questions share."""
    alpha /= max(1, len(questions))
    keys = [program.key for program in programs]

    def take(rounds: int) -> Floats:
        return np.maximum(bench.sample(programs, rounds, sampling), SHORTEST_US)

    def ratios(pair: Question | Estimate, times_us: Floats) -> Floats:
        return times_us[:, keys.index(pair.candidate)] / times_us[:, keys.index(pair.baseline)]

    def answer(question: Question, times_us: Floats) -> Comparison:
        return compare_to_limit(ratios(question, times_us), question.limit, alpha, question.improved_below)

    def is_close(estimate: Estimate, times_us: Floats) -> bool:
        ratio, low, high = median_interval(ratios(estimate, times_us), STORED_ALPHA)
        return max(ratio - low, high - ratio) <= estimate.error * ratio

    def is_decided(times_us: Floats) -> bool:
        is_answered = all(answer(question, times_us).settled for question in questions)
        return is_answered and all(is_close(estimate, times_us) for estimate in estimates)

    times_us = sample_until(UntilDecided(is_decided, alpha, budget_s, _BATCH_ROUNDS, _USUAL_ROUNDS), take)
    answers = {question: answer(question, times_us) for question in questions}
    busy_us = {program.key: bench.busy_us(program, sampling.cache) for program in traced}
    return Race(dict(zip(keys, times_us.T, strict=True)), sampling.method.value, answers, busy_us)
