"""HTML and SVG, built so that text can only ever be text."""

from html import escape
from pathlib import Path

from pytest_gpuperf.files import printable


class Markup(str):
    """Already escaped."""

    __slots__ = ()


def _text(value: str | float) -> str:
    return escape(printable(value)) if isinstance(value, str) else f"{value:.1f}"


def tag(name: str, /, *children: str, **attributes: str | float | None) -> Markup:
    """`class_` gives `class`, and `text_anchor` gives `text-anchor`. An attribute that is None is left out."""
    given = "".join(
        f' {key.rstrip("_").replace("_", "-")}="{_text(value)}"'
        for key, value in attributes.items()
        if value is not None
    )
    inside = "".join(child if isinstance(child, Markup) else _text(child) for child in children)
    return Markup(f"<{name}{given}>{inside}</{name}>")


def style() -> Markup:
    return tag("style", Markup(Path(__file__).with_name("style.css").read_text()))


def page(title: str, *body: str) -> str:
    """One file that loads nothing and runs nothing."""
    head = Markup(
        '<meta charset="utf-8"><meta name="viewport" content="width=device-width, initial-scale=1">'
        """<meta http-equiv="Content-Security-Policy" content="default-src 'none'; style-src 'unsafe-inline'">"""
    )
    html = tag("html", tag("head", head, tag("title", title), style()), tag("body", *body), lang="en")
    return f"<!doctype html>\n{html}\n"
