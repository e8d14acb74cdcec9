"""The sampling loop's stopping rules, on plain numbers."""

import numpy as np
import pytest

from pytest_gpuperf.gate.stopping import UntilDecided, UpTo, WhileClose, sample_until
from pytest_gpuperf.stats import fewest_rounds

ALPHA = 1e-4
ROOM = 3 * fewest_rounds(ALPHA)


@pytest.mark.parametrize(
    ("is_decided", "rounds", "spent_s", "more"),
    [
        pytest.param(True, 8, 0.1, 8, id="decided, but short of the usual rounds"),
        pytest.param(True, 24, 0.1, 0, id="decided"),
        pytest.param(True, 8, 4.0, 0, id="decided and out of time"),
        pytest.param(False, 24, 0.1, 8, id="undecided"),
        pytest.param(False, 800, 1.0, 100, id="batches grow"),
        pytest.param(False, 800, 2.9, 27, id="but not past the budget"),
        pytest.param(False, ROOM - 1, 9.0, 8, id="a slow kernel gets room to decide"),
        pytest.param(False, ROOM, 9.0, 0, id="and no more"),
    ],
)
def test_until_decided(is_decided, rounds, spent_s, more):
    rule = UntilDecided(lambda samples, has_time: is_decided, ALPHA, budget_s=3.0, first_rounds=8, usual_rounds=24)
    assert rule.next_rounds(np.ones(rounds), spent_s) == more


@pytest.mark.parametrize(("rounds", "spent_s", "more"), [(5, 0.1, 5), (10, 0.1, 2), (12, 0.1, 0), (5, 0.5, 0)])
def test_up_to(rounds, spent_s, more):
    assert UpTo(most_rounds=12, budget_s=0.5, first_rounds=5).next_rounds(np.ones(rounds), spent_s) == more


@pytest.mark.parametrize(("ratio", "batches"), [(1.2, [3]), (1.03, [3, 5]), (1.0, [3, 5, 8])])
def test_a_candidate_runs_heats_while_it_is_close(ratio, batches):
    rule = WhileClose([(3, 1.05), (5, 1.01)], 8, lambda samples, factor: samples.mean() <= factor)
    taken = []

    def take(rounds):
        taken.append(rounds)
        return np.full(rounds, ratio)

    assert len(sample_until(rule, take)) == sum(batches)
    assert taken == batches
    assert rule.all_rounds == 16
