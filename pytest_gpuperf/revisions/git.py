"""A git repository, which is only ever read."""

import os
import re
import subprocess
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path

from pytest_gpuperf.errors import InputError

# In a hook, git sets these for the folder that the hook starts in.
_OF_A_HOOK = ("GIT_DIR", "GIT_WORK_TREE", "GIT_INDEX_FILE", "GIT_COMMON_DIR", "GIT_OBJECT_DIRECTORY", "GIT_PREFIX")
_DEEPEN = "This clone is shallow: run git fetch --unshallow, or in a workflow, check out with fetch-depth: 0"
SHORT_NAME = 8  # digits of a commit's hash


@dataclass(frozen=True)
class Commit:
    name: str  # its whole hash
    subject: str
    parents: tuple[str, ...]

    def __str__(self) -> str:
        return f"{self.name[:SHORT_NAME]} {self.subject}"


def outside_hooks(environment: Mapping[str, str]) -> dict[str, str]:
    return {name: value for name, value in environment.items() if name not in _OF_A_HOOK}


def git(folder: Path, *arguments: str | Path, given: str = "", variables: Mapping[str, str] | None = None) -> bytes:
    try:
        done = subprocess.run(
            ["git", "--literal-pathspecs", "--no-optional-locks", "-C", folder, *arguments],
            input=given.encode(),
            env={**outside_hooks(os.environ), **(variables or {})},
            capture_output=True,
            check=False,
        )
    except OSError as error:
        raise InputError(f"git is needed, and does not run: {error.strerror}") from None
    if done.returncode:
        raise InputError(f"git in {folder}: {os.fsdecode(done.stderr).strip()}")
    return done.stdout


class Repository:
    def __init__(self, inside: Path) -> None:
        """`inside` need not exist."""
        folder = inside.resolve()
        existing = next(place for place in (folder, *folder.parents) if place.is_dir())
        try:
            top = git(existing, "rev-parse", "--show-toplevel", variables={"LC_ALL": "C"})
        except InputError as error:
            if "not a git repository" in str(error):
                raise InputError(f"{existing} is not a git repository, nor inside one") from None
            raise
        self.top = Path(os.fsdecode(top.rstrip(b"\n")))

    def text(self, *arguments: str | Path) -> str:
        return os.fsdecode(git(self.top, *arguments)).rstrip("\n")

    def has(self, revision: str) -> bool:
        try:
            self.commit(revision)
        except InputError:
            return False
        return True

    def commit(self, revision: str) -> str:
        try:
            return self.text("rev-parse", "--verify", "--end-of-options", f"{revision}^{{commit}}")
        except InputError:
            raise InputError(
                f"{revision!r} is not a commit, branch or tag of {self.top}{self._hint(revision)}"
            ) from None

    def _hint(self, revision: str) -> str:
        on_remotes = self.text("for-each-ref", "--format=%(refname:short)", f"refs/remotes/*/{revision}").split()
        if on_remotes:
            return f". Did you mean {on_remotes[0]}?"
        if self.is_shallow:
            return f". {_DEEPEN}. A clone of one branch also needs git fetch origin BRANCH:BRANCH"
        return ""

    def merge_base(self, first: str, second: str) -> str:
        commits = self.commit(first), self.commit(second)
        try:
            return self.text("merge-base", *commits)
        except InputError:
            hint = f". {_DEEPEN}" if self.is_shallow else ""
            raise InputError(f"{first} and {second} have no commit in common{hint}") from None

    def ends_of(self, revisions: str) -> tuple[str, str] | None:
        """Of `A..B`, or of `A...B`, which starts where the two fork. None if it is a single revision."""
        found = re.fullmatch(r"(.*?)(\.\.\.?)(.*)", revisions)
        if not found:
            return None
        start, dots, end = (part or "HEAD" for part in found.groups())
        if dots == "...":
            start = self.merge_base(start, end)
        return start, end

    @property
    def is_shallow(self) -> bool:
        return self.text("rev-parse", "--is-shallow-repository") == "true"

    @property
    def is_unborn(self) -> bool:
        return not self.text("rev-list", "--max-count=1", "--ignore-missing", "HEAD", "--")

    def tree_of(self, commit: str) -> str:
        return self.text("rev-parse", f"{commit}^{{tree}}")

    def edited_since(self, commit: str) -> list[str]:
        """The tracked files that may differ from that commit's. `git diff` would refresh the index."""
        head = commit if self.is_unborn else "HEAD"
        committed = self.text("diff-tree", "-r", "-z", "--name-only", commit, head, "--").split("\0")
        status = self.text("status", "--porcelain", "-z", "--no-renames", "--untracked-files=no")
        uncommitted = [entry[len("XY ") :] for entry in status.split("\0")]
        return sorted(set(filter(None, [*committed, *uncommitted])))

    def commits_between(self, old: str, new: str) -> list[Commit]:
        """The descendants of `old` that lead to `new`, parents first. `new` is the last."""
        start, end = self.commit(old), self.commit(new)
        if start == end:
            raise InputError(f"{old} and {new} are the same commit")
        if (fork := self.merge_base(old, new)) == end:
            raise InputError(f"{new} comes before {old}: give the older, good revision first")
        if fork != start:
            raise InputError(f"{old} is not an ancestor of {new}. They fork at {fork[:SHORT_NAME]}: start from that")
        order = ["--ancestry-path", "--topo-order", "--reverse"]
        style = ["--no-show-signature", "--encoding=UTF-8", "-z", "--format=%H %P%n%s"]
        commits = []
        for record in filter(None, self.text("log", *order, *style, f"{start}..{end}", "--").split("\0")):
            hashes, _, subject = record.partition("\n")
            name, *parents = hashes.split()
            commits.append(Commit(name, subject, tuple(parents)))
        return commits
