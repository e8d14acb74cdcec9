"""Another version's baselines, which a run is judged against in place of its own."""

from collections.abc import Mapping
from dataclasses import dataclass, field

from pytest_gpuperf.baselines.lookup import Lookup


@dataclass(frozen=True)
class Gap:
    """Why a base that has a test has no baseline for it."""

    reason: str  # to follow "at main, "
    is_error: bool = False  # whether the test fails for it. It may only lack a set-up, and would never be gated
    is_lasting: bool = False  # whether another try would end alike


@dataclass(frozen=True)
class Base:
    name: str
    lookup: Lookup
    gaps: Mapping[str, Gap] = field(default_factory=dict)  # by test
    was_built: bool = False  # if so, what has neither a baseline nor a gap did not exist
