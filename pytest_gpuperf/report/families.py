"""Folds the cases of a parametrized test into one, and puts first what needs action."""

import statistics
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from enum import IntEnum
from functools import cached_property

from pytest_gpuperf.verdicts import WARNING, BuildReport, CallReport, label_of, severity, split_id

# Fewer take hardly more room, and keep their own figures.
LEAST_FOLDED = 4


class Urgency(IntEnum):
    FAILED = 0
    ACCEPTED = 1
    WARNING = 2
    NONE = 3


def case_of(call: CallReport) -> str:
    return split_id(call.id)[1]


def function_of(call: CallReport) -> str:
    return label_of(split_id(call.id)[0], call.name)


def urgency(call: CallReport) -> Urgency:
    if call.has_failed:
        return Urgency.FAILED
    if call.is_accepted:
        return Urgency.ACCEPTED
    if any(build.verdict in WARNING and not build.recorded for build in call.builds if build.gating):
        return Urgency.WARNING
    return Urgency.NONE


def slowdown(call: CallReport) -> float | None:
    """The largest of its gating builds, as a ratio of times."""
    return max((build.ratio for build in call.builds if build.gating and build.ratio), default=None)


def worst_first(calls: Iterable[CallReport]) -> list[CallReport]:
    return sorted(calls, key=_rank)


def _rank(call: CallReport) -> tuple[Urgency, int, float]:
    return urgency(call), -severity(call.verdict), -(slowdown(call) or 1)


def geometric_mean(values: Iterable[float | None]) -> float | None:
    known = [value for value in values if value]
    return statistics.geometric_mean(known) if known else None


@dataclass(frozen=True)
class Family:
    """One call of the fixture in all cases of a test, or in a single one."""

    calls: Sequence[CallReport]  # in the order of the tests

    @property
    def is_folded(self) -> bool:
        return len(self.calls) > 1

    @cached_property
    def worst(self) -> CallReport:
        return min(self.calls, key=_rank)

    @property
    def urgency(self) -> Urgency:
        return urgency(self.worst)

    @property
    def function(self) -> str:
        return function_of(self.calls[0])

    @property
    def label(self) -> str:
        return f"{self.function}, {len(self.calls)} cases" if self.is_folded else self.calls[0].label

    def builds(self) -> dict[str, list[tuple[str, BuildReport]]]:
        """Each build in each case. A call that came to no build stands for itself."""
        by_name: dict[str, list[tuple[str, BuildReport]]] = {}
        for call in self.calls:
            for build in call.builds or [BuildReport("", call.verdict)]:
                by_name.setdefault(build.name, []).append((case_of(call), build))
        return by_name


def by_hardware(calls: Iterable[CallReport]) -> dict[str, list[CallReport]]:
    groups: dict[str, list[CallReport]] = {}
    for call in calls:
        groups.setdefault(call.hardware, []).append(call)
    return groups


def by_function(calls: Iterable[CallReport]) -> list[list[CallReport]]:
    groups: dict[tuple[str, str, str | None], list[CallReport]] = {}
    for call in calls:
        groups.setdefault((call.hardware, split_id(call.id)[0], call.name), []).append(call)
    return list(groups.values())


def families_of(calls: Iterable[CallReport], *, fold: bool) -> list[Family]:
    """Those that need action come first, the worst at the top. The others keep the order of the tests."""
    families = []
    for cases in by_function(calls):
        if fold and len(cases) >= LEAST_FOLDED:
            families.append(Family(cases))
        else:
            families += [Family([call]) for call in cases]
    urgent = [family for family in families if family.urgency is not Urgency.NONE]
    others = [family for family in families if family.urgency is Urgency.NONE]
    return [*sorted(urgent, key=lambda family: _rank(family.worst)), *others]
