"""The one sampling loop, and the rules that end it. Rounds lie along the first axis of `samples`."""

import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Protocol

import numpy as np

from pytest_gpuperf.model.array_types import Floats
from pytest_gpuperf.stats import fewest_rounds

# Past the budget, a slow kernel still gets this many times the rounds in which anything can be decided at all.
_ROOM_TO_DECIDE = 3
# A batch may add this share of the rounds so far, so that looking at a long race stays cheap.
_GROWTH = 1 / 8


class StoppingRule(Protocol):
    @property
    def first_rounds(self) -> int: ...

    def next_rounds(self, samples: Floats, spent_s: float) -> int:
        """How many more to take. 0 ends the sampling."""


def sample_until(rule: StoppingRule, take: Callable[[int], Floats]) -> Floats:
    started = time.monotonic()
    samples = take(rule.first_rounds)
    while rounds := rule.next_rounds(samples, time.monotonic() - started):
        samples = np.concatenate([samples, take(rounds)])
    return samples


@dataclass(frozen=True)
class UntilDecided:
    is_decided: Callable[[Floats, bool], bool]  # given the samples, and whether any of the budget is left
    alpha: float
    budget_s: float
    first_rounds: int
    usual_rounds: int = 0  # wanted within the budget even once it is decided

    def next_rounds(self, samples: Floats, spent_s: float) -> int:
        rounds, has_time = len(samples), spent_s < self.budget_s
        if self.is_decided(samples, has_time):
            goes_on = has_time and rounds < self.usual_rounds
        else:
            goes_on = has_time or rounds < _ROOM_TO_DECIDE * fewest_rounds(self.alpha)
        if not goes_on:
            return 0
        affordable = rounds * (self.budget_s / spent_s - 1)
        return max(self.first_rounds, int(min(rounds * _GROWTH, affordable)))


@dataclass(frozen=True)
class UpTo:
    """So many rounds, or the batch in which the time runs out."""

    most_rounds: int
    budget_s: float
    first_rounds: int

    def next_rounds(self, samples: Floats, spent_s: float) -> int:
        if spent_s >= self.budget_s:
            return 0
        return min(self.first_rounds, self.most_rounds - len(samples))


@dataclass(frozen=True)
class WhileClose:
    """Heats: after each, a candidate goes on only if it is within a factor of the best so far."""

    heats: Sequence[tuple[int, float]]  # the rounds of each, and the factor that lets a candidate into the next
    last_rounds: int
    is_within: Callable[[Floats, float], bool]

    @property
    def first_rounds(self) -> int:
        return self.heats[0][0]

    @property
    def all_rounds(self) -> int:
        return sum(rounds for rounds, _ in self.heats) + self.last_rounds

    def next_rounds(self, samples: Floats, spent_s: float) -> int:
        following = [rounds for rounds, _ in self.heats[1:]] + [self.last_rounds]
        taken = 0
        for (rounds, factor), next_rounds in zip(self.heats, following, strict=True):
            taken += rounds
            if taken == len(samples):
                return next_rounds if self.is_within(samples, factor) else 0
        return 0
