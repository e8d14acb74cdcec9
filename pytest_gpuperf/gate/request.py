"""What a test asks for in one call of the fixture, checked as far as that needs no compiler."""

import math
from dataclasses import dataclass
from numbers import Real

from pytest_gpuperf.baselines.recipes import Recipe
from pytest_gpuperf.errors import InputError
from pytest_gpuperf.subjects.given import Subjects
from pytest_gpuperf.verdicts import label_of


@dataclass(frozen=True)
class Request:
    test: str
    name: str | None
    subjects: Subjects
    threshold: float
    alpha: float  # its share of the run's chance of a false alarm
    reference: object = None
    check: object = None
    rtol: object = None
    atol: object = None
    min_speedup: float | None = None
    max_host_us: float | None = None
    cache: str = "cold"
    flops: float | None = None
    bytes_moved: float | None = None
    recipe: Recipe | None = None  # one that a search has just found, in place of any that is stored

    @property
    def call(self) -> str:
        """Its key in the test's baseline."""
        return self.name or ""

    @property
    def label(self) -> str:
        return label_of(self.test, self.name)


def positive(value: object, what: str) -> float | None:
    if value is None:
        return None
    if not isinstance(value, Real) or not 0 < float(value) < math.inf:
        raise InputError(f"`{what}` must be a positive number, not {value!r}")
    return float(value)
