"""A code block whose first line is a file's name is an example, and must run."""

import re

import pytest
from support import REPOSITORY

from pytest_gpuperf.plugin import options

PAGES = [REPOSITORY / "README.md", *sorted((REPOSITORY / "docs").glob("*.md"))]


def examples(page):
    return {name: text for text, name in re.findall(r"```\w+\n((?:#|//) (\w+\.\w+)\n.*?)```", page.read_text(), re.S)}


@pytest.mark.parametrize("page", [page for page in PAGES if examples(page)], ids=lambda page: page.name)
@pytest.mark.parametrize("on_gpu", [False, pytest.param(True, marks=pytest.mark.gpu)])
def test_the_examples_run(project, request, page, on_gpu):
    if on_gpu:
        request.getfixturevalue("gpu")
    (project.path / "test_it.py").unlink()
    for name, text in examples(page).items():
        project.write(name, text)
    first = project.run()
    assert first.status == 0, first.output
    if first.tests:
        project.update()
        assert set(project.gate("--gpuperf-strict").verdicts) == {"unchanged"}


def test_every_option_is_documented():
    page = (REPOSITORY / "docs" / "verdicts-and-options.md").read_text()
    assert [name for name in (*options._FLAGS, *options._VALUES) if f"`{options._flag(name)}" not in page] == []


def test_links_lead_somewhere():
    links = [(page, link) for page in PAGES for link in re.findall(r"\]\(([\w./-]+)[#)]", page.read_text())]
    assert [link for page, link in links if not (page.parent / link).exists()] == []
