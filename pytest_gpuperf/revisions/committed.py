"""The baselines folder as git has it."""

import os
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path

from pytest_gpuperf.baselines import binaries, document
from pytest_gpuperf.revisions.git import SHORT_NAME, Repository, git


@dataclass(frozen=True)
class Update:
    """A commit that changed baselines."""

    name: str
    date: str
    subject: str
    blobs: dict[str, str]  # of the baselines that it added or changed, by their names in the folder


class CommittedBaselines:
    def __init__(self, repository: Repository, baselines: Path) -> None:
        self._repository, self._top = repository, repository.top
        self._folder = baselines.resolve().relative_to(self._top)

    def _name(self, path: str) -> str | None:
        """Within the folder, if it is a baseline's."""
        inside = Path(path).relative_to(self._folder)
        return inside.as_posix() if len(inside.parts) == 2 and inside.suffix == ".json" else None

    def _binary_name(self, path: str) -> str | None:
        """Within the folder, if it is a binary's."""
        inside = Path(path).relative_to(self._folder)
        is_binary = inside.parts[1:-1] == (binaries.FOLDER,) and binaries.FILE_NAME.fullmatch(inside.name)
        return inside.as_posix() if is_binary else None

    def files(self, revision: str) -> dict[str, bytes | str]:
        if revision == "HEAD" and self._repository.is_unborn:
            return {}
        listing = os.fsdecode(
            git(self._top, "ls-tree", "-rz", self._repository.commit(revision), "--", str(self._folder))
        )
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
            str.split, git(self._top, "cat-file", "--batch-check", given=asked).decode().splitlines()
        ):
            if about[0] != "blob":
                found[blob] = "git does not have it"
            elif int(about[1]) > document.LARGEST_FILE_BYTES:
                found[blob] = str(document.too_large(int(about[1])))
            else:
                sizes[blob] = int(about[1])
        data, position = git(self._top, "cat-file", "--batch", given="".join(f"{blob}\n" for blob in sizes)), 0
        for blob, size in sizes.items():
            start = data.index(b"\n", position) + 1
            found[blob], position = data[start : start + size], start + size + 1
        return {name: found[blob] for name, blob in blobs.items()}

    def updates(self) -> list[Update]:
        """Those of the current branch, oldest first. A merge stands for what it brought."""
        if self._repository.is_unborn:
            return []
        options = ["--first-parent", "--diff-merges=first-parent", "--root", "--reverse", "--no-renames", "--no-abbrev"]
        options += ["--no-show-signature", "--raw", "-z", "--diff-filter=AMT", "--encoding=UTF-8", "--format=%H %cs %s"]
        log = os.fsdecode(git(self._top, "log", *options, self._repository.commit("HEAD"), "--", str(self._folder)))
        updates: list[Update] = []
        fields = (field.lstrip("\n") for field in log.split("\0"))
        for field in filter(None, fields):
            if not field.startswith(":"):
                name, date, subject = f"{field} ".split(" ", 2)
                updates.append(Update(name[:SHORT_NAME], date, subject.strip(), {}))
            elif file := self._name(next(fields)):
                updates[-1].blobs[file] = field.split()[3]
        return updates
