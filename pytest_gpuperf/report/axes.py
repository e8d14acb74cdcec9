"""Scales, ticks and the marks that charts are drawn with."""

import math
from collections.abc import Callable, Iterable
from dataclasses import dataclass

from pytest_gpuperf.report.markup import Markup, tag

WIDTH = 560
_TICKS, _CHARACTER_WIDTH = 6, 7


@dataclass(frozen=True)
class Scale:
    """From values between `low` and `high` to pixels between `start` and `end`."""

    low: float
    high: float
    start: float
    end: float
    is_log: bool = False

    @classmethod
    def around(cls, values: Iterable[float], start: float, end: float, *, is_log: bool = False) -> "Scale":
        ordered = sorted(values)
        low, high = ordered[0], ordered[-1]
        if is_log:
            margin = max((high / low) ** 0.08, 1.01)
            return cls(low / margin, high * margin, start, end, is_log)
        margin = max(0.08 * (high - low), 0.002 * abs(high)) or 1
        return cls(low - margin, high + margin, start, end)

    def __call__(self, value: float) -> float:
        """A value outside is put at the edge."""
        value = min(max(value, self.low), self.high)
        warp: Callable[[float], float] = math.log if self.is_log else float
        return self.start + (self.end - self.start) * (warp(value) - warp(self.low)) / (
            warp(self.high) - warp(self.low)
        )

    def ticks(self) -> list[float]:
        if self.is_log and self.high > 4 * self.low:
            digits = (1,) if self.high > 200 * self.low else (1, 2, 5)
            powers = range(math.floor(math.log10(self.low)), math.ceil(math.log10(self.high)) + 1)
            return [t for power in powers for digit in digits if self.low <= (t := digit * 10.0**power) <= self.high]
        rough = (self.high - self.low) / _TICKS
        step = next(s for digit in (1, 2, 5, 10) if (s := digit * 10.0 ** math.floor(math.log10(rough))) >= rough)
        return [step * count for count in range(math.ceil(self.low / step), math.floor(self.high / step) + 1)]


def number(value: float) -> str:
    return f"{value:,.0f}" if value >= 10_000 else f"{value:.6g}"


def text(words: str, x: float, y: float, anchor: str = "middle", kind: str | None = "faint") -> Markup:
    return tag("text", words, x=x, y=y, text_anchor=anchor, class_=kind)


def line(points: Iterable[tuple[float, float]], kind: str) -> Markup:
    return tag("polyline", points=" ".join(f"{x:.1f},{y:.1f}" for x, y in points), class_=kind)


def dot(x: float, y: float, kind: str, hint: str) -> Markup:
    return tag("circle", tag("title", hint), cx=x, cy=y, r=3.5, class_=kind)


def x_axis(scale: Scale, top: float, bottom: float, label: Callable[[float], str] = number) -> list[Markup]:
    marks, free_from = [], -math.inf
    for tick in scale.ticks():
        x, half_width = scale(tick), _CHARACTER_WIDTH * (len(label(tick)) + 1) / 2
        if x - half_width >= free_from:
            marks += [line([(x, top), (x, bottom)], "grid"), text(label(tick), x, bottom + 14)]
            free_from = x + half_width
    return marks


def y_axis(scale: Scale, left: float, right: float) -> list[Markup]:
    return [
        mark
        for tick in scale.ticks()
        for mark in (
            line([(left, scale(tick)), (right, scale(tick))], "grid"),
            text(number(tick), left - 6, scale(tick) + 4, "end"),
        )
    ]


def svg(description: str, height: float, *marks: str) -> Markup:
    box = f"0 0 {WIDTH} {height:g}"
    return tag("svg", *marks, viewBox=box, role="img", aria_label=description, xmlns="http://www.w3.org/2000/svg")
