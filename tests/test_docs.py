"""A code block whose first line is a file's name is an example, and must run."""

import re
from importlib import import_module

import cupy  # noqa: F401  (pytester would forget it, and it cannot load twice)
import pytest
from support import REPOSITORY

from pytest_gpuperf.plugin import options
from pytest_gpuperf.toolchain.nvcc import find_nvcc

PIPELINES, CALLABLES = (REPOSITORY / "docs" / name for name in ("pipelines.md", "callables.md"))
PAGES = [REPOSITORY / "README.md", *sorted((REPOSITORY / "docs").glob("*.md"))]


def examples(page):
    return {name: text for text, name in re.findall(r"```\w+\n((?:#|//) (\w+\.\w+)\n.*?)```", page.read_text(), re.S)}


@pytest.mark.parametrize(
    "page",
    [page for page in PAGES if examples(page) and page not in (PIPELINES, CALLABLES)],
    ids=lambda page: page.name,
)
@pytest.mark.parametrize("on_gpu", [False, pytest.param(True, marks=pytest.mark.gpu)])
def test_the_examples_run(project, request, page, on_gpu):
    if on_gpu:
        request.getfixturevalue("gpu")
    if page.name == "triton.md":
        import_module("support.triton_project")
    (project.path / "test_it.py").unlink()
    for name, text in examples(page).items():
        project.write(name, text)
    first = project.run()
    assert first.status == 0, first.output
    if first.tests:
        project.update()
        assert set(project.gate("--gpuperf-strict").verdicts) == {"unchanged"}


@pytest.mark.parametrize("on_gpu", [False, pytest.param(True, marks=[pytest.mark.gpu, pytest.mark.alone])])
def test_the_callables_of_the_examples_are_gated_as_the_page_says(project, on_gpu):
    (project.path / "test_it.py").unlink()
    for name, text in examples(CALLABLES).items():
        project.write(name, text)
    if not on_gpu:
        run = project.run("test_product.py")
        assert (run.verdict, run.outcomes) == ("unchecked", {"skipped": 1})
        return
    pytest.importorskip("torch", reason="needs torch: pip install torch")
    project.update(subprocess=True)
    run = project.gate(subprocess=True)
    assert run.verdicts == ["passed", "passed"], run.output
    run.says("gated on its ratio to eager/vendor", "gated on stored samples")


def test_the_pipelines_of_the_examples_build(project, checked_on):
    """The project's own toolkit stands in for the newer one."""
    for name, text in examples(PIPELINES).items():
        project.write(name, text)
    project.kernel(4)
    toolkit = project.path / "toolkits" / "13.5" / "nvidia" / "cu13"
    toolkit.parent.mkdir(parents=True)
    toolkit.symlink_to(find_nvcc(None).path.parent.parent)
    run = project.run("--gpuperf-pipelines=vendor,cuda13.5,prefetch").ends("passed")
    builds = [run.build(name) for name in ("cuda13.5", "prefetch")]
    assert [(build["checked_on"], build["fallback"]) for build in builds] == [(checked_on, None)] * 2
    assert [build["code_hash"] == run.build()["code_hash"] for build in builds] == [True, False]


def test_every_option_is_documented():
    page = (REPOSITORY / "docs" / "verdicts-and-options.md").read_text()
    assert [name for name in (*options._FLAGS, *options._VALUES) if f"`{options._flag(name)}" not in page] == []


def test_links_lead_somewhere():
    links = [(page, link) for page in PAGES for link in re.findall(r"\]\(([\w./-]+)[#)]", page.read_text())]
    assert [link for page, link in links if not (page.parent / link).exists()] == []
