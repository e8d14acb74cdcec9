"""The charts of the HTML report and of `gpuperf history`, as SVG."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from itertools import groupby, pairwise

import numpy as np
from scipy import ndimage

from pytest_gpuperf.report.axes import WIDTH, Scale, dot, line, number, svg, text, x_axis, y_axis
from pytest_gpuperf.report.markup import Markup, tag
from pytest_gpuperf.verdicts import Peaks

TIMELINE_HEIGHT = 184
_BINS = 120
# A few samples that another process stretched would squeeze all the rest into a line.
_FENCE_IQRS = 4
_LONGEST_LABEL = 38
_MOST_NAMED_POINTS = 12


def shortened(label: str, most: int = _LONGEST_LABEL) -> str:
    return label if len(label) <= most else f"…{label[1 - most :]}"


@dataclass(frozen=True)
class Series:
    name: str
    kind: str  # its class in the style sheet
    samples_us: Sequence[float]


def _fenced(samples: Sequence[float]) -> list[float]:
    low, high = np.quantile(samples, [0.25, 0.75])
    reach = max(_FENCE_IQRS * (high - low), 0.01 * high)
    return [sample for sample in samples if low - reach <= sample <= high + reach]


def distributions(series: Sequence[Series]) -> Markup:
    """Each one's smoothed density, its median, and under the axis a stroke for each sample."""
    shown = [_fenced(each.samples_us) for each in series]
    x, top, floor = Scale.around((us for samples in shown for us in samples), 16, WIDTH - 16), 36, 110
    bottom = floor + 4 + 9 * len(series)
    marks = [*x_axis(x, top, bottom), text("microseconds", WIDTH / 2, bottom + 29)]
    for row, (each, samples) in enumerate(zip(series, shown, strict=True)):
        counts, _ = np.histogram(samples, _BINS, (x.low, x.high))
        width_bins = np.std(samples) * len(samples) ** -0.2 / (x.high - x.low) * _BINS  # Scott's rule
        density = ndimage.gaussian_filter1d(counts.astype(float), max(width_bins, 0.8), mode="constant")
        outline = zip(np.linspace(x.start, x.end, _BINS), floor - (floor - top) * density / density.max(), strict=True)
        median_us, y, hidden = (
            float(np.median(each.samples_us)),
            floor + 4 + 9 * row,
            len(each.samples_us) - len(samples),
        )
        legend = f"{each.name}: median {median_us:.{2 if median_us < 100 else 1}f} us of {len(each.samples_us)} samples"
        marks += [
            line([(x.start, floor), *outline, (x.end, floor)], f"area {each.kind}"),
            line([(x(median_us), top), (x(median_us), floor)], f"line dashed {each.kind}"),
            tag("path", d="".join(f"M{x(us):.1f} {y}v7" for us in set(samples)), class_=f"line {each.kind}"),
            text(legend + f", {hidden} off the chart" * bool(hidden), x.start, 13 + 14 * row, "start", each.kind),
        ]
    return svg("The distribution of the samples", bottom + 34, *marks)


@dataclass(frozen=True)
class Interval:
    label: str
    kind: str
    value: float
    low: float | None  # None if unbounded
    high: float | None


def intervals(description: str, rows: Sequence[Interval], label: Callable[[float], str]) -> Markup:
    """Ratios around 1, a row each."""
    values = [1.0, *(value for row in rows for value in (row.value, row.low, row.high) if value)]
    x, bottom = Scale.around(values, 230, WIDTH - 56, is_log=True), 8 + 18 * len(rows)
    marks = [*x_axis(x, 4, bottom, label), line([(x(1), 4), (x(1), bottom)], "line faint")]
    for index, row in enumerate(rows):
        y = 15 + 18 * index
        bounds = f"{label(row.low)} to {label(row.high)}" if row.low and row.high else "no bounds yet"
        marks += [
            text(shortened(row.label), x.start - 8, y + 4, "end", None),
            line([(x(row.low or x.low), y), (x(row.high or x.high), y)], f"line {row.kind}"),
            dot(x(row.value), y, row.kind, f"{row.label}: {label(row.value)} ({bounds})"),
            text(label(row.value), WIDTH - 2, y + 4, "end", row.kind),
        ]
    return svg(description, bottom + 20, *marks)


@dataclass(frozen=True)
class Point:
    test: str
    build: str
    kind: str
    flops_per_byte: float
    tflop_per_s: float


