"""The gate's statistics: a sequential sign test on paired times, joined with the test of their mean.

Each round gives a ratio, candidate over baseline. If the median ratio is at most some limit, a round
lands above that limit with a chance of at most a half. The evidence against this is a likelihood
ratio averaged over all larger chances. By Ville's inequality it ever reaches 1 / alpha with a chance
of at most alpha, however often one looks, and whatever the shape of the noise.

The larger chances are weighted by Beta(1, 1/2), cut to (1/2, 1). That leans towards 1, because a real
slowdown on a quiet card loses nearly every round.
"""

import math
from dataclasses import dataclass, replace
from functools import lru_cache

import numpy as np
import numpy.ma  # np.median would import it at its first call, in the middle of a race
from numpy.typing import ArrayLike, NDArray

from pytest_gpuperf.errors import InputError
from pytest_gpuperf.mean_time import LAUNCHES_FOR_MEAN, judge_mean
from pytest_gpuperf.model.array_types import Floats

# The chance of any false alarm in a whole run, however many tests it has.
RUN_ALPHA = 0.01
# Each side of an interval that a baseline stores. Later runs may have any number of tests, and 1,000 of these add
# only a tenth to their chance of a false alarm, before the threshold makes that smaller still.
STORED_ALPHA = 1e-6
# Each side of the intervals that are only shown, and decide nothing.
DISPLAY_ALPHA = 0.025
# Once a candidate has passed, it may take this many times as many rounds to show an improvement.
_IMPROVEMENT_PATIENCE = 2
# The mean's share of alpha. It is small so that the median, which decides most races, loses no speed.
_MEAN_SHARE = 1 / 40


@dataclass(frozen=True)
class Comparison:
    """`ratio` is the median of candidate over baseline in the first `rounds` pairs, and `low` and
    `high` bound it. `settled` is false if more pairs could still change the verdict. `by_mean` is
    true if the verdict is that of the mean time, and not of the median."""

    verdict: str
    ratio: float
    low: float
    high: float
    rounds: int
    settled: bool
    by_mean: bool = False


@lru_cache(maxsize=64)
def _boundary(alpha: float, size: int) -> NDArray[np.int64]:
    """Walks along the most losses that still leave enough evidence.

    The evidence is an incomplete beta function, and integration by parts gives it from the round before.
    Evaluating it afresh for each round would take longer than a short race does.
    """
    needed, evidence, wins, losses = [], 1.0, 0, 0
    for rounds in range(1, size + 1):
        after_loss = ((2 * losses + 1) * evidence - 0.5) / (rounds + 0.5)
        if after_loss >= 1 / alpha:
            evidence, losses = after_loss, losses + 1
        else:
            evidence, wins = ((2 * wins + 2) * evidence + 0.5) / (rounds + 0.5), wins + 1
        needed.append(wins if evidence >= 1 / alpha else rounds + 1)
    return np.array(needed)


def fewest_rounds(alpha: float) -> int:
    """How many rounds decide a comparison in which all of them fall on one side."""
    return int(np.argmax(_boundary(alpha, 128) <= np.arange(1, 129))) + 1


def _wins_needed(alpha: float, rounds: int) -> NDArray[np.int64]:
    """After 1, 2, ... rounds, how many must lie on one side; more than there are if none suffice."""
    return _boundary(alpha, max(128, 1 << rounds.bit_length()))[:rounds]


def median_interval(values: Floats, alpha: float) -> tuple[float, float, float]:
    """The median of positive values, and its bounds. Each bound is wrong with a chance of at most alpha."""
    if not len(values):
        return math.nan, 0.0, math.inf
    ordered, needed = np.sort(values), int(_wins_needed(alpha, len(values))[-1])
    median = float(np.median(ordered))
    if needed > len(ordered):
        return median, 0.0, math.inf
    return median, float(ordered[-needed]), float(ordered[needed - 1])


