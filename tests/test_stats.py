import math

import numpy as np
import pytest
from support import DATA

from pytest_gpuperf import GpuperfError, compare_samples
from pytest_gpuperf.stats import RUN_ALPHA, _wins_needed, call_alpha

with np.load(DATA / "timings.npz") as recorded:
    TRACES = {key: recorded[key] for key in recorded if key.endswith("/us")}


def compare(baseline, candidate):
    return compare_samples(baseline, candidate, threshold=0.02, alpha=1e-4)


@pytest.mark.parametrize("scale", [1, 1.015])
def test_a_twin_within_the_threshold_is_never_regressed(scale):
    verdicts = [compare(run[:, 0], run[:, 1] * scale).verdict for runs in TRACES.values() for run in runs]
    assert len(verdicts) == 468
    assert "regressed" not in verdicts


def test_every_quiet_twin_of_50_us_or_more_passes():
    long_and_quiet = [runs for key, runs in TRACES.items() if "/quiet/" in key and np.median(runs[..., 0]) >= 50]
    assert {compare(run[:, 0], run[:, 1]).verdict for runs in long_and_quiet for run in runs} == {"passed"}


def test_slowdowns_of_4_percent_are_caught_in_few_rounds():
    results = [
        compare(run[:, 0], run[:, arm])
        for runs in TRACES.values()
        for arm in (3, 4)
        if np.median(runs[..., arm] / runs[..., 0]) >= 1.04
        for run in runs
    ]
    assert np.mean([result.verdict == "regressed" for result in results]) >= 0.99
    assert np.median([result.rounds for result in results]) <= 20


@pytest.mark.parametrize("alpha", [0.05, 1e-4, 1e-7])
def test_looking_after_every_round_keeps_false_alarms_under_alpha(alpha):
    """Exactly, for the worst case: a candidate right at the threshold, which loses each round by a coin's toss."""
    undecided, alarms = np.array([1.0]), 0.0
    for needed in _wins_needed(alpha, 5000):
        undecided = np.convolve(undecided, [0.5, 0.5])
        alarms += undecided[needed:].sum()
        undecided = undecided[:needed]
    assert alpha / 20 < alarms <= alpha


def test_the_shares_of_all_calls_of_all_tests_stay_within_the_runs():
    assert 50 * sum(call_alpha(50, call) for call in range(1, 10_000)) <= RUN_ALPHA


def test_samples_after_the_decision_are_not_read():
    result = compare([100] * 100, [110] * 20 + [50] * 80)
    assert (result.verdict, result.rounds) == ("regressed", 15)
    assert result.low == result.ratio == result.high == pytest.approx(1.1)


def test_an_improvement_with_one_slow_round_is_still_seen():
    assert compare([100] * 40, [100] + [90] * 39).verdict == "improved"


@pytest.mark.parametrize("rounds", [0, 5])
def test_too_few_samples_are_inconclusive(rounds):
    result = compare([1] * rounds, [2] * rounds)
    assert (result.verdict, result.low, result.high, result.rounds) == ("inconclusive", 0, math.inf, rounds)


@pytest.mark.parametrize(
    ("baseline", "candidate", "options", "message"),
    [
        ([1, 2], [1], {}, "must be paired"),
        ([1, 0], [1, 1], {}, r"baseline\[1\] is 0"),
        ([1], [math.nan], {}, r"candidate\[0\] is nan"),
        ([[1]], [[1]], {}, "one sequence"),
        ([1], [1], {"threshold": -1}, "threshold"),
        ([1], [1], {"alpha": 0}, "alpha"),
    ],
)
def test_bad_samples_are_refused(baseline, candidate, options, message):
    with pytest.raises(GpuperfError, match=message):
        compare_samples(baseline, candidate, **options)
