"""A sequential test of mean times, for the few slow launches that leave a median where it was.

The evidence is the wealth of gamblers who bet, each round, that the candidate will take over `limit`
times the baseline's time. If it does not on average, no gambler gains on average, and by Ville's
inequality the evidence ever reaches 1 / alpha with a chance of at most alpha. Another process's
pauses strike both sides alike, and so win and lose the same bets.

A bet needs a largest loss, so each gambler caps the times, and the bound is for those capped means.
A cap can hide the baseline's own slow launches. So the plain mean must be over the limit too.
"""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from pytest_gpuperf.model.array_types import Floats

# So many launches miss one that is slow a tenth of the time with a chance of under 1%.
LAUNCHES_FOR_MEAN = 48
# Each gambler has a cap, as a multiple of the baseline's usual time, and stakes a share of its wealth.
_CAPS = (1.5, 3.0, 6.0, 12.0)
_STAKES = (0.5, 0.95)
# Far more than any alpha needs, and far from overflow.
_MOST_LOG_EVIDENCE = 500.0
# A quiet card hardly ever makes a launch this many times as slow as usual.
_OUTLIER_RATIO = 1.5
# If the baseline has outliers too, as on a busy card, the candidate's take longer to stand out.
_ROUNDS_IF_UNSTEADY = 192
# When the samples run out, either keeps a candidate from passing.
_DOUBTFUL_EVIDENCE = 10.0
_DOUBTFUL_OUTLIERS = 3


@dataclass(frozen=True)
class MeanTest:
    is_slower: NDArray[np.bool_]  # after each round, whether that is proven
    is_unsuspected: NDArray[np.bool_]  # likewise, whether nothing calls for more rounds
    ends_in_doubt: bool


def usual_times(baseline: Floats) -> Floats:
    """For each round, a median of earlier ones, since a bet must be placed before its round."""
    usual = np.full(len(baseline), baseline[0])
    seen = 2
    while seen < len(baseline):
        usual[seen:] = np.median(baseline[:seen])
        seen *= 2
    return usual


def evidence_for_slower_mean(baseline: Floats, candidate: Floats, limit: float, usual: Floats) -> Floats:
    """After each round. `usual` is the baseline's `usual_times`."""
    caps = np.outer(_CAPS, usual)
    excess = np.minimum(candidate / limit, caps) - np.minimum(baseline, caps)
    excess[:, 0] = 0  # no round came before the first
    gains = np.multiply.outer(_STAKES, excess / caps)
    log_wealth = np.minimum(np.log1p(gains).cumsum(axis=-1), _MOST_LOG_EVIDENCE)
    return np.asarray(np.exp(log_wealth).mean(axis=(0, 1)))


def judge_mean(baseline: Floats, candidate: Floats, limit: float, alpha: float) -> MeanTest:
    """There must be at least one round."""
    usual = usual_times(baseline)
    evidence = evidence_for_slower_mean(baseline, candidate, limit, usual)
    allowed = limit * baseline.cumsum()
    is_over = candidate.cumsum() > allowed
    is_steady = np.maximum.accumulate(baseline) < _OUTLIER_RATIO * usual

    # Capped, so that one long pause does not take the whole budget to average out.
    looks_within = np.minimum(candidate, max(_CAPS) * usual).cumsum() <= allowed
    has_run_long = np.arange(1, len(baseline) + 1) >= _ROUNDS_IF_UNSTEADY
    is_unsuspected = (evidence <= 1) & np.where(is_steady, looks_within, has_run_long)

    outliers = np.count_nonzero(candidate >= _OUTLIER_RATIO * np.median(candidate))
    has_own_outliers = is_steady[-1] and outliers >= _DOUBTFUL_OUTLIERS
    ends_in_doubt = is_over[-1] and (has_own_outliers or evidence[-1] >= _DOUBTFUL_EVIDENCE)
    return MeanTest(is_over & (evidence >= 1 / alpha), is_unsuspected, bool(ends_in_doubt))
