"""The baselines folder as git has it."""

import os
import subprocess
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path

from pytest_gpuperf.baselines import binaries, document
from pytest_gpuperf.errors import InputError


@dataclass(frozen=True)
class Commit:
    name: str
    date: str
    subject: str
    blobs: dict[str, str]  # of the baselines that it added or changed, by their names in the folder


def _git(folder: Path, *arguments: str, given: str = "") -> bytes:
    # In a hook, git sets these for the folder that the hook starts in.
    environment = {name: value for name, value in os.environ.items() if name not in ("GIT_DIR", "GIT_WORK_TREE")}
    try:
        done = subprocess.run(
            ["git", "--literal-pathspecs", "-C", folder, *arguments],
            input=given.encode(),
            env=environment,
            capture_output=True,
            check=False,
        )
    except OSError as error:
        raise InputError(f"git is needed, and does not run: {error.strerror}") from None
    if done.returncode:
        raise InputError(f"git {arguments[0]} in {folder}: {os.fsdecode(done.stderr).strip()}")
    return done.stdout


class Repository:
    def __init__(self, baselines: Path) -> None:
        folder = baselines.resolve()
        existing = next(place for place in (folder, *folder.parents) if place.is_dir())
        self._top = Path(os.fsdecode(_git(existing, "rev-parse", "--show-toplevel").rstrip(b"\n")))
        self._folder = folder.relative_to(self._top)

    def _name(self, path: str) -> str | None:
        """Within the folder, if it is a baseline's."""
        inside = Path(path).relative_to(self._folder)
        return inside.as_posix() if len(inside.parts) == 2 and inside.suffix == ".json" else None

    def _binary_name(self, path: str) -> str | None:
        """Within the folder, if it is a binary's."""
        inside = Path(path).relative_to(self._folder)
        is_binary = inside.parts[1:-1] == (binaries.FOLDER,) and binaries.FILE_NAME.fullmatch(inside.name)
        return inside.as_posix() if is_binary else None

    def commit(self, revision: str) -> str:
        try:
            found = _git(self._top, "rev-parse", "--verify", "--end-of-options", f"{revision}^{{commit}}")
        except InputError:
            raise InputError(f"{revision!r} is not a commit, branch or tag of {self._top}") from None
        return found.decode().strip()

    def merge_base(self, first: str, second: str) -> str:
        return _git(self._top, "merge-base", self.commit(first), self.commit(second)).decode().strip()

    @property
    def is_shallow(self) -> bool:
        return _git(self._top, "rev-parse", "--is-shallow-repository").strip() == b"true"

    @property
    def _is_unborn(self) -> bool:
        return not _git(self._top, "rev-list", "--max-count=1", "--ignore-missing", "HEAD", "--")

    def files(self, revision: str) -> dict[str, bytes | str]:
        if revision == "HEAD" and self._is_unborn:
            return {}
        listing = os.fsdecode(_git(self._top, "ls-tree", "-rz", self.commit(revision), "--", str(self._folder)))
        entries = (entry.split("\t", 1) for entry in listing.split("\0") if entry)
        blobs = {}
        for about, path in entries:
            if name := self._name(path) or self._binary_name(path):
                blobs[name] = about.split()[2]
        return self.contents(blobs)

    def contents(self, blobs: Mapping[str, str]) -> dict[str, bytes | str]:
        """From files' names and blobs, each file's bytes, or why it was not read."""
        sizes, found = {}, dict[str, bytes | str]()
        asked = "".join(f"{blob}\n" for blob in set(blobs.values()))
        for blob, *about in map(
            str.split, _git(self._top, "cat-file", "--batch-check", given=asked).decode().splitlines()
        ):
            if about[0] != "blob":
                found[blob] = "git does not have it"
            elif int(about[1]) > document.LARGEST_FILE_BYTES:
                found[blob] = str(document.too_large(int(about[1])))
            else:
                sizes[blob] = int(about[1])
        data, position = _git(self._top, "cat-file", "--batch", given="".join(f"{blob}\n" for blob in sizes)), 0
        for blob, size in sizes.items():
            start = data.index(b"\n", position) + 1
            found[blob], position = data[start : start + size], start + size + 1
        return {name: found[blob] for name, blob in blobs.items()}

    def commits(self) -> list[Commit]:
        """Those that changed a baseline on the current branch, oldest first. A merge stands for what it brought."""
        if self._is_unborn:
            return []
        options = ["--first-parent", "--diff-merges=first-parent", "--root", "--reverse", "--no-renames", "--no-abbrev"]
        options += ["--no-show-signature", "--raw", "-z", "--diff-filter=AMT", "--encoding=UTF-8", "--format=%H %cs %s"]
        log = os.fsdecode(_git(self._top, "log", *options, self.commit("HEAD"), "--", str(self._folder)))
        commits: list[Commit] = []
        fields = (field.lstrip("\n") for field in log.split("\0"))
        for field in filter(None, fields):
            if not field.startswith(":"):
                name, date, subject = f"{field} ".split(" ", 2)
                commits.append(Commit(name[:8], date, subject.strip(), {}))
            elif file := self._name(next(fields)):
                commits[-1].blobs[file] = field.split()[3]
        return commits
