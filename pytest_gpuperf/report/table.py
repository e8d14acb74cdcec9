"""The table of builds, as the terminal, Markdown and HTML all show it."""

from collections import Counter
from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass, replace
from itertools import compress

from pytest_gpuperf.report.families import Family, geometric_mean
from pytest_gpuperf.verdicts import BuildReport, Verdict, severity, worst

Cases = Sequence[tuple[str, BuildReport]]  # one build, with the parameters of each case

FOLDED_LEGEND = "A row of several cases has geometric means, and the most registers, spills and memory."


@dataclass(frozen=True)
class Table:
    headers: list[str]
    rows: list[list[str]]
    alignments: list[str]

    @classmethod
    def of(cls, headers: Sequence[str], rows: Sequence[Sequence[str]], right: Collection[str]) -> "Table":
        """`right` names the columns of figures. A column with nothing in it is left out."""
        is_filled = [any(column) for column in zip(*rows, strict=True)]
        kept = list(compress(headers, is_filled))
        alignments = ["right" if header in right else "left" for header in kept]
        return cls(kept, [list(compress(row, is_filled)) for row in rows], alignments)


def duration(us: float | None) -> str:
    if us is None:
        return ""
    return f"{us / 1000:.2f} ms" if us >= 10_000 else f"{us:.{2 if us < 100 else 1}f} us"


def speedup_cell(speedup: float | None, low: float | None, high: float | None) -> str:
    return "" if speedup is None else f"{speedup:.2f}x" + (f" ({low:.2f} to {high:.2f})" if low else "")


def _speedup(build: BuildReport) -> str:
    return "" if build.name == "vendor" else speedup_cell(build.speedup, build.speedup_low, build.speedup_high)


def change_cell(build: BuildReport) -> str:
    if build.ratio is None:
        return ""
    low, high = build.ratio_low, build.ratio_high
    return f"{build.ratio - 1:+.1%}" + (f" ({low - 1:+.1%} to {high - 1:+.1%})" if low and high else "")


def verdict_cell(build: BuildReport) -> str:
    marks = {
        "accepted": build.is_accepted,
        "recorded": build.recorded and not build.is_accepted,
        "not recorded": build.withheld,
        "recipe": build.recipe and build.recipe.is_applied,
        "advisory": not build.gating,
        "fell back": build.fallback,
    }
    said = ", ".join(mark for mark, applies in marks.items() if applies)
    return f"{build.verdict} ({said})" if said else build.verdict


def _numerics(build: BuildReport) -> str:
    """Nothing is said of the usual case, a GPU."""
    if build.checked_on == "cpu":
        place = f"cpu as {build.checked_arch}" if build.checked_arch else "cpu"
        return f"{place}, sampled" if build.checked_blocks else place
    return "not checked" if build.unchecked else ""


def _number(value: float | None, style: str = "") -> str:
    return "" if value is None else format(value, style)


_COLUMNS: dict[str, Callable[[BuildReport], str]] = {
    "build": lambda build: build.name,
    "median": lambda build: duration(build.median_us),
    "speed-up": _speedup,
    "vs baseline": change_cell,
    "registers": lambda build: _number(build.registers),
    "spill bytes": lambda build: _number(build.spill_bytes),
    "GB/s": lambda build: _number(build.gb_per_s, ".0f" if (build.gb_per_s or 0) >= 10 else ".2g"),
    "TFLOP/s": lambda build: _number(build.tflop_per_s, ".3g"),
    "peak MB": lambda build: "" if build.peak_bytes is None else f"{build.peak_bytes / 1e6:.1f}",
    "host": lambda build: duration(build.host_us),
    "numerics": _numerics,
    "verdict": verdict_cell,
}
_LEFT_ALIGNED = ("test", "build", "numerics", "verdict")


def _cells(build: BuildReport) -> dict[str, str]:
    return {name: cell(build) for name, cell in _COLUMNS.items()}


def _most(values: Sequence[int | None]) -> int | None:
    return max((value for value in values if value is not None), default=None)


def _typical(builds: Sequence[BuildReport]) -> BuildReport:
    return replace(
        builds[0],
        median_us=geometric_mean(build.median_us for build in builds),
        gb_per_s=geometric_mean(build.gb_per_s for build in builds),
        tflop_per_s=geometric_mean(build.tflop_per_s for build in builds),
        host_us=geometric_mean(build.host_us for build in builds),
        registers=_most([build.registers for build in builds]),
        spill_bytes=_most([build.spill_bytes for build in builds]),
        peak_bytes=_most([build.peak_bytes for build in builds]),
    )


def folded_change(cases: Cases) -> str:
    """A case whose code is unchanged was not raced, and counts as no change."""
    raced = [(build.ratio, case) for case, build in cases if build.ratio]
    unchanged = [1.0 for _, build in cases if not build.ratio and build.verdict == Verdict.UNCHANGED]
    mean = geometric_mean([*(ratio for ratio, _ in raced), *unchanged])
    if not raced or mean is None:
        return ""
    ratio, case = max(raced)
    return f"{mean - 1:+.1%}, worst {ratio - 1:+.1%} at {case}"


def _folded_speedup(cases: Cases) -> str:
    speedups = [build.speedup for _, build in cases if build.speedup and build.name != "vendor"]
    return f"{geometric_mean(speedups):.2f}x, worst {min(speedups):.2f}x" if speedups else ""


def _counted(cells: Sequence[str]) -> str:
    return ", ".join(f"{count} {cell}" for cell, count in Counter(cells).items() if cell)


def _folded_cells(cases: Cases) -> dict[str, str]:
    builds = sorted((build for _, build in cases), key=lambda build: -severity(build.verdict))
    numerics = list(map(_numerics, builds))
    return _cells(_typical(builds)) | {
        "speed-up": _folded_speedup(cases),
        "vs baseline": folded_change(cases),
        "numerics": numerics[0] if len(set(numerics)) == 1 else _counted(numerics),
        "verdict": _counted(list(map(verdict_cell, builds))),
    }


def row_verdicts(family: Family) -> list[Verdict]:
    """One for each of its rows."""
    return [worst(build.verdict for _, build in cases) for cases in family.builds().values()]


def table(families: Sequence[Family]) -> Table:
    rows = []
    for family in families:
        for index, cases in enumerate(family.builds().values()):
            cells = _folded_cells(cases) if family.is_folded else _cells(cases[0][1])
            rows.append({"test": "" if index else family.label} | cells)
    headers = ["test", *_COLUMNS]
    return Table.of(headers, [[row[name] for name in headers] for row in rows], right=_COLUMNS.keys() - _LEFT_ALIGNED)
