"""Finds the parameter that a test's cases sweep over, from their ids, and draws time against it."""

import math
import statistics
from collections.abc import Sequence
from dataclasses import dataclass

from pytest_gpuperf.report.axes import WIDTH, Scale, dot, line, svg, text, x_axis, y_axis
from pytest_gpuperf.report.charts import shortened
from pytest_gpuperf.report.families import case_of
from pytest_gpuperf.report.markup import Markup
from pytest_gpuperf.verdicts import CallReport

# With more, one chart of all cases is the quicker read.
_MOST_CHARTS = 6
_MOST_NAMED_CASES, _LONGEST_NAME = 6, 13
_OTHER_KINDS = ("good", "warn", "bad", "faint")  # classes in the style sheet, for the builds after vendor


@dataclass(frozen=True)
class Sweep:
    held: str  # the other parameters, which all its calls share
    calls: Sequence[CallReport]
    values: Sequence[float] | None  # None if no number is swept, so that the cases stand side by side


def _positive(word: str) -> float | None:
    try:
        value = float(word)
    except ValueError:
        return None
    return value if 0 < value < math.inf else None


def sweeps_of(calls: Sequence[CallReport]) -> list[Sweep]:
    """pytest joins a case's parameters with dashes. The number that takes the most values is the one swept."""
    side_by_side = [Sweep("", calls, None)]
    cases = [case_of(call)[1:-1].split("-") for call in calls]
    if len(set(map(len, cases))) > 1:
        return side_by_side
    columns = list(zip(*cases, strict=True))
    numeric = [index for index, column in enumerate(columns) if all(map(_positive, column))]
    if not numeric:
        return side_by_side
    swept = max(numeric, key=lambda index: len(set(columns[index])))

    groups: dict[str, list[tuple[float, CallReport]]] = {}
    for call, words in zip(calls, cases, strict=True):
        held = "-".join([*words[:swept], "*", *words[swept + 1 :]]) if len(words) > 1 else ""
        groups.setdefault(held, []).append((float(words[swept]), call))
    if len(groups) > _MOST_CHARTS or any(len(points) < 2 for points in groups.values()):
        return side_by_side
    sweeps = []
    for held, points in groups.items():
        points.sort(key=lambda point: point[0])
        sweeps.append(Sweep(held, [call for _, call in points], [value for value, _ in points]))
    return sweeps


def _times_us(sweep: Sweep) -> dict[str, dict[int, float]]:
    """Of each line, by the position of the case."""
    lines: dict[str, dict[int, float]] = {}
    for position, call in enumerate(sweep.calls):
        for build in call.builds:
            if build.median_us:
                lines.setdefault(build.name, {})[position] = build.median_us
            if build.gating and build.ratio and build.baseline_samples_us:
                stored_us = statistics.median(build.baseline_samples_us)
                lines.setdefault(f"{build.name}, baseline", {})[position] = stored_us
    return lines


def _kind(name: str, names: Sequence[str]) -> str:
    if name == "vendor, baseline":
        return "stored"
    build = name.removesuffix(", baseline")
    others = [each for each in names if each != "vendor" and not each.endswith(", baseline")]
    return _OTHER_KINDS[others.index(build) % len(_OTHER_KINDS)] if build in others else "today"


def _across(sweep: Sweep, top: float, bottom: float) -> tuple[list[float], list[Markup]]:
    """Where each case lies, and the axis."""
    if sweep.values:
        x = Scale.around(sweep.values, 56, WIDTH - 8, is_log=True)
        return list(map(x, sweep.values)), x_axis(x, top, bottom)
    x = Scale(-0.5, len(sweep.calls) - 0.5, 56, WIDTH - 8)
    places = [x(position) for position in range(len(sweep.calls))]
    named = list(zip(places, sweep.calls, strict=True))[:: math.ceil(len(places) / _MOST_NAMED_CASES)]
    return places, [text(shortened(case_of(call)[1:-1], _LONGEST_NAME), at, bottom + 14) for at, call in named]


def chart(sweep: Sweep) -> Markup | None:
    """None if nothing was timed."""
    lines = _times_us(sweep)
    if not lines:
        return None
    top = 24 + 14 * math.ceil(len(lines) / 3)
    y = Scale.around((us for times_us in lines.values() for us in times_us.values()), top + 170, top, is_log=True)
    places, axis = _across(sweep, y.end, y.start)
    marks = [*axis, *y_axis(y, 56, WIDTH - 8), text("microseconds", 4, top - 8, "start")]
    for index, (name, times_us) in enumerate(lines.items()):
        kind = _kind(name, list(lines))
        style = "line dashed" if name.endswith(", baseline") else "line"
        row, column = divmod(index, 3)
        marks.append(text(shortened(name, 26), 56 + 168 * column, 12 + 14 * row, "start", kind))
        marks.append(line([(places[position], y(us)) for position, us in times_us.items()], f"{style} {kind}"))
        for position, us in times_us.items():
            marks.append(dot(places[position], y(us), kind, f"{name} {case_of(sweep.calls[position])}: {us:.2f} us"))
    return svg("Time against the parameter", y.start + 22, *marks)
