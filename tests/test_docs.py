"""The documentation's examples run, its links resolve, and it names the whole public interface.

An example is a code block whose first line is a comment with a file's name. A page's examples are written into one
folder and run as a project, so a new page needs nothing here unless the CPU cannot run one of its tests.
"""

import argparse
import re
from importlib import import_module

import cupy  # noqa: F401  (pytester would forget it, and it cannot load twice)
import pytest
from support import REPOSITORY

import pytest_gpuperf
from pytest_gpuperf import cli
from pytest_gpuperf.plugin import options
from pytest_gpuperf.toolchain.nvcc import find_nvcc
from pytest_gpuperf.verdicts import Verdict

README, DOCS = REPOSITORY / "README.md", REPOSITORY / "docs"
PAGES = [README, *sorted(DOCS.rglob("*.md"))]
TUTORIAL = DOCS / "tutorial.md"
CALLABLES = DOCS / "guides" / "callables.md"
PIPELINES = DOCS / "guides" / "pipelines.md"
SHIPPING = DOCS / "guides" / "shipping.md"
WITH_THEIR_OWN_TEST = (TUTORIAL, CALLABLES, PIPELINES, SHIPPING)

# The examples' test functions that the CPU cannot run. It must check all others.
NEED_A_GPU = {"test_cublas"}
# The README's first needs a GPU and PyTorch, and has a test of its own.
PYTORCH_EXAMPLE = "test_norm.py"
# The README's large size would only be sampled. The budget is never used up, so a busy machine skips nothing.
ON_THE_CPU = ("--deselect=test_gemm.py::test_gemm[2048]", "--gpuperf-cpu-budget=600")


def name_of(page):
    return page.relative_to(REPOSITORY).as_posix().removeprefix("docs/")


def examples(page):
    blocks = re.findall(r"```\w+\n((?:#|//) (\w+\.\w+)\n.*?)```", page.read_text(), re.S)
    return {name: text for text, name in blocks}


def write_examples(project, page):
    (project.path / "test_it.py").unlink(missing_ok=True)
    for name, text in examples(page).items():
        if name == PYTORCH_EXAMPLE:
            continue
        if "import triton" in text:
            import_module("support.triton_project")
        project.write(name, text)


def replace_once(text, old, new):
    assert text.count(old) == 1, f"{old!r} is not in the example exactly once"
    return text.replace(old, new)


def patched(text, diff):
    removed = "".join(re.findall(r"^-(.*\n)", diff, re.M))
    added = "".join(re.findall(r"^\+(.*\n)", diff, re.M))
    return replace_once(text, removed, added)


def assert_checked(run, device):
    """A test that was skipped, or of which only some blocks ran, does not count."""
    assert run.status == 0, run.output
    for test in run.tests:
        function = re.search(r"(\w+)(\[.*\])?$", test["id"])[1]
        expected = None if device == "cpu" and function in NEED_A_GPU else device
        for build in test["builds"]:
            assert (build["checked_on"], build["checked_blocks"]) == (expected, None), run.output
    unchecked = run.verdicts.count("unchecked")
    assert run.outcomes.get("skipped", 0) <= unchecked, run.output


@pytest.fixture
def arguments(checked_on):
    return ON_THE_CPU if checked_on == "cpu" else ()


@pytest.mark.parametrize("page", [p for p in PAGES if examples(p) and p not in WITH_THEIR_OWN_TEST], ids=name_of)
def test_the_examples_are_checked_and_gated(project, checked_on, arguments, page):
    write_examples(project, page)
    run = project.run(*arguments)
    assert_checked(run, checked_on)
    uses_the_fixture = any("gpuperf(" in text for text in examples(page).values())
    assert bool(run.tests) == uses_the_fixture, run.output
    if uses_the_fixture:
        project.update(*arguments)
        assert set(project.gate("--gpuperf-strict", *arguments).verdicts) == {"unchanged"}


def test_the_readme_example_fails_if_its_kernel_writes_42(project, arguments):
    write_examples(project, README)
    project.write("gemm.cu", replace_once(examples(README)["gemm.cu"], "= sum;", "= 42;"))
    run = project.run(*arguments)
    assert (set(run.verdicts), run.status) == ({"wrong"}, 1), run.output
    run.says("differs from the reference", "got 42")


