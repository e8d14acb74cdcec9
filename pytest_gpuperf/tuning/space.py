"""The settings among which a search chooses. A point has one choice's position for each knob."""

import math
from collections.abc import Callable, Mapping, Sequence

from optuna.distributions import BaseDistribution, CategoricalDistribution

from pytest_gpuperf.pipelines.knobs import Knob
from pytest_gpuperf.workload.tunable import Chosen, Value

Point = tuple[int, ...]


class Space:
    def __init__(self, knobs: Sequence[Knob], allows: Callable[[Chosen], bool] = lambda settings: True) -> None:
        self.knobs, self._allows = list(knobs), allows
        self.sizes = [len(knob.choices) for knob in knobs]
        self.size = math.prod(self.sizes)
        self.distributions: dict[str, BaseDistribution] = {k.name: CategoricalDistribution(k.choices) for k in knobs}

    def __contains__(self, settings: Chosen) -> bool:
        choices = {knob.name: knob.choices for knob in self.knobs}
        return all(value in choices.get(name, ()) for name, value in settings.items()) and self._allows(settings)

    def allows(self, point: Point) -> bool:
        return self._allows(self.settings(point))

    def point(self, settings: Mapping[str, Value]) -> Point:
        return tuple(knob.choices.index(settings.get(knob.name, knob.choices[0])) for knob in self.knobs)

    def settings(self, point: Point) -> Chosen:
        return {knob.name: knob.choices[at] for knob, at in zip(self.knobs, point, strict=True) if at}

    def params(self, point: Point) -> dict[str, Value]:
        """As Optuna has them: with the defaults."""
        return {knob.name: knob.choices[at] for knob, at in zip(self.knobs, point, strict=True)}
