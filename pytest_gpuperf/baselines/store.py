"""The baselines folder: a folder for each hardware, and in it a file for each test, and a folder of recipes."""

import hashlib
import os
import re
import stat
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping
from contextlib import suppress
from enum import Enum, auto
from functools import cached_property
from pathlib import Path

from pytest_gpuperf.baselines import document, recipes
from pytest_gpuperf.baselines.format import Baseline, dumps, loads
from pytest_gpuperf.baselines.recipes import Recipe, Recipes
from pytest_gpuperf.errors import BaselineError
from pytest_gpuperf.files import write_atomically
from pytest_gpuperf.model.hardware import Hardware

_LONGEST_STEM = 100
_RECIPES = "recipes"


def readable_part(test: str) -> str:
    words = re.findall(r"[A-Za-z0-9_]+", test.replace(".py::", "::").rpartition("/")[2])
    return "-".join(words)[:_LONGEST_STEM] or "test"


def file_name(test: str) -> str:
    """Readable and safe anywhere. The hash keeps apart the ids that read alike."""
    digest = hashlib.sha256(test.encode(errors="backslashreplace")).hexdigest()[:10]
    return f"{readable_part(test)}-{digest}.json"


class Owner(Enum):
    THIS_PROJECT = auto()
    ANOTHER = auto()
    UNKNOWN = auto()


