"""A ratio that was measured, stored and gated on, in simulation."""

import math
from dataclasses import replace

import numpy as np
import pytest
from support.stages import build, entry, kernel, python, request, timing

from pytest_gpuperf.baselines.lookup import BaselineMatch
from pytest_gpuperf.devices.protocol import Method, Sampling
from pytest_gpuperf.gate.checker import Finding
from pytest_gpuperf.gate.comparisons import plan_comparisons
from pytest_gpuperf.gate.race import run_race
from pytest_gpuperf.gate.reference_build import choose_reference_build, ratios_to_store

OWN, OTHER = python(), kernel()
BUILDS = [build(OWN), build(OTHER, "other")]
FINDINGS = dict.fromkeys([OWN.key, OTHER.key], Finding(None))
STORED = {"other/vendor": entry(OTHER, timing())}
TRUE_RATIO = 1.4


class NoisyCard:
    def __init__(self, noise):
        self._rng, self._noise, self.slowdown = np.random.default_rng(0), noise, 1.0

    def sample(self, programs, rounds, sampling):
        return [100 * TRUE_RATIO * self.slowdown, 100] * self._rng.lognormal(0, self._noise, (rounds, 2))

    def race(self, questions=(), estimates=(), budget_s=math.inf):
        sampling = Sampling(Method.STREAM, "cold")
        return run_race(self, [OWN, OTHER], questions, sampling, budget_s=budget_s, alpha=0.005, estimates=estimates)


def plans(entries):
    return plan_comparisons(BUILDS, BaselineMatch(entries, True), FINDINGS, request(), gating=True)


def recorded(card, budget_s=math.inf):
    today = plans({})
    race = card.race(estimates=ratios_to_store(today, 0.02), budget_s=budget_s)
    return choose_reference_build(today[0], today, race, STORED)


def limit_from(reference):
    own, _ = plans({**STORED, "vendor": entry(OWN, timing(reference_build=reference))})
    return own.comparison.question


def test_a_short_recording_puts_no_limit_below_the_true_ratio():
    """Any later race that is long enough would call such a test regressed."""
    card = NoisyCard(0.05)
    references = [recorded(card, budget_s=1e-9) for _ in range(300)]
    as_if_exact = [replace(reference, bounds=None) for reference in references]
    assert sum(limit_from(reference).limit < TRUE_RATIO for reference in as_if_exact) > 15
    assert min(limit_from(reference).limit for reference in references) > TRUE_RATIO


@pytest.mark.parametrize(("slowdown", "verdict"), [(1.0, "passed"), (1.05, "regressed"), (0.9, "improved")])
def test_with_time_to_record_the_bounds_cost_a_quarter_of_the_threshold(slowdown, verdict):
    card = NoisyCard(0.03)
    reference = recorded(card)
    assert reference.low < TRUE_RATIO < reference.high <= 1.00501 * reference.ratio
    card.slowdown, question = slowdown, limit_from(reference)
    assert card.race([question]).answers[question].verdict == verdict