def compare_to_limit(ratios: Floats, limit: float, alpha: float, improved_below: float = 0.0) -> Comparison:
    """Decide, as early as possible, on which side of `limit` the median ratio lies."""
    rounds = np.arange(1, len(ratios) + 1)
    needed = _wins_needed(alpha, len(ratios))
    slower, faster = np.cumsum(ratios > limit), np.cumsum(ratios < improved_below)

    def stop(verdict: str, taken: int, settled: bool) -> Comparison:
        return Comparison(verdict, *median_interval(ratios[:taken], alpha), taken, settled)

    decided = rounds[(slower >= needed) | (rounds - slower >= needed)]
    if not len(decided):
        return stop("inconclusive", len(ratios), False)
    first = int(decided[0])
    if slower[first - 1] >= needed[first - 1]:
        return stop("regressed", first, True)
    for taken in range(first, len(ratios) + 1):
        if faster[taken - 1] >= needed[taken - 1]:
            return stop("improved", taken, True)
        if 2 * faster[taken - 1] <= taken or taken >= _IMPROVEMENT_PATIENCE * first:
            return stop("passed", taken, True)
    return stop("passed", len(ratios), False)


def compare_median_and_mean(
    baseline: Floats, candidate: Floats, limit: float, alpha: float, improved_below: float, least_rounds: int
) -> Comparison:
    """Regressed if either is over `limit`. A pass is settled no sooner than after `least_rounds`."""
    ratios = candidate / baseline
    median_alpha = alpha * (1 - _MEAN_SHARE)
    median = compare_to_limit(ratios, limit, median_alpha, improved_below)
    if not len(ratios):
        return median
    mean = judge_mean(baseline, candidate, limit, alpha * _MEAN_SHARE)

    def by_mean(verdict: str, taken: int, settled: bool) -> Comparison:
        interval = median_interval(ratios[:taken], median_alpha)
        return Comparison(verdict, *interval, taken, settled, by_mean=True)

    rounds = np.arange(1, len(ratios) + 1)
    median_stands = (rounds >= median.rounds) & median.settled
    if median.verdict != "regressed":
        median_stands &= mean.is_unsuspected & (rounds >= least_rounds)
    endings = rounds[median_stands | mean.is_slower]
    if len(endings):
        taken = int(endings[0])
        return median if median_stands[taken - 1] else by_mean("regressed", taken, True)
    if mean.ends_in_doubt and median.verdict != "inconclusive":
        return by_mean("inconclusive", len(ratios), False)
    return replace(median, settled=False)


def _times(samples: ArrayLike, name: str) -> Floats:
    try:
        times = np.asarray(samples, dtype=np.float64)
    except (TypeError, ValueError) as error:
        raise InputError(f"{name} must be a sequence of times: {error}") from None
    if times.ndim != 1:
        raise InputError(f"{name} must be one sequence of times, but has shape {times.shape}")
    bad = np.flatnonzero(~(np.isfinite(times) & (times > 0)))
    if len(bad):
        raise InputError(f"{name}[{bad[0]}] is {times[bad[0]]}: times must be positive and finite")
    return times


def compare_samples(
    baseline: ArrayLike, candidate: ArrayLike, *, threshold: float = 0.02, alpha: float = 1e-4
) -> Comparison:
    """Read paired times in order, and stop where the gate would.

    The verdict is `regressed` once the candidate is shown to be slower by more than `threshold`, in
    the median or the mean. It is `passed` once the median is shown not to be, or `improved` if that is
    shown to be faster by as much. If the samples run out first it is `inconclusive`. A false
    `regressed` has a chance of at most `alpha`.
    """
    before, after = _times(baseline, "baseline"), _times(candidate, "candidate")
    if len(before) != len(after):
        raise InputError(f"times must be paired, but baseline has {len(before)} and candidate {len(after)}")
    if not 0 <= threshold < math.inf:
        raise InputError(f"threshold must be a fraction of 0 or more, such as 0.02, not {threshold!r}")
    if not 0 < alpha < 0.5:
        raise InputError(f"alpha must lie between 0 and 0.5, not {alpha!r}")
    limit = 1 + threshold
    return compare_median_and_mean(before, after, limit, alpha, 1 / limit, LAUNCHES_FOR_MEAN)


def call_alpha(tests: int, call: int) -> float:
    """The share of `RUN_ALPHA` for the `call`-th call (from 1) in one of `tests` tests.

    How many calls a test will make is not known ahead; 1/2 + 1/6 + 1/12 + ... sums to 1 for any number.
    """
    return RUN_ALPHA / tests / (call * (call + 1))
