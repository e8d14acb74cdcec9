"""Reading a repository, without a trace in it."""

import os
import signal
import subprocess
import sys
from pathlib import Path

import pytest
from support.processes import wait_until

from pytest_gpuperf.errors import InputError
from pytest_gpuperf.revisions.checkout import check_out
from pytest_gpuperf.revisions.git import Repository, git

FROM_A_FOLDER = ("-c", "protocol.file.allow=always")


def test_a_checkout_has_submodules_tags_and_files_that_an_archive_lacks(project, history, tmp_path, monkeypatch):
    inner = tmp_path / "inner"
    project.git("init", "-b", "main", str(inner))
    for text in ("old", "new"):
        (inner / "header.h").write_text(text)
        project.git("-C", str(inner), "add", ".")
        project.git("-C", str(inner), "commit", "-m", text)
    project.git(*FROM_A_FOLDER, "submodule", "add", str(inner), "third party")
    project.git("-C", "third party", "checkout", "HEAD~")
    project.write(".gitattributes", "twice.cu export-ignore")
    old = history.commit("Old")
    project.git("tag", "-a", "v1", "-m", "v1")
    project.git("-C", "third party", "checkout", "main")
    history.commit("New")
    monkeypatch.setenv("GIT_INDEX_FILE", str(project.path / ".git" / "index"))  # as in a hook
    before, tree = history.snapshot(), tmp_path / "tree"

    check_out(Repository(project.path), old, tree)
    assert (tree / "third party" / "header.h").read_text() == "old"
    assert (tree / "twice.cu").exists()
    assert git(tree, "describe", "--dirty") == b"v1\n"
    assert history.snapshot() == before


@pytest.fixture
def shallow(project, history, tmp_path):
    first = history.commit("First")
    project.git("branch", "side")
    history.commit("Second")
    project.git("clone", "--depth=1", "--no-single-branch", project.path.as_uri(), str(tmp_path / "clone"))
    return Repository(tmp_path / "clone"), first


def test_a_shallow_clone_says_how_to_get_what_it_lacks(shallow, tmp_path):
    repository, first = shallow
    with pytest.raises(InputError, match=r"'HEAD~1' is not a commit.*shallow: run git fetch --unshallow"):
        repository.commit("HEAD~1")
    with pytest.raises(InputError, match=r"no commit in common.*shallow"):
        repository.commits_between(first, "HEAD")
    with pytest.raises(InputError, match=r"Did you mean origin/side\?"):
        repository.commit("side")
    check_out(repository, repository.commit("HEAD"), tmp_path / "tree")
    assert git(tmp_path / "tree", "log", "--format=%s") == b"Second\n"


@pytest.mark.parametrize(
    ("good", "bad", "message"),
    [("main", "main", "the same commit"), ("main", "main~", "give the older"), ("side", "main", "They fork at")],
)
def test_a_range_that_cannot_be_searched_is_refused(project, history, good, bad, message):
    history.commit("First")
    project.git("switch", "-c", "side")
    history.commit("Aside")
    project.git("switch", "main")
    history.commit("Second")
    with pytest.raises(InputError, match=message):
        Repository(project.path).commits_between(good, bad)


@pytest.mark.parametrize("stop", [signal.SIGINT, signal.SIGKILL])
def test_nothing_outlives_a_process_that_is_stopped(tmp_path, stop):
    program = """
import os
from pytest_gpuperf.revisions.scratch import scratch_space
with scratch_space() as scratch:
    script = "sleep 60 & echo $! > started.tmp; mv started.tmp started; wait"
    scratch.run(["sh", "-c", script], scratch.folder, os.environ)
"""
    variables = os.environ | {"TMPDIR": str(tmp_path)}
    process = subprocess.Popen([sys.executable, "-c", program], env=variables, start_new_session=True)
    wait_until(lambda: list(tmp_path.glob("*/started")))
    grandchild = Path("/proc", next(tmp_path.glob("*/started")).read_text().strip(), "cmdline")
    os.killpg(process.pid, stop)
    process.wait()
    wait_until(lambda: not list(tmp_path.iterdir()) and not (grandchild.exists() and grandchild.read_bytes()), 5)