def test_the_tutorial_goes_as_it_says(project, checked_on, arguments):
    write_examples(project, TUTORIAL)
    kernel = examples(TUTORIAL)["smooth.cu"]
    bug, slowdown = re.findall(r"```diff\n(.*?)```", TUTORIAL.read_text(), re.S)
    assert_checked(project.run(*arguments).ends("passed"), checked_on)

    project.write("smooth.cu", patched(kernel, bug))
    project.run(*arguments).ends("wrong", fails=True).says("`y` differs from the reference, worst at index 437251")

    project.write("smooth.cu", kernel)
    project.update(*arguments).says("new (recorded)")
    project.gate(*arguments).ends("unchanged")

    project.write("smooth.cu", patched(kernel, slowdown))
    project.gate(*arguments).ends("regressed", fails=True).says("local memory: 0 bytes -> 64 bytes")


def test_a_callable_of_the_examples_is_skipped_with_no_gpu(project, cpu):
    write_examples(project, CALLABLES)
    run = project.run("test_product.py").ends("unchecked")
    assert_checked(run, "cpu")
    assert run.outcomes == {"skipped": 1}


@pytest.mark.gpu
@pytest.mark.alone
def test_the_callables_of_the_examples_are_gated_on_their_binaries(project):
    pytest.importorskip("torch", reason="needs torch: pip install torch")
    write_examples(project, CALLABLES)
    project.write(PYTORCH_EXAMPLE, examples(README)[PYTORCH_EXAMPLE])
    project.update(subprocess=True)
    run = project.gate(subprocess=True)
    assert_checked(run, "gpu")
    assert run.verdicts == ["unchanged"] * 3, run.output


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


@pytest.mark.gpu
@pytest.mark.alone
def test_the_exported_readme_kernel_runs_as_the_guide_says(project, gpu, pytester):
    write_examples(project, README)
    write_examples(project, SHIPPING)
    assert_checked(project.run("--gpuperf-export=fast"), "gpu")
    script = pytester.runpython(project.path / "use_gemm.py")
    assert script.ret == 0, script.errlines


def undocumented(names, page):
    text = (DOCS / "reference" / page).read_text()
    return [name for name in names if not re.search(rf"`{re.escape(name)}(?![\w-])", text)]


def test_every_option_is_documented():
    flags, keys = [], []

    class Parser:
        def getgroup(self, *words):
            return self

        def addoption(self, flag, *aliases, **details):
            flags.append(flag)

        def addini(self, key, *words, **details):
            keys.append(key)

    options.declare(Parser())
    ini_only = [key for key in keys if f"--{key.replace('_', '-')}" not in flags]
    assert undocumented(flags + ini_only, "options.md") == []


def test_every_public_name_is_documented():
    assert undocumented(pytest_gpuperf.__all__, "api.md") == []


def test_every_verdict_is_documented():
    assert undocumented([verdict.value for verdict in Verdict], "verdicts.md") == []


def test_every_subcommand_is_documented():
    (commands,) = [action for action in cli._parser()._actions if isinstance(action, argparse._SubParsersAction)]
    assert undocumented([f"gpuperf {name}" for name in commands.choices], "command.md") == []


def prose(page):
    return re.sub(r"```.*?```", "", page.read_text(), flags=re.S)


def links(page):
    """Each as it is written, with the file and the anchor that it leads to."""
    for link in re.findall(r"\]\(([^):]+)\)", prose(page)):
        path, _, anchor = link.partition("#")
        target = (page.parent / path).resolve() if path else page
        yield link, target, anchor


def anchors(page):
    headings = re.findall(r"^#+ (.*)", prose(page), re.M)
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


def test_links_lead_somewhere():
    broken = set()
    for page in PAGES:
        for link, target, anchor in links(page):
            if not target.exists() or (anchor and anchor not in anchors(target)):
                broken.add(f"{name_of(page)}: {link}")
    assert broken == set()


def test_the_readme_links_to_every_page():
    linked = {target for _, target, _ in links(README)}
    assert [name_of(page) for page in PAGES[1:] if page.resolve() not in linked] == []
