"""An Optuna sampler that proposes the untried point with the largest expected improvement.

Optuna's own Gaussian process needs PyTorch, and its TPE mostly needs more trials: benchmarks/search.py counts them.
"""

import math
from collections.abc import Iterator
from itertools import chain, product
from typing import Any

import numpy as np
from optuna import Study
from optuna.distributions import BaseDistribution
from optuna.samplers import BaseSampler
from optuna.trial import FrozenTrial, TrialState
from scipy import special
from threadpoolctl import ThreadpoolController

from pytest_gpuperf.model.array_types import Floats
from pytest_gpuperf.tuning.model import Model, Points
from pytest_gpuperf.tuning.space import Point, Space

# With fewer results than this, there is nothing to learn from.
_FIRST_TRIALS = 5
# The model's cost grows with the cube of its points, so it keeps the best and a sample of the rest.
_MOST_POINTS, _BEST_POINTS = 240, 120
_REFIT_GROWTH = 1.15
# Candidates are bred from the best points so far.
_PARENTS, _CHILDREN, _STRANGERS = 8, 400, 50
# Where `where` refuses nearly everything, so many random points are looked at before giving up.
_MOST_LOOKS = 20_000
# Differences much smaller than this share of a time are noise.
_RESOLUTION = 0.01


class ExhaustedError(Exception):
    """Every point that is allowed has been tried."""


def _warped(ratios: Floats) -> Floats:
    """Spreads out the good values and squeezes the bad: how bad a loser is hardly matters. A failure is the worst."""
    logs = np.log(ratios)
    worked = logs[np.isfinite(logs)] if np.isfinite(logs).any() else np.zeros(1)
    behind = np.minimum(logs, worked.max() + _RESOLUTION) - worked.min()
    warped = np.log(behind + max(_RESOLUTION, float(np.median(behind))))
    standard: Floats = (warped - warped.mean()) / (warped.std() or 1)
    return standard


class Learner(BaseSampler):
    """For a study that minimises ratios of times."""

    def __init__(self, space: Space, seed: int | None = None) -> None:
        self._space, self._rng = space, np.random.default_rng(seed)
        self._model, self._fitted_to = Model(space.knobs), 0
        self._points: dict[int, Point] = {}  # by the trial's number
        # On matrices this small, BLAS's threads only fight the compilers for the cores.
        self._threads = ThreadpoolController()

    def infer_relative_search_space(self, study: Study, trial: FrozenTrial) -> dict[str, BaseDistribution]:
        return self._space.distributions

    def sample_independent(
        self, study: Study, trial: FrozenTrial, param_name: str, param_distribution: BaseDistribution
    ) -> Any:
        raise KeyError(f"{param_name} is no knob of this space")

    def sample_relative(
        self, study: Study, trial: FrozenTrial, search_space: dict[str, BaseDistribution]
    ) -> dict[str, Any]:
        results, pending = {}, []
        for other in study.get_trials(deepcopy=False):
            if other.params and other.number != trial.number:
                if other.number not in self._points:
                    self._points[other.number] = self._space.point(other.params)
                if other.state == TrialState.RUNNING:
                    pending.append(self._points[other.number])
                else:
                    results[self._points[other.number]] = math.inf if other.value is None else other.value
        taken = {*results, *pending}
        with self._threads.limit(limits=1):
            promising = self._by_promise(results, pending, taken)
        for point in chain(promising, self._anything()):
            if point not in taken and self._space.allows(point):
                return self._space.params(point)
        raise ExhaustedError

    def _random(self, count: int) -> Points:
        return self._rng.integers(self._space.sizes, size=(count, len(self._space.sizes)))

    def _anything(self) -> Iterator[Point]:
        if self._space.size <= _MOST_LOOKS:
            yield from product(*map(range, self._space.sizes))
        else:
            yield from map(tuple, self._mutated(np.zeros_like(self._random(_MOST_LOOKS)), 4).tolist())

    def _mutated(self, points: Points, knobs: float) -> Points:
        """With about that many knobs drawn afresh in each."""
        return np.where(self._rng.random(points.shape) < knobs / points.shape[1], self._random(len(points)), points)

    def _candidates(self, parents: Points) -> Points:
        neighbours = [
            (*parents[0][:knob], choice, *parents[0][knob + 1 :])
            for knob, size in enumerate(self._space.sizes)
            for choice in range(size)
        ]
        mothers, fathers = parents[self._rng.integers(len(parents), size=(2, _CHILDREN))]
        children = np.where(self._rng.random(mothers.shape) < 0.5, mothers, fathers)
        return np.concatenate([neighbours, self._mutated(children, 2.5), self._random(_STRANGERS)])

    def _by_promise(self, results: dict[Point, float], pending: list[Point], taken: set[Point]) -> list[Point]:
        knobs = len(self._space.sizes)
        if len(results) < _FIRST_TRIALS:
            # The defaults are a good build, and most far-off points are not.
            return list(map(tuple, self._mutated(np.zeros((_CHILDREN, knobs), np.intp), 4).tolist()))
        values = _warped(np.array(list(results.values())))
        kept = np.argsort(values, kind="stable")
        if len(kept) > _MOST_POINTS:
            rest = self._rng.choice(kept[_BEST_POINTS:], _MOST_POINTS - _BEST_POINTS, replace=False)
            kept = np.concatenate([kept[:_BEST_POINTS], rest])
        points, values = np.array(list(results))[kept], values[kept]
        if len(results) >= _REFIT_GROWTH * self._fitted_to:
            self._model.fit(points, values)
            self._fitted_to = len(results)
        untried = sorted(set(map(tuple, self._candidates(points[:_PARENTS]).tolist())) - taken)
        if not untried:
            return []
        waiting = np.array(pending, np.intp).reshape(-1, knobs)
        mean, deviation = self._model.predict(points, values, waiting, np.array(untried))
        lead = (values[0] - mean) / deviation
        improvement = deviation * (lead * special.ndtr(lead) + np.exp(-(lead**2) / 2) / math.sqrt(2 * math.pi))
        return [untried[at] for at in np.argsort(-improvement, kind="stable")]
