"""Runs a program under each poison, on any device."""

import math
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field

from pytest_gpuperf.model.array_types import Bytes
from pytest_gpuperf.model.observation import Observation, StrayWrite
from pytest_gpuperf.model.poisons import POISONS, Poison

_FIRST_POISON = POISONS[0]
_OTHER_POISONS = POISONS[1:-1]


@dataclass(frozen=True)
class Run:
    outputs: Mapping[str, Bytes]  # an output's equal bytes are one object in every run
    stray_writes: list[StrayWrite] = field(default_factory=list)
    changed_inputs: dict[str, int] = field(default_factory=dict)


def observe_runs(run_with: Callable[[Poison], Run], most_bytes: float | None = None) -> Observation:
    """Once outputs unlike the first run's take more than `most_bytes`, the other poisons are left for its `rest`."""
    return _Series(run_with, math.inf if most_bytes is None else most_bytes).observe()


class _Series:
    def __init__(self, run_with: Callable[[Poison], Run], most_bytes: float) -> None:
        self._run_with, self._most_bytes = run_with, most_bytes
        self._untried = list(_OTHER_POISONS)
        self._first = run_with(_FIRST_POISON)
        self._repeat: Run | None = None

    def observe(self) -> Observation:
        others: dict[Poison, Run] = {}
        while self._untried and self._differing_bytes(others.values()) <= self._most_bytes:
            poison = self._untried.pop(0)
            others[poison] = self._run_with(poison)
        if self._repeat is None and self._differing_bytes(others.values()):
            self._repeat = self._run_with(_FIRST_POISON)
        runs = [self._first, *others.values(), self._repeat or self._first]
        return Observation(
            {name: [run.outputs[name] for run in runs] for name in self._first.outputs},
            [write for run in runs for write in run.stray_writes],
            {name: byte for run in runs for name, byte in run.changed_inputs.items()},
            poisons=(_FIRST_POISON, *others, _FIRST_POISON),
            rest=self.observe if self._untried else None,
        )

    def _differing_bytes(self, runs: Iterable[Run]) -> int:
        first = self._first.outputs
        return sum(data.size for run in runs for name, data in run.outputs.items() if data is not first[name])
