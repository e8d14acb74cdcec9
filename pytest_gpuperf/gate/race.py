"""Samples programs in turn until every question about them is decided, or the time is up."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass, field, replace

import numpy as np

from pytest_gpuperf.devices.protocol import Bench, Sampling
from pytest_gpuperf.gate.sampling import SHORTEST_US
from pytest_gpuperf.gate.stopping import UntilDecided, sample_until
from pytest_gpuperf.mean_time import LAUNCHES_FOR_MEAN
from pytest_gpuperf.model.array_types import Floats
from pytest_gpuperf.model.program import Program
from pytest_gpuperf.stats import (
    RUN_ALPHA,
    STORED_ALPHA,
    Comparison,
    compare_median_and_mean,
    compare_to_limit,
    median_interval,
)

_BATCH_ROUNDS = 8
# Enough for a steady median and an interval, when there is nothing to decide.
_USUAL_ROUNDS = 24

TimesByKey = dict[str, Floats]  # each from the first round on, for as long as its program was in the race


@dataclass(frozen=True)
class Question:
    """Is `candidate` at most `limit` times as slow as `baseline`? Programs are given by key."""

    baseline: str
    candidate: str
    limit: float
    improved_below: float = 0.0
    asks_mean: bool = False  # as well as the median


@dataclass(frozen=True)
class Estimate:
    """How many times as slow as `baseline` is `candidate`? Each bound should be within `error`, a fraction of that."""

    baseline: str
    candidate: str
    error: float


def _paired(times_us: TimesByKey, baseline: str, candidate: str) -> tuple[Floats, Floats]:
    """Of the rounds that both were in."""
    rounds = min(len(times_us[baseline]), len(times_us[candidate]))
    return times_us[baseline][:rounds], times_us[candidate][:rounds]


def _ratios(times_us: TimesByKey, baseline: str, candidate: str) -> Floats:
    before_us, after_us = _paired(times_us, baseline, candidate)
    return after_us / before_us


def _answer(question: Question, times_us: TimesByKey, alpha: float) -> Comparison:
    before_us, after_us = _paired(times_us, question.baseline, question.candidate)
    limit, improved_below = question.limit, question.improved_below
    if question.asks_mean:  # the race decides when to stop, so the mean is of all its rounds
        return compare_median_and_mean(before_us, after_us, limit, alpha, improved_below, least_rounds=len(after_us))
    return compare_to_limit(after_us / before_us, limit, alpha, improved_below)


def _is_open(question: Question, times_us: TimesByKey, alpha: float, *, has_time: bool) -> bool:
    answer = _answer(question, times_us, alpha)
    if has_time or answer.verdict == "inconclusive":
        return not answer.settled
    # Past the budget, the few rounds that are left could not prove a mean that nothing casts doubt on.
    return not answer.settled and not _answer(replace(question, asks_mean=False), times_us, alpha).settled


def _usual_rounds(questions: Collection[Question], sampling: Sampling) -> int:
    runs = [sampling.runs.get(question.candidate, 1) for question in questions if question.asks_mean]
    return max([_USUAL_ROUNDS, *(LAUNCHES_FOR_MEAN // count for count in runs)])


@dataclass(frozen=True)
class Race:
    times_us: TimesByKey
    method: str
    answers: dict[Question, Comparison]
    busy_us: dict[str, float | None] = field(default_factory=dict)  # of those traced, as `Bench.busy_us` gives it

    def median_us(self, key: str) -> float:
        return float(np.median(self.times_us[key]))

    def paired_us(self, question: Question) -> tuple[Floats, Floats]:
        return _paired(self.times_us, question.baseline, question.candidate)

    def ratio(self, baseline: str, candidate: str, alpha: float = STORED_ALPHA) -> tuple[float, float, float]:
        """With its bounds, which by default are sure enough to be stored."""
        return median_interval(_ratios(self.times_us, baseline, candidate), alpha)


def thinned(times_us: Floats, most: int) -> tuple[float, ...]:
    """Samples from all through the race, in their order."""
    picks = np.linspace(0, len(times_us) - 1, min(most, len(times_us))).round().astype(int)
    return tuple(times_us[picks].round(4).tolist())


class _Racers:
    """Samples have a column for each program. It is NaN in the rounds after that program has left the race."""

    def __init__(self, bench: Bench, programs: Sequence[Program], sampling: Sampling) -> None:
        self._bench, self._programs, self._sampling = bench, programs, sampling
        self._columns = list(range(len(programs)))  # of those that are still in

    def keep_only(self, keys: Collection[str]) -> None:
        self._columns = [column for column in self._columns if self._programs[column].key in keys]

    def take(self, rounds: int) -> Floats:
        racing = [self._programs[column] for column in self._columns]
        samples = np.full((rounds, len(self._programs)), np.nan)
        samples[:, self._columns] = np.maximum(self._bench.sample(racing, rounds, self._sampling), SHORTEST_US)
        return samples

    def by_key(self, samples: Floats) -> TimesByKey:
        columns = zip(self._programs, samples.T, strict=True)
        return {program.key: column[~np.isnan(column)] for program, column in columns}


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
    racers = _Racers(bench, programs, sampling)
    alpha /= max(1, len(questions))
    usual_rounds = _usual_rounds(questions, sampling)

    def is_close(estimate: Estimate, times_us: TimesByKey) -> bool:
        ratio, low, high = median_interval(_ratios(times_us, estimate.baseline, estimate.candidate), STORED_ALPHA)
        return max(ratio - low, high - ratio) <= estimate.error * ratio

    def is_decided(samples: Floats, has_time: bool) -> bool:
        """It also retires the programs that nothing open needs, so that a slow one cannot use up the budget."""
        times_us = racers.by_key(samples)
        still_open: list[Question | Estimate] = []
        still_open += [question for question in questions if _is_open(question, times_us, alpha, has_time=has_time)]
        still_open += [estimate for estimate in estimates if not is_close(estimate, times_us)]
        if still_open and len(samples) >= usual_rounds:
            racers.keep_only({key for pair in still_open for key in (pair.baseline, pair.candidate)})
        return not still_open

    samples = sample_until(UntilDecided(is_decided, alpha, budget_s, _BATCH_ROUNDS, usual_rounds), racers.take)
    times_us = racers.by_key(samples)
    answers = {question: _answer(question, times_us, alpha) for question in questions}
    busy_us = {program.key: bench.busy_us(program, sampling) for program in traced}
    return Race(times_us, sampling.method.value, answers, busy_us)
