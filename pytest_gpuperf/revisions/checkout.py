"""Copies a commit's files out of a repository. `git worktree` would leave an entry in it, and no submodules."""

import shutil
from collections.abc import Iterator
from pathlib import Path

from pytest_gpuperf.errors import InputError
from pytest_gpuperf.revisions.git import SHORT_NAME, Repository, git

_SUBMODULE_MODE = "160000"
# These would write beside the user's own index, or leave files out.
_PLAIN_INDEX = ("-c", "core.splitIndex=false", "-c", "core.fsmonitor=false", "-c", "core.sparseCheckout=false")


def check_out(repository: Repository, commit: str, target: Path) -> None:
    """The user's repository writes the files, so that its filters apply, such as that of Git LFS."""
    _lend_history(repository, commit, target)
    elsewhere = {"GIT_INDEX_FILE": str(target / ".git" / "index")}
    git(repository.top, *_PLAIN_INDEX, "read-tree", commit, variables=elsewhere)
    git(repository.top, *_PLAIN_INDEX, "--work-tree", target, "checkout-index", "--all", variables=elsewhere)
    for submodule, pinned in submodules_of(repository, commit):
        _check_out_submodule(submodule, pinned, target / submodule.top.relative_to(repository.top))


def _lend_history(repository: Repository, commit: str, target: Path) -> None:
    """Builds often ask git for their version."""
    object_format = repository.text("rev-parse", "--show-object-format")
    git(target.parent, "init", "--quiet", "--template=", f"--object-format={object_format}", target)
    theirs, ours = repository.top / repository.text("rev-parse", "--git-common-dir"), target / ".git"
    (ours / "objects" / "info" / "alternates").write_bytes(bytes(theirs / "objects"))
    if repository.is_shallow:
        shutil.copy(theirs / "shallow", ours)
    tags = git(repository.top, "for-each-ref", "--format=%(objectname) %(refname)", "refs/tags")
    (ours / "packed-refs").write_bytes(tags)
    (ours / "HEAD").write_text(f"{commit}\n")


def submodules_of(repository: Repository, commit: str) -> Iterator[tuple[Repository, str]]:
    """Each with its commit. Only those that the checkout has, as today's tests do without the others."""
    for entry in repository.text("ls-tree", "-rz", commit).split("\0"):
        if entry.startswith(_SUBMODULE_MODE):
            about, path = entry.split("\t", 1)
            if (repository.top / path / ".git").exists():
                yield Repository(repository.top / path), about.split()[2]


def _check_out_submodule(submodule: Repository, commit: str, target: Path) -> None:
    if not submodule.has(commit):
        raise InputError(
            f"it needs commit {commit[:SHORT_NAME]} of the submodule {submodule.top}. "
            f"In that folder, run git fetch origin {commit}"
        )
    check_out(submodule, commit, target)
