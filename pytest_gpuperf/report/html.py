"""A run's report as one HTML page."""

import re
from collections.abc import Iterator, Sequence
from itertools import starmap

from pytest_gpuperf.report import charts
from pytest_gpuperf.report.markup import Markup, page, tag
from pytest_gpuperf.report.summary import RunReport, last_line, toolkit_warnings
from pytest_gpuperf.report.table import by_hardware, notes, table
from pytest_gpuperf.report.tuning import tuning_blocks, tuning_table
from pytest_gpuperf.verdicts import BROKEN, SLOWER, WARNING, BuildReport, CallReport, TuningReport

Numbered = Sequence[tuple[int, CallReport]]


def _tone(verdict: str) -> str:
    return "bad" if verdict in BROKEN | SLOWER else "warn" if verdict in WARNING else "good"


def _short(call: CallReport) -> str:
    return re.sub(r"^[^:]*/|\.py(?=::)|(?<![^/:])test_", "", call.label)


def _label(call: CallReport, build: BuildReport) -> str:
    return f"{_short(call)}, {build.name}"


def figure(title: str, remark: str, chart: Markup) -> Markup:
    return tag("figure", tag("figcaption", title, " ", tag("span", remark)), chart)


def _table(calls: Numbered) -> Markup:
    headers, rows, alignments = table([call for _, call in calls])
    owners = [(number, build) for number, call in calls for build in call.builds or [BuildReport("", call.verdict)]]
    lines = [tag("tr", *(tag("th", name, class_=side) for name, side in zip(headers, alignments, strict=True)))]
    for (test, *cells, verdict), (number, build) in zip(rows, owners, strict=True):
        lines.append(
            tag(
                "tr",
                tag("td", tag("a", test, href=f"#test-{number}") if test else ""),
                *(tag("td", cell, class_=side) for cell, side in zip(cells, alignments[1:-1], strict=True)),
                tag("td", verdict, class_=_tone(build.verdict)),
                class_="first" if test else None,
            )
        )
    return tag("div", tag("table", *lines), class_="scroll")


def _searches(searches: Sequence[TuningReport]) -> Iterator[Markup]:
    if not searches:
        return
    headers, rows, alignments = tuning_table(searches)
    lines = [
        tag("tr", *(tag(kind, cell, class_=side) for cell, side in zip(cells, alignments, strict=True)))
        for kind, cells in (("th", headers), *(("td", row) for row in rows))
    ]
    yield tag("div", tag("table", *lines), class_="scroll")
    yield from (tag("pre", "\n".join(block)) for block in tuning_blocks(searches))


def _comparisons(calls: Sequence[CallReport]) -> Iterator[Markup]:
    builds = [(_label(call, build), build) for call in calls for build in call.builds]
    if changes := [
        charts.Interval(label, _tone(b.verdict), b.ratio, b.ratio_low, b.ratio_high) for label, b in builds if b.ratio
    ]:
        chart = charts.intervals("Time against the baseline", changes, lambda ratio: f"{ratio - 1:+.1%}")
        yield figure("Time against the stored binary", "with the interval that decided the verdict", chart)
    if speedups := [
        charts.Interval(label, "today", b.speedup, b.speedup_low, b.speedup_high)
        for label, b in builds
        if b.speedup and b.name != "vendor"
    ]:
        chart = charts.intervals("Speed-ups", speedups, lambda ratio: f"{ratio:.2f}x")
        yield figure("Speed-up over vendor", "with 95% intervals", chart)


def _ceilings(calls: Sequence[CallReport]) -> Iterator[Markup]:
    timed = [(call, build) for call in calls for build in call.builds if build.median_us]
    peaks = next((call.peaks for call in calls if call.peaks), None)
    if peaks is None:
        if timed:
            yield tag("p", "There is no roofline, as the card's peaks could not be measured.", class_="faint")
        return
    points, rates = [], []
    for call, build in timed:
        kind, moved = "today" if build.name == "vendor" else "good", call.bytes_moved or call.array_bytes
        if call.flops and moved and build.tflop_per_s:
            points.append(charts.Point(_short(call), build.name, kind, call.flops / moved, build.tflop_per_s))
        elif build.gb_per_s:
            rates.append((_label(call, build), kind, build.gb_per_s))
    remark = "against peaks measured on this card. " + (
        "Blue is vendor, and green other builds. Bytes are bytes_moved=, or else the arrays' sizes."
        if points
        else "Give a test flops= to place it here."
    )
    yield figure("Roofline", remark, charts.roofline(peaks, points))
    if rates:
        chart = charts.shares("Bandwidth", rates, peaks.copy_gb_per_s)
        yield figure("Bandwidth in GB/s", "against this card's measured copy rate, for tests with no flops=", chart)


def _distribution(build: BuildReport) -> Markup:
    series = [charts.Series("today", "today", build.samples_us)]
    if build.baseline_samples_us:
        name = "the stored binary" if build.ratio else "when recorded"
        series.insert(0, charts.Series(name, "stored", build.baseline_samples_us))
    return figure(build.name, f"{build.verdict}; timed by the method “{build.method}”", charts.distributions(series))


def _diff(build: BuildReport) -> Markup:
    names = {"+": "ins", "-": "del", "@": "b"}
    lines = [part for line in build.sass_diff for part in (tag(names.get(line[0], "span"), line), "\n")]
    summary = tag("summary", f"The machine code of {build.name}, against the baseline's")
    return tag("details", summary, tag("pre", *lines), open="" if build.failed else None)


def _details(number: int, call: CallReport) -> Markup:
    said = notes(call)
    inside = [
        *[tag("pre", "\n".join(said))] * bool(said),
        tag("div", *(_distribution(build) for build in call.builds if build.samples_us), class_="charts"),
        *(_diff(build) for build in call.builds if build.sass_diff),
    ]
    summary = tag("summary", call.label, " ", tag("span", call.verdict, class_=_tone(call.verdict)))
    return tag("details", summary, *inside, id=f"test-{number}", open="")


def as_html(run: RunReport) -> str:
    body = [
        tag("h1", "gpuperf"),
        *(tag("p", line) for line in (last_line(run), *run.remarks, *toolkit_warnings(run.calls))),
    ]
    count = 0
    for hardware, calls in by_hardware(run.calls).items():
        numbered, count = list(enumerate(calls, count)), count + len(calls)
        failing = [(number, call) for number, call in numbered if _tone(call.verdict) == "bad"]
        body += [
            tag("h2", hardware),
            _table(numbered),
            *starmap(_details, failing),
            *_searches(run.searches_on(hardware)),
            tag("div", *_comparisons(calls), *_ceilings(calls), class_="charts"),
            *(_details(number, call) for number, call in numbered if _tone(call.verdict) != "bad"),
        ]
    return page("gpuperf", *body)