class Store:
    def __init__(self, root: Path, project: Path | None = None) -> None:
        """`project` is the root directory of the tests. Several projects may share the folder."""
        self.root, self._project = root, project or root.parent

    @cached_property
    def _project_field(self) -> str | None:
        """What a file says of whose it is. With none, it is that of the project right above the folder."""
        way = os.path.relpath(self._project.resolve(), self.root.resolve())
        return None if way == os.pardir else way

    def _matching(self, pattern: str) -> list[Path]:
        return sorted(self.root.glob(pattern))

    def paths(self) -> list[Path]:
        return self._matching("*/*.json")

    def recipe_paths(self) -> list[Path]:
        return self._matching(f"*/{_RECIPES}/*.json")

    def _kind(self, path: Path) -> document.Kind:
        return document.RECIPES if path.parent.parent.parent == self.root else document.BASELINE

    def has(self, path: Path) -> bool:
        return os.path.lexists(path)  # a link that leads nowhere is no reason to record over it

    def _bytes(self, path: Path) -> bytes:
        kind = self._kind(path)
        try:
            status = path.stat()
            if not stat.S_ISREG(status.st_mode):
                raise document.UnreadableError(f"it is not a plain file. {kind.remedy}")
            if status.st_size > document.LARGEST_FILE_BYTES:
                raise document.too_large(status.st_size, kind)
            return path.read_bytes()
        except OSError as error:
            raise document.UnreadableError(f"{error.strerror}. {kind.remedy}") from None

    def _write(self, path: Path, data: bytes) -> None:
        write_atomically(path, data)

    def path(self, hardware: str, test: str) -> Path:
        return self.root / hardware / file_name(test)

    def read(self, path: Path) -> Baseline:
        try:
            return loads(self._bytes(path))
        except document.UnreadableError as error:
            raise BaselineError(f"cannot read the baseline {path}: {error}") from None

    def load(self, hardware: str, test: str) -> Baseline | None:
        path = self.path(hardware, test)
        return self.read(path) if self.has(path) else None

    def save(self, baseline: Baseline) -> None:
        self._save(self.path(baseline.hardware.name, baseline.test), lambda: dumps(baseline, self._project_field))

    def _save(self, path: Path, data: Callable[[], bytes]) -> None:
        try:
            self._write(path, data())
        except (OSError, ValueError) as error:
            reason = error.strerror if isinstance(error, OSError) else error
            what = self._kind(path).name
            raise BaselineError(f"cannot write the {what} {path}: {reason}. The file is as it was.") from None

    def recipe_path(self, hardware: str, test: str) -> Path:
        return self.root / hardware / _RECIPES / file_name(test)

    def read_recipes(self, path: Path) -> Recipes:
        try:
            return recipes.loads(self._bytes(path))
        except document.UnreadableError as error:
            raise BaselineError(f"cannot read the recipe {path}: {error}") from None

    def load_recipes(self, hardware: str, test: str) -> Recipes | None:
        path = self.recipe_path(hardware, test)
        return self.read_recipes(path) if self.has(path) else None

    def save_recipe(self, hardware: Hardware, test: str, call: str, recipe: Recipe) -> Path:
        """One that is stored already is left alone, so that its figures' noise makes no diff."""
        path, old = self.recipe_path(hardware.name, test), self.load_recipes(hardware.name, test)
        calls = old.calls if old else {}
        if calls.get(call) != recipe:
            self._save_recipes(Recipes(test, hardware, calls | {call: recipe}))
        return path

    def _save_recipes(self, new: Recipes) -> None:
        self._save(self.recipe_path(new.hardware.name, new.test), lambda: recipes.dumps(new, self._project_field))

    def receive(self, data: bytes) -> None:
        """A file of either kind, which a Snapshot was asked to write."""
        if "recipes" in document.parse(data):
            self._save_recipes(recipes.loads(data))
        else:
            self.save(loads(data))

    def readable(self, paths: Iterable[Path]) -> Iterator[tuple[Path, Baseline]]:
        """A damaged file is its own test's failure, not every run's."""
        for path in paths:
            with suppress(BaselineError):
                yield path, self.read(path)

    def _text_field(self, path: Path, key: str) -> str | None:
        """Much quicker than reading it whole."""
        try:
            value = document.parse(self._bytes(path)).get(key)
        except document.UnreadableError:
            return None
        return value if isinstance(value, str) else None

    def test_of(self, path: Path) -> str | None:
        return self._text_field(path, "test")

    def owner_of(self, path: Path, test: str) -> Owner:
        stored_way = self._text_field(path, "project")
        if stored_way == self._project_field:
            return Owner.THIS_PROJECT
        its_project = self.root / (os.pardir if stored_way is None else stored_way)
        if (its_project / test.partition("::")[0]).exists():
            return Owner.ANOTHER
        # A file that names no project may be older than that field.
        if stored_way is None and self.root.is_relative_to(self._project):
            return Owner.THIS_PROJECT
        return Owner.UNKNOWN

    def hardware(self) -> dict[str, Hardware]:
        """What has baselines, by folder."""
        found: dict[str, Hardware] = {}
        for path, baseline in self.readable(path for path in self.paths() if path.parent.name not in found):
            found[path.parent.name] = baseline.hardware
        return found

    def other_than(self, tests: Collection[str]) -> list[Path]:
        """The files of all other tests, on any hardware."""
        names = set(map(file_name, tests))
        return [path for path in self.paths() if path.name not in names]

    def take_written(self) -> list[bytes]:
        """What is yet to reach the real folder."""
        return []

    def files(self) -> dict[str, bytes | str]:
        """What a Snapshot is made of."""
        files: dict[str, bytes | str] = {}
        for path in (*self.paths(), *self.recipe_paths()):
            name = path.relative_to(self.root).as_posix()
            try:
                files[name] = self._bytes(path)
            except document.UnreadableError as error:
                files[name] = str(error)
        return files


class Snapshot(Store):
    """A folder that is elsewhere: on the machine that started the run, or in a git revision."""

    def __init__(self, root: Path, files: Mapping[str, bytes | str], project: Path | None = None) -> None:
        """`files` has each one's bytes, or why they could not be read."""
        super().__init__(root, project)
        self._files = {root / name: content for name, content in files.items()}
        self._written: list[bytes] = []

    def _matching(self, pattern: str) -> list[Path]:
        inside = {path: path.relative_to(self.root) for path in self._files}
        return sorted(
            p for p, name in inside.items() if name.match(pattern) and len(name.parts) == pattern.count("/") + 1
        )

    def has(self, path: Path) -> bool:
        return path in self._files

    def _bytes(self, path: Path) -> bytes:
        content = self._files[path]
        if isinstance(content, str):
            raise document.UnreadableError(content)
        return content

    def _write(self, path: Path, data: bytes) -> None:
        self._files[path] = data
        self._written.append(data)

    def take_written(self) -> list[bytes]:
        written, self._written = self._written, []
        return written
