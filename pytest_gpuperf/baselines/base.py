"""Another version's baselines, which a run is judged against in place of its own."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

from pytest_gpuperf.baselines.lookup import Lookup


@dataclass(frozen=True)
class MissingBaseline:
    """Why building a base gave none for a test."""

    reason: str  # to follow "At main, "
    is_error: bool = False  # whether the test fails for it. It may only lack a set-up, and would never be gated
    is_lasting: bool = False  # whether another try would end alike


NO_SUCH_TEST = MissingBaseline("there is no such test", is_lasting=True)


@dataclass(frozen=True)
class Base:
    name: str
    lookups: Sequence[Lookup]  # in the order in which they serve
    missing: Mapping[str, MissingBaseline] = field(default_factory=dict)  # by test
