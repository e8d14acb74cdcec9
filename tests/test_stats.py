import math

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import special
from support import DATA

from pytest_gpuperf import GpuperfError, compare_samples, stats
from pytest_gpuperf.mean_time import evidence_for_slower_mean, usual_times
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


def races_with_slow_launches(load, every, factor, usual=1.0, count=200):
    """Drawn from the recorded times of 50 us or more. The candidate's launches are slow at random."""
    rng = np.random.default_rng(0)
    twins = [runs[..., :2].ravel() for key, runs in TRACES.items() if f"/{load}/" in key and np.median(runs) >= 50]
    for index in range(count):
        times = twins[index % len(twins)]
        baseline, candidate = rng.choice(times, (2, 2000))
        is_slow = rng.random(2000) < 1 / every
        yield compare(baseline, usual * candidate + is_slow * (factor - usual) * np.median(times))


@pytest.mark.parametrize(
    ("load", "every", "factor", "usual", "share"),
    [
        ("quiet", 4, 5, 1, 0.99),
        ("quiet", 4, 1.3, 1, 0.98),
        ("quiet", 10, 5, 1, 0.98),
        ("quiet", 10, 2, 1, 0.9),
        ("quiet", 10, 10, 0.5, 0.7),
        ("quiet", 20, 5, 1, 0.85),
        ("quiet", 50, 20, 1, 0.55),
        ("busy", 4, 5, 1, 0.98),
        ("busy", 10, 5, 1, 0.9),
    ],
)
def test_a_few_slow_launches_are_caught_by_the_mean(load, every, factor, usual, share):
    results = races_with_slow_launches(load, every, factor, usual)
    assert np.mean([result.verdict == "regressed" and result.by_mean for result in results]) >= share


@pytest.mark.parametrize("load", ["quiet", "busy"])
@pytest.mark.parametrize(("every", "factor", "usual"), [(1, 1, 1), (1, 1.015, 1.015), (10, 1.9, 0.9), (200, 3, 1)])
def test_a_mean_within_the_threshold_is_never_regressed(load, every, factor, usual):
    assert "regressed" not in {result.verdict for result in races_with_slow_launches(load, every, factor, usual)}


def test_the_evidence_for_a_slower_mean_keeps_its_bound_right_at_the_limit():
    rng, alpha = np.random.default_rng(0), 0.1

    def is_alarm():
        baseline, twin = rng.choice([100.0, 500.0], (2, 500), p=[0.8, 0.2])
        return evidence_for_slower_mean(baseline, 1.02 * twin, 1.02, usual_times(baseline)).max() >= 1 / alpha

    assert alpha / 5 < np.mean([is_alarm() for _ in range(2000)]) <= alpha


@pytest.mark.parametrize(("every", "factor"), [(10, 10), (50, 100)])
def test_a_milder_tail_in_place_of_the_baselines_is_no_regression(every, factor):
    rng = np.random.default_rng(0)
    for _ in range(100):
        baseline = np.where(rng.random(2000) < 1 / every, 100 * factor, 100)
        candidate = np.where(rng.random(2000) < 0.3, 150, 100)
        result = compare(baseline, candidate)
        seen = slice(result.rounds)
        assert result.verdict == "passed" or candidate[seen].mean() > 1.02 * baseline[seen].mean()


def test_one_short_sample_of_the_baseline_hides_no_slow_launches():
    assert compare([5] + [100] * 399, [100, 100, 100, 500] * 100).verdict == "regressed"


@pytest.mark.parametrize("candidate", [([100] * 9 + [500]) * 4, ([50] * 9 + [1000]) * 10])
def test_slow_launches_that_are_too_few_to_decide_on_do_not_pass(candidate):
    result = compare([100] * len(candidate), candidate)
    assert (result.verdict, result.by_mean, result.settled) == ("inconclusive", True, False)


def test_a_pass_is_settled_only_once_a_rare_slow_launch_would_have_shown():
    assert [compare([100] * rounds, [100] * rounds).settled for rounds in (47, 48)] == [False, True]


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


def evidence(wins, losses):
    """The mixture likelihood ratio, straight from its definition."""

    def log_weight(a, b):
        return special.betaln(a + 1, b + 0.5) + np.log(special.betaincc(a + 1, b + 0.5, 0.5))

    return np.exp((wins + losses) * np.log(2) + log_weight(wins, losses) - log_weight(0, 0))


ALPHAS = st.floats(-12, -1).map(lambda power: 10**power)
TIMES = st.floats(0.1, 1e6)
RACES = st.lists(st.tuples(TIMES, st.floats(0.8, 1.3)), max_size=200).map(
    lambda pairs: ([time for time, _ in pairs], [time * ratio for time, ratio in pairs])
)


@given(ALPHAS, st.integers(1, 30_000))
def test_the_boundary_is_the_fewest_wins_that_give_enough_evidence(alpha, rounds):
    needed = int(stats._wins_needed(alpha, rounds)[-1])
    assert evidence(needed - 1, rounds - needed + 1) < 1.000001 / alpha
    assert needed > rounds or evidence(needed, rounds - needed) > 0.999999 / alpha


@given(ALPHAS)
def test_the_exact_chance_of_a_false_alarm_is_below_alpha_however_long_one_looks(alpha):
    running, alarmed = np.array([1.0]), 0.0  # the chance of each number of slow rounds, for a fair coin
    for needed in stats._wins_needed(alpha, 1000):
        running = np.convolve(running, [0.5, 0.5])
        alarmed, running = alarmed + running[needed:].sum(), running[:needed]
    assert alarmed <= alpha


@given(RACES, RACES, ALPHAS)
def test_later_samples_never_change_a_settled_verdict(race, more, alpha):
    result = compare_samples(*race, alpha=alpha)
    assert not result.settled or result == compare_samples(race[0] + more[0], race[1] + more[1], alpha=alpha)


@given(RACES, ALPHAS, st.floats(0, 0.2))
def test_the_interval_holds_the_ratio_and_agrees_with_the_verdict(race, alpha, threshold):
    result = compare_samples(*race, alpha=alpha, threshold=threshold)
    assert not race[0] or result.low <= result.ratio <= result.high
    if not result.by_mean:
        assert result.verdict != "regressed" or result.low > 1 + threshold
        assert result.verdict != "improved" or result.high < 1 / (1 + threshold)
        assert result.verdict != "inconclusive" or result.low <= 1 + threshold < result.high


@given(RACES, st.integers(-20, 20))
def test_the_unit_of_time_does_not_matter(race, power):
    scaled = [np.array(times) * 2.0**power for times in race]
    assert repr(compare_samples(*scaled)) == repr(compare_samples(*race))
