"""A Gaussian process over points of discrete choices, which learns how much each knob matters.

Two points are alike by exp(-sum of weight * distance), over their knobs. The weights are those under which
the values seen so far are likeliest, so a knob that changes nothing soon stops telling points apart.
"""

import math
from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray
from scipy import linalg, optimize

from pytest_gpuperf.model.array_types import Floats
from pytest_gpuperf.pipelines.knobs import Knob

Points = NDArray[np.intp]  # a row each

# Neighbouring numbers, such as unrolling by 8 and by 16, are this far apart, where other choices are 1.
_NEIGHBOURS = 0.4
# Normal priors on the logarithms of the weights, the noise and the variance: each a mean and a deviation.
_WEIGHT_SUM, _WEIGHT_SPREAD = 2.0, 1.5
_NOISE_PRIOR, _VARIANCE_PRIOR = (math.log(0.01), 1.5), (0.0, 1.0)
_LOG_BOUNDS = (-9.0, 3.0)
_FIT_STEPS = 15


def _distances(knob: Knob) -> Floats:
    numbers = sorted(choice for choice in knob.choices if not isinstance(choice, bool | str))
    ranks = np.array([numbers.index(c) if c in numbers else math.nan for c in knob.choices])
    distances: Floats = np.nan_to_num(1 - (1 - _NEIGHBOURS) ** np.abs(ranks[:, None] - ranks), nan=1.0)
    np.fill_diagonal(distances, 0)
    return distances


class Model:
    """For values with a mean of 0 and a deviation of 1."""

    def __init__(self, knobs: Sequence[Knob]) -> None:
        sizes = [len(knob.choices) for knob in knobs]
        self._starts, self._owner = np.cumsum([0, *sizes[:-1]]), np.repeat(np.arange(len(knobs)), sizes)
        self._distances = linalg.block_diag(*map(_distances, knobs))
        priors = [(math.log(_WEIGHT_SUM / len(knobs)), _WEIGHT_SPREAD)] * len(knobs) + [_NOISE_PRIOR, _VARIANCE_PRIOR]
        self._prior_mean, self._prior_spread = np.array(priors).T
        self._logs: Floats = self._prior_mean.copy()

    @property
    def weights(self) -> Floats:
        return np.exp(self._logs[:-2])

    @property
    def noise(self) -> float:
        return math.exp(self._logs[-2])

    @property
    def variance(self) -> float:
        return math.exp(self._logs[-1])

    def _one_hot(self, points: Points) -> Floats:
        marks = np.zeros((len(points), len(self._owner)))
        np.put_along_axis(marks, points + self._starts, 1, axis=1)
        return marks

    def covariance(self, first: Points, second: Points) -> Floats:
        weighted = self._one_hot(first) @ (self._distances * self.weights[self._owner])
        alike: Floats = self.variance * np.exp(-weighted @ self._one_hot(second).T)
        return alike

    def fit(self, points: Points, values: Floats) -> None:
        marks, identity = self._one_hot(points), np.eye(len(points))

        def unlikelihood(logs: Floats) -> tuple[float, Floats]:
            self._logs = logs
            signal = self.covariance(points, points)
            factor = linalg.cho_factor(signal + self.noise * identity, lower=True)
            inverse = linalg.cho_solve(factor, identity)
            pull, offsets = inverse @ values, (logs - self._prior_mean) / self._prior_spread
            slope = (inverse - np.outer(pull, pull)) / 2  # of the result, by each element of the covariance
            by_choice = (marks.T @ (slope * signal) @ marks * self._distances).sum(axis=1)
            by_weight = -self.weights * np.bincount(self._owner, by_choice)
            gradient = np.array([*by_weight, self.noise * np.trace(slope), (slope * signal).sum()])
            result = values @ pull / 2 + np.log(np.diag(factor[0])).sum() + offsets @ offsets / 2
            return float(result), gradient + offsets / self._prior_spread

        bounds, options = [_LOG_BOUNDS] * len(self._logs), {"maxiter": _FIT_STEPS}
        self._logs = optimize.minimize(unlikelihood, self._logs, jac=True, bounds=bounds, options=options).x

    def predict(self, points: Points, values: Floats, pending: Points, candidates: Points) -> tuple[Floats, Floats]:
        """Each candidate's mean and deviation. Pending points count as having turned out as predicted."""
        known = np.concatenate([points, pending])
        lower = linalg.cholesky(self.covariance(known, known) + self.noise * np.eye(len(known)), lower=True)
        explained = linalg.solve_triangular(lower, self.covariance(known, candidates), lower=True)
        seen = len(points)
        mean = linalg.solve_triangular(lower[:seen, :seen], values, lower=True) @ explained[:seen]
        return mean, np.sqrt(np.maximum(self.variance - (explained**2).sum(axis=0), 1e-12))