def roofline(peaks: Peaks, points: Sequence[Point]) -> Markup:
    roofs = {
        "float64": peaks.float64_tflop_per_s,
        "float32": peaks.float32_tflop_per_s,
        "float16 mma.sync": peaks.tensor_tflop_per_s,
    }
    slope = peaks.copy_gb_per_s / 1e3
    ridges = [4 * max(roofs.values()) / slope, min(roofs.values()) / slope / 10]
    x = Scale.around([*ridges, *(point.flops_per_byte for point in points)], 56, WIDTH - 8, is_log=True)
    y = Scale.around([slope * x.low, *roofs.values(), *(point.tflop_per_s for point in points)], 270, 20, is_log=True)
    marks = [*x_axis(x, y.end, y.start), *y_axis(y, x.start, x.end)]
    marks += [text("operations for each byte", WIDTH / 2, y.start + 30), text("TFLOP/s", 4, 12, "start")]
    marks.append(text(f"slope: {peaks.copy_gb_per_s:,.0f} GB/s, copying", x.start + 6, y.end + 14, "start"))
    for name, roof in roofs.items():
        corners = [(x.low, slope * x.low), (roof / slope, roof), (x.high, roof)]
        marks.append(line([(x(across), y(up)) for across, up in corners], "line faint"))
        marks.append(text(f"{name} {roof:.3g}", x.end - 4, y(roof) + (12 if name == "float64" else -4), "end"))
    names: list[tuple[float, float]] = []
    for test, group in groupby(points, key=lambda point: point.test):
        builds = [(x(point.flops_per_byte), y(point.tflop_per_s), point) for point in group]
        marks.append(line([place[:2] for place in builds], "line dashed faint"))
        marks += [
            dot(across, up, p.kind, f"{test}, {p.build}: {p.tflop_per_s:.3g} TFLOP/s") for across, up, p in builds
        ]
        across, up, _ = builds[0]
        if len(names) < _MOST_NAMED_POINTS and all(abs(across - a) > 120 or abs(up - b) > 11 for a, b in names):
            names.append((across, up))
            side = 1 if across < WIDTH - 220 else -1
            marks.append(text(shortened(test, 30), across + 7 * side, up + 4, "start" if side > 0 else "end", None))
    return svg("A roofline", y.start + 36, *marks)


def shares(description: str, rows: Sequence[tuple[str, str, float]], peak: float) -> Markup:
    """Each row's label, kind and rate, as a bar against the peak."""
    x, bottom = Scale(0, 1.02 * max(peak, *(rate for _, _, rate in rows)), 230, WIDTH - 56), 8 + 18 * len(rows)
    marks = [*x_axis(x, 4, bottom), line([(x(peak), 4), (x(peak), bottom)], "line dashed faint")]
    for index, (label, kind, rate) in enumerate(rows):
        y = 15 + 18 * index
        hint = tag("title", f"{label}: {number(round(rate))}")
        marks += [
            text(shortened(label), x.start - 8, y + 4, "end", None),
            tag("rect", hint, x=x.start, y=y - 5, width=x(rate) - x.start, height=10, class_=f"area {kind}"),
            text(f"{rate / peak:.0%}", WIDTH - 2, y + 4, "end", kind),
        ]
    return svg(description, bottom + 20, *marks)


@dataclass(frozen=True)
class Moment:
    label: str
    median_us: float
    method: str


def timeline(moments: Sequence[Moment]) -> Markup:
    """Times in order. No line joins those of two methods."""
    x = Scale(-0.5, len(moments) - 0.5, 56, WIDTH - 8)
    # The axis spans at least what two cards of one model differ by, or noise would look like a change.
    times_us = [moment.median_us for moment in moments]
    y = Scale.around([*times_us, 0.95 * times_us[0], 1.05 * times_us[0]], TIMELINE_HEIGHT - 24, 20)
    marks = [*y_axis(y, x.start, x.end), text("microseconds", 4, 12, "start")]
    places = [(x(index), y(moment.median_us), moment) for index, moment in enumerate(moments)]
    marks += [line([a[:2], b[:2]], "line today") for a, b in pairwise(places) if a[2].method == b[2].method]
    marks += [dot(across, up, "today", f"{m.label}: {m.median_us:.2f} us, {m.method}") for across, up, m in places]
    marks += [text(m.label.split()[0], across, y.start + 16) for across, _, m in places[:: 1 + len(places) // 8]]
    return svg("The time at each commit", TIMELINE_HEIGHT, *marks)
