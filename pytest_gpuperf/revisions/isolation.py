"""Inside the pytest run of an old revision: keeps today's code out of it, and notices what gets in all the same.

An editable install, PYTHONPATH or an absolute path leads to the user's checkout. The old tests would then run
today's kernels, and the gate would compare those with themselves.
"""

import filecmp
import json
import os
import sys
from collections.abc import Iterator, Sequence
from functools import cached_property
from importlib import metadata, util
from importlib.machinery import ModuleSpec
from pathlib import Path
from types import ModuleType
from urllib.parse import urlparse
from urllib.request import url2pathname

_PLUGIN = __name__.partition(".")[0]  # which is always today's
_CODE_SUFFIXES = (".py", ".so", ".cu", ".cuh", ".h", ".hpp", ".cpp", ".cc", ".inl", ".ptx", ".cubin", ".fatbin")
# Audit events whose first argument is a path. nvcc reads its folders through links that the plugin makes.
_FILE_EVENTS, _FOLDER_EVENT = ("open", "ctypes.dlopen"), "os.symlink"


def was_built_from(distribution: metadata.Distribution, checkout: Path) -> bool:
    """Installers note where a package came from, unless that was an index."""
    url = urlparse(json.loads(distribution.read_text("direct_url.json") or "{}").get("url", ""))
    return url.scheme == "file" and Path(url2pathname(url.path)).resolve().is_relative_to(checkout)


class Isolation:
    def __init__(self, checkout: Path, tree: Path, packages: Sequence[str], cache_dir: Path) -> None:
        """`tree` holds the old revision. `packages` are the folders of the checkout's own Python packages."""
        self._checkout, self._tree, self._packages = checkout, tree, packages
        beside_the_code = (Path(sys.prefix), Path(sys.base_prefix), cache_dir, Path(__file__).parents[1])
        self._exempt = [folder.resolve() for folder in beside_the_code if not checkout.is_relative_to(folder.resolve())]
        self._opened: set[str] = set()
        self._linked: set[str] = set()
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
        return str(twin) if twin and twin.exists() else path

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
        if event in _FILE_EVENTS and isinstance(arguments[0], str | os.PathLike):
            path = str(arguments[0])
            if path.endswith(_CODE_SUFFIXES):
                self._opened.add(path)
        elif event == _FOLDER_EVENT:
            self._linked.add(str(arguments[0]))

    def take_leak(self) -> str | None:
        """Something of today's that has been used since the last call."""
        names = sys.modules.keys() - self._modules_seen
        self._modules_seen |= names
        files = _files_of(names)
        opened, linked, self._opened, self._linked = self._opened, self._linked, set(), set()
        return next(self._leaks(files, opened, linked), None)

    def _leaks(self, module_files: dict[str, str], opened: set[str], linked: set[str]) -> Iterator[str]:
        for name, file in module_files.items():
            if self._is_installed_from_today(name, Path(file)):
                yield f"it imports {name} from {file}, which was installed from today's checkout"
        for file in sorted({*module_files.values(), *opened}):
            twin = self._twin(file)
            if twin and Path(file).is_file() and not (twin.is_file() and filecmp.cmp(file, twin, shallow=False)):
                yield f"it reads today's {file}"
        for folder in sorted(linked):
            twin = self._twin(folder)
            if twin and Path(folder).is_dir() and twin.resolve() != Path(folder).resolve():
                yield f"it compiles with today's folder {folder}"

    def _is_installed_from_today(self, name: str, file: Path) -> bool:
        if file.resolve().is_relative_to(self._tree.parent) or self._twin(file) or name.startswith(_PLUGIN):
            return False
        if file in self._installed_from_checkout:
            return True
        # A wheel that was built elsewhere tells nothing of its source, but holds the same files.
        originals = [self._checkout / folder / "__init__.py" for folder in self._packages if Path(folder).name == name]
        return any(original.is_file() and filecmp.cmp(original, file, shallow=False) for original in originals)

    @cached_property
    def _installed_from_checkout(self) -> set[Path]:
        """Without the modules that only lead an editable install to its source."""
        files: set[Path] = set()
        for distribution in metadata.distributions():
            if was_built_from(distribution, self._checkout):
                files |= {Path(file.locate()) for file in distribution.files or () if "editable" not in file.name}
        return files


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
