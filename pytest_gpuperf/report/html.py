"""A run's report as one HTML page."""

import re
from collections.abc import Iterator, Sequence

from pytest_gpuperf.model.hashing import short_hash
from pytest_gpuperf.report import charts, sweeps
from pytest_gpuperf.report.families import (
    Family,
    Urgency,
    by_function,
    by_hardware,
    families_of,
    function_of,
    worst_first,
)
from pytest_gpuperf.report.markup import Markup, page, tag
from pytest_gpuperf.report.next_step import closing_lines
from pytest_gpuperf.report.notes import notes
from pytest_gpuperf.report.summary import RunReport, accepted_lines, headline
from pytest_gpuperf.report.table import FOLDED_LEGEND, Table, row_verdicts, table
from pytest_gpuperf.report.tuning import tuning_blocks, tuning_table
from pytest_gpuperf.verdicts import BROKEN, SLOWER, WARNING, BuildReport, CallReport, TuningReport


def _tone(verdict: str) -> str:
    return "bad" if verdict in BROKEN | SLOWER else "warn" if verdict in WARNING else "good"


def _short(call: CallReport) -> str:
    return re.sub(r"^[^:]*/|\.py(?=::)|(?<![^/:])test_", "", call.label)


def _label(call: CallReport, build: BuildReport) -> str:
    return f"{_short(call)}, {build.name}"


def figure(title: str, remark: str, chart: Markup) -> Markup:
    return tag("figure", tag("figcaption", title, " ", tag("span", remark)), chart)


def _anchor(family: Family) -> str:
    call = family.calls[0]
    return f"test-{short_hash((call.hardware, family.label, call.gpu))}"


def _header_row(shown: Table) -> Markup:
    return tag(
        "tr", *(tag("th", name, class_=side) for name, side in zip(shown.headers, shown.alignments, strict=True))
    )


def _table(families: Sequence[Family]) -> Markup:
    shown = table(families)
    owners = [(family, verdict) for family in families for verdict in row_verdicts(family)]
    lines = [_header_row(shown)]
    for (test, *cells, said), (family, verdict) in zip(shown.rows, owners, strict=True):
        lines.append(
            tag(
                "tr",
                tag("td", tag("a", test, href=f"#{_anchor(family)}") if test else ""),
                *(tag("td", cell, class_=side) for cell, side in zip(cells, shown.alignments[1:-1], strict=True)),
                tag("td", said, class_=_tone(verdict)),
                class_="first" if test else None,
            )
        )
    return tag("div", tag("table", *lines), class_="scroll")


def _searches(searches: Sequence[TuningReport]) -> Iterator[Markup]:
    if not searches:
        return
    shown = tuning_table(searches)
    lines = [_header_row(shown)]
    for row in shown.rows:
        cells = [tag("td", cell, class_=side) for cell, side in zip(row, shown.alignments, strict=True)]
        lines.append(tag("tr", *cells))
    yield tag("div", tag("table", *lines), class_="scroll")
    yield from (tag("pre", "\n".join(block)) for block in tuning_blocks(searches))


def _sweeps(calls: Sequence[CallReport]) -> Iterator[Markup]:
    for cases in by_function(calls):
        if len(cases) < 2:
            continue
        for sweep in sweeps.sweeps_of(cases):
            if chart := sweeps.chart(sweep):
                held = f"[{sweep.held}]" if sweep.held else ""
                yield figure(Family(cases).function + held, "time against the parameter", chart)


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


def _call_details(call: CallReport, *, is_open: bool) -> Markup:
    inside = []
    if said := notes(call):
        inside.append(tag("pre", "\n".join(said)))
    inside.append(tag("div", *(_distribution(build) for build in call.builds if build.samples_us), class_="charts"))
    inside += [_diff(build) for build in call.builds if build.sass_diff]
    return _section(Family([call]), inside, is_open=is_open)


def _section(family: Family, inside: Sequence[Markup], *, is_open: bool) -> Markup:
    verdict = family.worst.verdict
    summary = tag("summary", family.label, " ", tag("span", verdict, class_=_tone(verdict)))
    return tag("details", summary, *inside, id=_anchor(family), open="" if is_open else None)


def _details(family: Family) -> Markup:
    """Of several cases, only the worst is open."""
    worst = family.worst
    if not family.is_folded:
        return _call_details(worst, is_open=True)
    cases = [_call_details(call, is_open=call is worst) for call in worst_first(family.calls)]
    rows = _table([Family([call]) for call in family.calls])
    return _section(family, [rows, *cases], is_open=family.urgency is not Urgency.NONE)


def _of_hardware(run: RunReport, calls: Sequence[CallReport]) -> Iterator[Markup]:
    families = families_of(calls, fold=run.folds)
    failing = [family for family in families if family.urgency <= Urgency.ACCEPTED]
    yield tag("h2", calls[0].hardware)
    yield _table(families)
    if any(family.is_folded for family in families):
        yield tag("p", FOLDED_LEGEND, class_="faint")
    functions = {family.function for family in failing}
    yield tag("div", *_sweeps([call for call in calls if function_of(call) in functions]), class_="charts")
    yield from map(_details, failing)
    yield tag("div", *_sweeps([call for call in calls if function_of(call) not in functions]), class_="charts")
    yield from _searches(run.searches_on(calls[0].hardware))
    yield tag("div", *_comparisons([family.worst for family in families]), *_ceilings(calls), class_="charts")
    yield from map(_details, families[len(failing) :])


def as_html(run: RunReport) -> str:
    *remarks, last_line = closing_lines(run)
    body = [tag("h1", "gpuperf"), *(tag("p", line) for line in (" ".join(headline(run)), last_line, *remarks))]
    if run.usage_error:
        body.append(tag("pre", run.usage_error))
    if accepted := accepted_lines(run):
        body += [tag("h2", "Accepted"), tag("pre", "\n".join(accepted))]
    for calls in by_hardware(run.calls).values():
        body += _of_hardware(run, calls)
    return page("gpuperf", *body)
