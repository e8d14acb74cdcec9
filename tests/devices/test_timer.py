"""The order in which the timer queues runs and reads them, on a card that only keeps a log."""

import itertools
from contextlib import contextmanager
from types import SimpleNamespace

import pytest

from pytest_gpuperf.devices.cuda import timer
from pytest_gpuperf.devices.protocol import Method, Sampling
from pytest_gpuperf.errors import DeviceFaultError


class Card:
    """It also stands in for CUDA's runtime. A run takes as long as its arm says, or a second if its hold expires."""

    stream = SimpleNamespace(ptr=0)

    def __init__(self, expiring=()):
        self._expiring, self._numbers, self._recorded = expiring, itertools.count(), {}
        self.holds = self.now_us = self.unread = self.most_unread = 0

    @contextmanager
    def held(self, limit_s):
        self.holds += 1
        self.hold_expired = self.holds in self._expiring
        yield

    def prepare_run(self, sampling, reset, run):
        self.now_us += 77

    def run_for(self, us):
        self.now_us += 1e6 if self.hold_expired else us
        self.unread += 1
        self.most_unread = max(self.most_unread, self.unread)

    def wait(self, event=None):
        self.unread -= event is not None

    def eventCreate(self):
        return next(self._numbers)

    def eventRecord(self, event, stream):
        self._recorded[event] = self.now_us

    def eventElapsedTime(self, start, stop):
        return (self._recorded[stop] - self._recorded[start]) / 1e3


def sample(monkeypatch, card, is_isolated):
    monkeypatch.setattr(timer, "runtime", card)
    arms = [
        timer.Arm("one", 1, 1, lambda: None, lambda: card.run_for(10)),
        timer.Arm("other", 1, 1, lambda: None, lambda: card.run_for(3), timings=4),
    ]
    sampling = Sampling(Method.AVERAGED, "cold", is_isolated=is_isolated)
    return timer.Timer(card, lambda working: None, lambda: None).sample(arms, 6, sampling)


@pytest.mark.parametrize(("is_isolated", "holds", "most_unread"), [(True, 30, 2), (False, 1, 30)])
def test_an_isolated_run_has_its_own_hold_and_at_most_one_run_ahead(monkeypatch, is_isolated, holds, most_unread):
    card = Card()
    assert sample(monkeypatch, card, is_isolated).round().tolist() == [[10, 12]] * 6
    assert (card.holds, card.most_unread) == (holds, most_unread)


@pytest.mark.parametrize("is_isolated", [True, False])
def test_runs_behind_a_hold_that_expired_are_taken_again(monkeypatch, is_isolated):
    assert sample(monkeypatch, Card(expiring={1, 3, 4}), is_isolated).round().tolist() == [[10, 12]] * 6


def test_holds_that_always_expire_are_an_error(monkeypatch):
    with pytest.raises(DeviceFaultError, match="cannot be queued ahead"):
        sample(monkeypatch, Card(expiring=range(100)), True)
