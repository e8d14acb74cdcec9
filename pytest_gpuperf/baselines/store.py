"""The baselines folder: a folder for each hardware, with a file for each test, and folders of recipes and binaries."""

import hashlib
import os
import re
import stat
from collections.abc import Callable, Collection, Iterable, Iterator
from contextlib import AbstractContextManager, contextmanager, suppress
from enum import Enum, auto
from functools import cached_property, partial
from pathlib import Path
from typing import TypeVar

import msgspec

from pytest_gpuperf.baselines import binaries, closed, document, locking, recipes, schema
from pytest_gpuperf.baselines.format import Baseline, dumps, loads
from pytest_gpuperf.baselines.programs import distinct_codes
from pytest_gpuperf.baselines.recipes import Recipe, Recipes
from pytest_gpuperf.errors import BaselineError
from pytest_gpuperf.files import write_atomically
from pytest_gpuperf.model.hardware import Hardware
from pytest_gpuperf.model.program import Program
from pytest_gpuperf.model.steps import Code
from pytest_gpuperf.toolchain.tools import in_parallel

_LONGEST_STEM = 100
_RECIPES = "recipes"
T = TypeVar("T")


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
    def __init__(self, root: Path, project: Path | None = None, cache_dir: Path | None = None) -> None:
        """`project` is the root directory of the tests. Several projects may share the folder.

        With no `cache_dir`, closed binaries are neither kept nor found.
        """
        self.root, self._project, self._cache_dir = root, project or root.parent, cache_dir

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

    def binary_paths(self) -> list[Path]:
        return self._matching(f"*/{binaries.FOLDER}/*.xz")

    def _kind(self, path: Path) -> document.Kind:
        if binaries.FILE_NAME.fullmatch(path.name):
            return document.BINARY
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
        baseline = self.read_alone(path)
        self.check_binaries(path, baseline)
        return baseline

    def read_alone(self, path: Path) -> Baseline:
        """Whatever the state of the binaries that it names."""
        try:
            return loads(self._bytes(path), partial(self._find_cubin, path))
        except document.UnreadableError as error:
            raise BaselineError(f"cannot read the baseline {path}: {error}") from None

    def check_binaries(self, path: Path, baseline: Baseline) -> None:
        """One that was never committed must show at once, and not only when the code next changes."""
        for code in baseline.open_codes:
            self._read_binary(path, code, binaries.check_ends)

    def _read_binary(self, baseline_path: Path, code: Code, read: Callable[[bytes], T]) -> T:
        path = binaries.path_in(baseline_path.parent, code.binary.id)
        try:
            if not self.has(path):
                raise document.UnreadableError(f"it is missing. Was it committed? {document.BINARY.remedy}")
            return read(self._bytes(path))
        except document.UnreadableError as error:
            raise BaselineError(f"cannot read the binary {path} of the baseline {baseline_path}: {error}") from None

    def _find_cubin(self, baseline_path: Path, code: Code) -> bytes | None:
        if not code.is_closed:
            return self._read_binary(baseline_path, code, partial(binaries.decompress, binary=code.binary))
        return closed.find(self._cache_dir, code.binary) if self._cache_dir else None

    def keep_closed(self, program: Program) -> None:
        """Puts its closed binaries in the cache, where a baseline that names them finds them."""
        for code in distinct_codes(program):
            if code.is_closed and self._cache_dir:
                closed.keep(self._cache_dir, code)

    def load(self, hardware: str, test: str) -> Baseline | None:
        path = self.path(hardware, test)
        return self.read(path) if self.has(path) else None

    def save(self, baseline: Baseline) -> None:
        """Its binaries come first, so that no reader finds it without them."""
        path = self.path(baseline.hardware.name, baseline.test)
        with self._explaining_failure(path):
            data = dumps(baseline, self._project_field)
            with self._writing_to(path.parent):
                in_parallel(partial(self._save_binary, baseline.hardware, path), baseline.open_codes)
                self._write(path, data)
        for entry in baseline.entries:
            self.keep_closed(entry.program)

    def _writing_to(self, folder: Path) -> AbstractContextManager[None]:
        return locking.writing_to(folder)

    def _save_binary(self, hardware: Hardware, baseline_path: Path, code: Code) -> None:
        if not code.is_at_hand:
            self._read_binary(baseline_path, code, binaries.check_ends)
            return
        try:
            self._find_cubin(baseline_path, code)  # six times as fast as compressing, and a damaged file is replaced
        except BaselineError:
            self._write_binary(hardware, code.binary.id, binaries.compress(code.cubin))

    def _write_binary(self, hardware: Hardware, binary_id: str, data: bytes) -> None:
        self._write(binaries.path_in(self.root / hardware.name, binary_id), data)

    @contextmanager
    def _explaining_failure(self, path: Path) -> Iterator[None]:
        try:
            yield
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
        path = self.recipe_path(new.hardware.name, new.test)
        with self._explaining_failure(path):
            self._write(path, recipes.dumps(new, self._project_field))

    def receive(self, data: bytes) -> None:
        """A file of any kind, which a Snapshot was asked to write."""
        parsed = document.parse(data)
        if "recipes" in parsed:
            self._save_recipes(recipes.loads(data))
        elif "xz" in parsed:
            self._receive_binary(msgspec.convert(parsed, schema.SentBinary))
        else:
            self.save(loads(data))

    def _receive_binary(self, sent: schema.SentBinary) -> None:
        hardware = sent.hardware.read()
        with self._explaining_failure(binaries.path_in(self.root / hardware.name, sent.binary)):
            self._write_binary(hardware, sent.binary, sent.xz)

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
        """What is yet to reach the real folder: in order, and each as ASCII for `receive`."""
        return []

    def files(self) -> dict[str, bytes | str]:
        """What a Snapshot is made of."""
        files: dict[str, bytes | str] = {}
        for path in (*self.paths(), *self.recipe_paths(), *self.binary_paths()):
            name = path.relative_to(self.root).as_posix()
            try:
                files[name] = self._bytes(path)
            except document.UnreadableError as error:
                files[name] = str(error)
        return files
