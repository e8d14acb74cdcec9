"""Which programs a race goes on sampling."""

import math

import numpy as np
import pytest
from support.stages import kernel

from pytest_gpuperf.devices.protocol import Method, Sampling
from pytest_gpuperf.gate.race import Estimate, Question, run_race

STEADY, STEADY_STORED, NOISY, NOISY_STORED = PROGRAMS = [kernel(name) for name in "abcd"]
TIMES_US_AND_NOISE = {
    STEADY.key: (2000, 0.001),
    STEADY_STORED.key: (2000, 0.001),
    NOISY.key: (300, 0.05),
    NOISY_STORED.key: (300, 0.05),
}
STEADY_QUESTION, NOISY_QUESTION = (
    Question(STEADY_STORED.key, STEADY.key, 1.02),
    Question(NOISY_STORED.key, NOISY.key, 1.02),
)


class Card:
    def __init__(self):
        self._rng = np.random.default_rng(0)

    def sample(self, programs, rounds, sampling):
        typical_us, noise = zip(*(TIMES_US_AND_NOISE[program.key] for program in programs), strict=True)
        return typical_us * self._rng.lognormal(0, noise, (rounds, len(programs)))


def race(questions, estimates=()):
    sampling = Sampling(Method.STREAM, "cold")
    return run_race(Card(), PROGRAMS, questions, sampling, budget_s=math.inf, alpha=1e-4, estimates=estimates)


def rounds_of(raced):
    return [len(raced.times_us[program.key]) for program in PROGRAMS]


def test_only_the_programs_of_an_open_question_go_on():
    raced = race([STEADY_QUESTION, NOISY_QUESTION])
    assert [answer.verdict for answer in raced.answers.values()] == ["passed", "passed"]
    steady, steady_stored, noisy, noisy_stored = rounds_of(raced)
    assert steady == steady_stored == 24
    assert noisy == noisy_stored > 100


def test_an_open_estimate_keeps_its_programs_in():
    steady, steady_stored, noisy, noisy_stored = rounds_of(race([], [Estimate(STEADY.key, NOISY.key, 0.01)]))
    assert steady_stored == noisy_stored == 24
    assert steady == noisy > 100


def test_a_ratio_is_of_the_rounds_that_both_programs_were_in():
    raced = race([NOISY_QUESTION])
    shared = raced.times_us[NOISY.key][:24] / raced.times_us[STEADY.key]
    assert raced.ratio(STEADY.key, NOISY.key)[0] == pytest.approx(np.median(shared), rel=1e-3)


def test_a_baseline_with_outliers_takes_more_rounds_but_none_past_the_budget():
    class Unsteady:
        def sample(self, programs, rounds, sampling):
            return np.repeat(np.where(np.arange(rounds) == 5, 300.0, 100.0)[:, None], len(programs), axis=1)

    def rounds_within(budget_s):
        question = Question(STEADY_STORED.key, STEADY.key, 1.02, asks_mean=True)
        sampling = Sampling(Method.STREAM, "cold")
        raced = run_race(Unsteady(), PROGRAMS, [question], sampling, budget_s=budget_s, alpha=1e-3)
        assert raced.answers[question].verdict == "passed"
        return len(raced.times_us[STEADY.key])

    assert 192 <= rounds_within(math.inf) < 230
    assert rounds_within(0) == 16
