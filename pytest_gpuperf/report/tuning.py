"""What each search found, and which settings mattered."""

from collections.abc import Sequence

from pytest_gpuperf.report.table import Table, speedup_cell
from pytest_gpuperf.verdicts import TuningReport
from pytest_gpuperf.workload.tunable import spelled

# A smaller effect is lost in the noise of the short race that measures it.
_SMALLEST_EFFECT = 1.01
_HEADERS = ["tuned", "recipe", "speed-up", "plain specialize", "trials", "timed", "failed", "seconds"]


def _row(report: TuningReport) -> list[str]:
    def count(*outcomes: str) -> str:
        return str(sum(report.trials.get(outcome, 0) for outcome in outcomes))

    size = len(report.settings)
    recipe = f"{size} setting{'s' * (size != 1)}" if size else "specialize"
    return [
        report.label,
        recipe if report.winner == "tuned" else report.winner or "none",
        speedup_cell(report.speedup, report.speedup_low, report.speedup_high),
        speedup_cell(report.specialize_speedup, None, None),
        count(*report.trials),
        count("timed", "dropped"),
        count("unbuilt", "wrong", "crashed"),
        f"{report.seconds:.0f}",
    ]


def tuning_table(reports: Sequence[TuningReport]) -> Table:
    return Table(_HEADERS, list(map(_row, reports)), ["left"] * 2 + ["right"] * (len(_HEADERS) - 2))


def _effects(report: TuningReport) -> list[str]:
    lines = []
    for name in dict.fromkeys([*report.effects, *report.settings]):
        effect = report.effects.get(name)
        if name in report.settings:
            worth = "the other settings need it" if effect is None else f"{effect - 1:+.1%} time without it"
            lines.append(f"{spelled({name: report.settings[name]})}: {worth}")
        elif effect and effect >= _SMALLEST_EFFECT:
            lines.append(f"{name}, as in specialize: {effect - 1:+.1%} time without it")
    return lines


def tuning_blocks(reports: Sequence[TuningReport]) -> list[list[str]]:
    """Parameters that share a recipe are listed together."""
    groups: dict[tuple[str, ...], list[str]] = {}
    for report in reports:
        said = (*_effects(report), *(line for note in report.notes for line in note.splitlines()))
        groups.setdefault(said, []).append(report.label + (f": {report.recipe}" if report.recipe else ""))
    return [[*labels, *(f"  {line}" for line in said)] for said, labels in groups.items()]
