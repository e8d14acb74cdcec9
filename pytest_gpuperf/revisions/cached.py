"""The revisions that were built aside, as the cache keeps them: a folder of baselines each."""

import fcntl
import re
import shutil
import sys
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from importlib import metadata
from pathlib import Path

import msgspec

from pytest_gpuperf.baselines.base import MissingBaseline
from pytest_gpuperf.baselines.store import Store
from pytest_gpuperf.files import write_atomically
from pytest_gpuperf.model.hardware import Hardware
from pytest_gpuperf.model.hashing import short_hash
from pytest_gpuperf.revisions.git import Repository
from pytest_gpuperf.revisions.isolation import was_built_from
from pytest_gpuperf.revisions.recording import copy_files
from pytest_gpuperf.settings import Settings
from pytest_gpuperf.toolchain.cache import note_use
from pytest_gpuperf.toolchain.nvcc import NVCC_VARIABLES
from pytest_gpuperf.toolchain.toolkits import installed_toolkits

_FOLDER = "bases"  # in the cache
# A pull request's base moves with each merge, so few are ever used again.
_MOST_KEPT = 20
# The settings of kernel compilers and of build tools. Not their folders, which a job may make anew each time.
_BUILD_VARIABLE = re.compile(
    r"(TRITON|TORCH|PYTORCH|CUPY|NUMBA|JAX|XLA|CUBLAS|CUDNN|CMAKE)(?!\w*_DIR$)\w*|\w*FLAGS|\w*DEBUG|CUDAARCHS|CC|CXX"
)


@dataclass(frozen=True)
class Tries:
    tests: dict[str, MissingBaseline | None] = field(default_factory=dict)  # None for those that were recorded
    error: str | None = None  # that kept any from running
    run_id: str | None = None


@dataclass(frozen=True)
class CachedBuild:
    folder: Path

    @classmethod
    def of(
        cls,
        repository: Repository,
        commit: str,
        hardware: Sequence[Hardware],
        settings: Settings,
        arguments: Sequence[str],
        environment: Mapping[str, str],
    ) -> "CachedBuild":
        """Found by all that is known to go into a build. With an older Triton's, today's would get the blame."""
        code = repository.tree_of(commit), settings.root.resolve().relative_to(repository.top), settings.base_setup
        builds = settings.pipelines, settings.capture, settings.capture_callables, settings.defines, settings.options
        tools = sys.version, _installed_packages(repository.top), installed_toolkits(settings.nvcc), _plugins_own_code()
        asked = arguments, _build_variables(environment)
        return cls(settings.cache_dir / _FOLDER / short_hash((code, builds, tools, list(hardware), asked)))

    @contextmanager
    def locked(self) -> Iterator[None]:
        """Of pytest-xdist's workers, the first builds it and the others wait."""
        self.folder.mkdir(parents=True, exist_ok=True)
        note_use(self.folder)
        with (self.folder / "lock").open("w") as file:
            fcntl.flock(file, fcntl.LOCK_EX)
            yield

    @property
    def _tried_path(self) -> Path:
        return self.folder / "tried.json"

    def tries(self, run_id: str | None) -> Tries:
        """What may go better next time holds only for the workers of the run that tried it."""
        stored = Tries()
        with suppress(FileNotFoundError, msgspec.DecodeError):
            stored = msgspec.json.decode(self._tried_path.read_bytes(), type=Tries)
        if run_id and run_id == stored.run_id:
            return stored
        settled = {test: why for test, why in stored.tests.items() if why is None or why.is_lasting}
        return Tries(settled, run_id=run_id)

    def add(self, recorded: Path) -> None:
        store = Store(recorded)
        copy_files([*store.binary_paths(), *store.paths()], recorded, self.folder)

    def save(self, tries: Tries) -> None:
        write_atomically(self._tried_path, msgspec.json.encode(tries))
        self._remove_least_used()

    def _remove_least_used(self) -> None:
        with suppress(FileNotFoundError):  # another run is doing the same
            newest_first = sorted(self.folder.parent.iterdir(), key=lambda folder: -folder.stat().st_mtime)
            for folder in newest_first[_MOST_KEPT:]:
                shutil.rmtree(folder, ignore_errors=True)


def _build_variables(environment: Mapping[str, str]) -> list[tuple[str, str]]:
    """A base that was once built for debugging would otherwise let every slowdown through."""
    names = [name for name in environment if name in NVCC_VARIABLES or _BUILD_VARIABLE.fullmatch(name)]
    return [(name, environment[name]) for name in sorted(names)]


def _installed_packages(checkout: Path) -> list[str]:
    """Without the project's own, whose version may change with each commit."""
    names = set()
    for distribution in metadata.distributions():
        if distribution.read_text("INSTALLER") and not was_built_from(distribution, checkout):
            names.add(f"{distribution.name} {distribution.version}")
    return sorted(names)


def _plugins_own_code() -> str:
    """An install from git changes it under one version number."""
    sources = sorted(Path(__file__).parents[1].rglob("*.py"))
    return short_hash([path.read_bytes() for path in sources])
