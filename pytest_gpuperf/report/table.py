"""The table of builds, and the notes under it, as the terminal and Markdown both show them."""

from collections.abc import Callable, Sequence

from pytest_gpuperf.verdicts import SLOWER, BuildReport, CallReport, distance_text

Table = tuple[list[str], list[list[str]], list[str]]  # headers, rows and alignments


def duration(us: float | None) -> str:
    if us is None:
        return ""
    return f"{us / 1000:.2f} ms" if us >= 10_000 else f"{us:.{2 if us < 100 else 1}f} us"


def speedup_cell(speedup: float | None, low: float | None, high: float | None) -> str:
    return "" if speedup is None else f"{speedup:.2f}x" + (f" ({low:.2f} to {high:.2f})" if low else "")


def _speedup(build: BuildReport) -> str:
    return "" if build.name == "vendor" else speedup_cell(build.speedup, build.speedup_low, build.speedup_high)


def _change(build: BuildReport) -> str:
    if build.ratio is None:
        return ""
    low, high = build.ratio_low, build.ratio_high
    return f"{build.ratio - 1:+.1%}" + (f" ({low - 1:+.1%} to {high - 1:+.1%})" if low and high else "")


def _verdict(build: BuildReport) -> str:
    marks = ["accepted" if build.verdict in SLOWER else "recorded"] * build.recorded
    marks += ["not recorded"] * build.withheld
    marks += ["recipe"] * bool(build.recipe and build.recipe.is_applied)
    marks += ["advisory"] * (not build.gating) + ["fell back"] * bool(build.fallback)
    return build.verdict + (f" ({', '.join(marks)})" if marks else "")


def _numerics(build: BuildReport) -> str:
    """Nothing is said of the usual case, a GPU."""
    if build.checked_on == "cpu":
        return "cpu, sampled" if build.checked_blocks else "cpu"
    return "not checked" if build.unchecked else ""


def _number(value: float | None, style: str = "") -> str:
    return "" if value is None else format(value, style)


_COLUMNS: dict[str, Callable[[BuildReport], str]] = {
    "build": lambda build: build.name,
    "median": lambda build: duration(build.median_us),
    "speed-up": _speedup,
    "vs baseline": _change,
    "registers": lambda build: _number(build.registers),
    "spill bytes": lambda build: _number(build.spill_bytes),
    "GB/s": lambda build: _number(build.gb_per_s, ".0f" if (build.gb_per_s or 0) >= 10 else ".2g"),
    "TFLOP/s": lambda build: _number(build.tflop_per_s, ".3g"),
    "peak MB": lambda build: "" if build.peak_bytes is None else f"{build.peak_bytes / 1e6:.1f}",
    "host": lambda build: duration(build.host_us),
    "numerics": _numerics,
    "verdict": _verdict,
}
_LEFT_ALIGNED = ("test", "build", "numerics", "verdict")


def table(reports: Sequence[CallReport]) -> Table:
    """A column with nothing in it is left out."""
    rows = [
        {"test": "" if index else report.label} | {name: cell(build) for name, cell in _COLUMNS.items()}
        for report in reports
        for index, build in enumerate(report.builds or [BuildReport("", report.verdict)])
    ]
    headers = [name for name in ("test", *_COLUMNS) if any(row[name] for row in rows)]
    alignments = ["left" if name in _LEFT_ALIGNED else "right" for name in headers]
    return headers, [[row[name] for name in headers] for row in rows], alignments


def by_hardware(reports: Sequence[CallReport]) -> dict[str, list[CallReport]]:
    groups: dict[str, list[CallReport]] = {}
    for report in reports:
        groups.setdefault(report.hardware, []).append(report)
    return groups


def _build_notes(build: BuildReport) -> tuple[str, ...]:
    notes = list(build.notes)
    if build.unchecked:
        notes.append(f"numerics were not checked: {build.unchecked}")
    if build.fallback:
        notes.append(f"fell back to the vendor's code: {build.fallback}")
    if build.recipe and build.recipe.outdated:
        notes.append(build.recipe.outdated)
    if build.repeatable is False:
        notes.append("not bitwise repeatable: its results differ from run to run, within the tolerance")
    elif build.ulps_from_vendor:
        distance = distance_text(build.rtol_from_vendor)
        notes.append(f"within the tolerance, but not bit-identical to vendor: it differs {distance}")
    return (*notes, *build.advice)


def notes(report: CallReport, *, failed_only: bool = False) -> list[str]:
    """Builds of which the same is said are listed together."""
    groups: dict[tuple[str, tuple[str, ...]], list[str]] = {}
    for build in report.builds:
        if build.failed or (not failed_only and _build_notes(build)):
            groups.setdefault((_verdict(build), _build_notes(build)), []).append(build.name)
    lines = [line for note in report.notes for line in note.splitlines()]
    for (verdict, said), names in groups.items():
        if said or failed_only:
            lines.append(f"{', '.join(names)}: {verdict}")
            lines += [f"  {line}" for note in said for line in note.splitlines()]
    return lines


def note_blocks(reports: Sequence[CallReport]) -> list[list[str]]:
    """The notes of all tests, each under the tests of which it is said."""
    groups: dict[tuple[str, ...], list[str]] = {}
    for report in reports:
        if said := notes(report):
            groups.setdefault(tuple(said), []).append(report.label)
    return [[*labels, *(f"  {line}" for line in said)] for said, labels in groups.items()]


def diff_blocks(reports: Sequence[CallReport]) -> list[list[str]]:
    return [
        [f"--- {report.label}, {build.name}: the baseline", "+++ today", *build.sass_diff]
        for report in reports
        for build in report.builds
        if build.sass_diff
    ]
