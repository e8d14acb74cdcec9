"""A run's report as Markdown, for a pull request's comment or a job summary."""

from collections.abc import Iterator, Sequence

from pytest_gpuperf.report.families import Family, Urgency, by_hardware, families_of
from pytest_gpuperf.report.markdown_page import Part, blocks_part, escaped, fenced, page, table_part
from pytest_gpuperf.report.next_step import closing_lines
from pytest_gpuperf.report.notes import causes, diff_blocks
from pytest_gpuperf.report.summary import RunReport, accepted_lines, headline
from pytest_gpuperf.report.table import FOLDED_LEGEND, table
from pytest_gpuperf.report.tuning import tuning_blocks, tuning_table
from pytest_gpuperf.verdicts import CallReport


def _table_and_notes(run: RunReport, families: Sequence[Family], *, is_urgent: bool) -> Iterator[Part]:
    yield table_part(table(families), is_urgent=is_urgent)
    if any(family.is_folded for family in families):
        yield Part(FOLDED_LEGEND)
    yield blocks_part([cause.lines(fold=run.folds) for cause in causes(families)], is_urgent=is_urgent)
    if run.shows_sass:
        yield blocks_part(diff_blocks(families), is_urgent=is_urgent)


def _of_hardware(run: RunReport, calls: Sequence[CallReport]) -> Iterator[Part]:
    families = families_of(calls, fold=run.folds)
    urgent = [family for family in families if family.urgency is not Urgency.NONE]
    others = families[len(urgent) :]
    yield Part(f"## {escaped(calls[0].hardware)}")
    if urgent:
        yield from _table_and_notes(run, urgent, is_urgent=True)
    if others:
        count = sum(len(family.calls) for family in others)
        attribute = "" if urgent else " open"
        yield Part(f"<details{attribute}><summary>No action needed: {count:,}</summary>")
        yield from _table_and_notes(run, others, is_urgent=False)
        yield Part("</details>")
    if searches := run.searches_on(calls[0].hardware):
        yield table_part(tuning_table(searches))
        yield blocks_part(tuning_blocks(searches), is_urgent=False)


def as_markdown(run: RunReport) -> str:
    parts = [Part("# gpuperf"), Part(" ".join(map(escaped, headline(run))))]
    if run.usage_error:
        parts.append(Part(fenced(run.usage_error.splitlines())))
    if accepted := accepted_lines(run):
        parts += [Part("## Accepted"), blocks_part([line] for line in accepted)]
    for calls in by_hardware(run.calls).values():
        parts += _of_hardware(run, calls)
    *remarks, last_line = closing_lines(run)
    parts += [blocks_part(remark.splitlines() for remark in remarks), Part(fenced([last_line]))]
    return page(parts)
