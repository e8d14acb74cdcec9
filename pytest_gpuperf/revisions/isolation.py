"""Inside the pytest run of an old revision: keeps today's code out of it, and notices what gets in all the same.

An editable install, PYTHONPATH or an absolute path leads to the user's checkout. The old tests would then run
today's kernels, and the gate would compare those with themselves.
"""

import atexit
import filecmp
import json
import os
import re
import sys
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from importlib import metadata, util
from importlib.machinery import ModuleSpec
from pathlib import Path
from types import ModuleType
from urllib.parse import urlparse
from urllib.request import url2pathname

from pytest_gpuperf.children import INCLUDE_EVENT

_PLUGIN = __name__.partition(".")[0]  # which is always today's
_CODE_SUFFIXES = (".py", ".so", ".cu", ".cuh", ".h", ".hpp", ".cpp", ".cc", ".inl", ".ptx", ".cubin", ".fatbin")
# Audit events whose first argument is a path.
_OPENING_EVENTS = ("open", "ctypes.dlopen")


def was_built_from(distribution: metadata.Distribution, checkout: Path) -> bool:
    """Installers note where a package came from, unless that was an index."""
    url = urlparse(json.loads(distribution.read_text("direct_url.json") or "{}").get("url", ""))
    return url.scheme == "file" and Path(url2pathname(url.path)).resolve().is_relative_to(checkout)


@dataclass(frozen=True)
class Places:
    checkout: str
    tree: str  # that holds the old revision
    root: str  # pytest's root directory in the checkout
    cache_dir: str
    packages: list[str]  # the folders of the checkout's own Python packages
    environment: str  # the user's, which may lie in the checkout
    edited: list[str]  # its Python files that differ from the revision's
    installed: str | None = None  # the folder of the packages that the revision's set-up installed


def guard_a_set_up(places_json: str, leak_file: str) -> None:
    """In each Python that a set-up command starts, as a code generator may import the project."""
    isolation = Isolation(Places(**json.loads(places_json)))
    isolation.install()
    sys.path[:] = map(isolation.redirected, sys.path)

    def report() -> None:
        if leak := isolation.take_leak():
            Path(leak_file).write_bytes(os.fsencode(leak))

    atexit.register(report)


class Isolation:
    def __init__(self, places: Places) -> None:
        checkout = Path(places.checkout)
        self._checkout, self._tree, self._packages = checkout, Path(places.tree), places.packages
        self._edited = [checkout / name for name in places.edited]
        tools = (places.environment, sys.base_prefix, places.cache_dir, str(Path(__file__).parents[1]))
        folders = [Path(folder).resolve() for folder in tools]
        self._exempt = [folder for folder in folders if not checkout.is_relative_to(folder)]
        self._opened: set[str] = set()
        self._files_seen: set[str] = set()
        self._modules_seen = {_PLUGIN}

    def install(self) -> None:
        sys.meta_path.insert(0, self)
        sys.addaudithook(self._note)

    def _twin(self, path: str | Path) -> Path | None:
        """Where the old revision would have a file of the checkout. None for any other file."""
        real = Path(os.path.realpath(path))
        if not real.is_relative_to(self._checkout) or any(map(real.is_relative_to, (self._tree, *self._exempt))):
            return None
        return self._tree / real.relative_to(self._checkout)

    def redirected(self, path: str) -> str:
        twin = self._twin(path)
        return str(twin) if twin and twin.exists() and not self._twin(twin) else path

    def find_spec(self, name: str, path: Sequence[str] | None, target: ModuleType | None = None) -> ModuleSpec | None:
        """As the import system asks. An editable install may have a finder of its own, which ignores sys.path."""
        for finder in sys.meta_path[sys.meta_path.index(self) + 1 :]:
            spec = finder.find_spec(name, path, target) if hasattr(finder, "find_spec") else None
            if spec is None:
                continue
            if spec.has_location and spec.origin and (old := self.redirected(spec.origin)) != spec.origin:
                return util.spec_from_file_location(name, old)
            return spec
        return None

    def _note(self, event: str, arguments: tuple[object, ...]) -> None:
        if event == INCLUDE_EVENT or (event in _OPENING_EVENTS and str(arguments[0]).endswith(_CODE_SUFFIXES)):
            self._opened.add(str(arguments[0]))

    def take_leak(self) -> str | None:
        """Something of today's that has been used since the last call."""
        names = sys.modules.keys() - self._modules_seen
        self._modules_seen |= names
        modules = _files_of(names)
        files = {*modules.values(), *self._opened, *_loaded_libraries()} - self._files_seen
        self._files_seen |= files
        leak = next(self._leaks(modules, sorted(files)), None)
        self._opened.clear()  # also of today's files, which that search has opened to compare them
        return leak

    def _leaks(self, modules: dict[str, str], files: Sequence[str]) -> Iterator[str]:
        for name, file in modules.items():
            if self._is_installed_from_today(name, Path(file)):
                yield f"it imports {name} from {file}, which was installed from today's checkout"
        for file in files:
            twin = self._twin(file)
            is_linked = twin and self._twin(twin)  # to the checkout, so of course the two are the same
            if twin and Path(file).is_file() and (is_linked or not are_same(Path(file), twin)):
                yield f"it reads today's {os.path.realpath(file)}"

    def _is_installed_from_today(self, name: str, file: Path) -> bool:
        if file.resolve().is_relative_to(self._tree.parent) or self._twin(file) or name.startswith(_PLUGIN):
            return False
        if any(edited.name == file.name and are_same(file, edited) and file.stat().st_size for edited in self._edited):
            return True
        return file in self._installed_from_checkout or self._is_copy_of_a_package(file.parent, name)

    def _is_copy_of_a_package(self, folder: Path, name: str) -> bool:
        """A wheel that was built elsewhere tells nothing of its source, but holds the same files."""
        for package in self._packages:
            if Path(package).name == name:
                sources = [file for file in (self._checkout / package).rglob("*.py") if file.stat().st_size]
                if any(are_same(file, folder / file.relative_to(self._checkout / package)) for file in sources):
                    return True
        return False

    def _is_own(self, distribution: metadata.Distribution) -> bool:
        record = f"\n{distribution.read_text('RECORD')}"
        names = [name for package in self._packages if f"\n{(name := Path(package).name)}/" in record]
        is_copy = any(self._is_copy_of_a_package(Path(str(distribution.locate_file(name))), name) for name in names)
        return is_copy or was_built_from(distribution, self._checkout)

    @cached_property
    def _installed_from_checkout(self) -> set[Path]:
        """Without the modules that only lead an editable install to its source."""
        files: set[Path] = set()
        for distribution in filter(self._is_own, metadata.distributions()):
            files |= {Path(file.locate()) for file in distribution.files or () if "editable" not in file.name}
        return files


def are_same(file: Path, other: Path) -> bool:
    return other.is_file() and filecmp.cmp(file, other, shallow=False)


def _loaded_libraries() -> set[str]:
    """The dynamic loader raises no audit event."""
    return set(re.findall(r" (/.*\.so[.\d]*)$", os.fsdecode(Path("/proc/self/maps").read_bytes()), re.MULTILINE))


def _files_of(modules: set[str]) -> dict[str, str]:
    """Read so that no lazy module wakes up."""
    files = {}
    for name in sorted(modules):
        module = sys.modules.get(name)
        if issubclass(type(module), ModuleType):
            file = object.__getattribute__(module, "__dict__").get("__file__")
            if isinstance(file, str):
                files[name] = file
    return files
