"""Times through a project's history, as a page or as one picture."""

from collections.abc import Mapping, Sequence

from pytest_gpuperf.report import charts
from pytest_gpuperf.report.axes import WIDTH, svg, text
from pytest_gpuperf.report.html import figure
from pytest_gpuperf.report.markup import page, style, tag

Timelines = Mapping[str, Sequence[charts.Moment]]
_TITLE_HEIGHT, _LONGEST_TITLE = 24, 90


def as_html(timelines: Timelines) -> str:
    figures = (figure(title, "", charts.timeline(moments)) for title, moments in timelines.items())
    return page("gpuperf history", tag("h1", "gpuperf history"), tag("div", *figures, class_="charts"))


def as_svg(timelines: Timelines) -> str:
    step, marks = _TITLE_HEIGHT + charts.TIMELINE_HEIGHT, [style()]
    for index, (title, moments) in enumerate(timelines.items()):
        top = index * step + _TITLE_HEIGHT
        marks.append(text(charts.shortened(title, _LONGEST_TITLE), 4, top - 6, "start", None))
        marks.append(tag("svg", charts.timeline(moments), y=top, width=WIDTH, height=charts.TIMELINE_HEIGHT))
    return f"{svg('gpuperf history', len(timelines) * step, *marks)}\n"
