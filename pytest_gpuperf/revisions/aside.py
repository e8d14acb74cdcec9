"""A revision of the user's project, checked out and set up in a temporary folder."""

import os
import re
import sys
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from pathlib import Path

from pytest_gpuperf.errors import InputError, LeakError
from pytest_gpuperf.revisions.checkout import check_out
from pytest_gpuperf.revisions.child import Child, ChildResult, JudgeTask, RecordTask, environment_of_a_child
from pytest_gpuperf.revisions.git import Repository
from pytest_gpuperf.revisions.isolation import Places, are_same
from pytest_gpuperf.revisions.scratch import scratch_space
from pytest_gpuperf.revisions.set_up import set_up
from pytest_gpuperf.settings import Settings

_PATH_CHARACTER = r"[^\s:;,\"']"  # within a list of paths or options


@dataclass(frozen=True)
class Invocation:
    """How the user started this run."""

    start: Path  # the folder that their arguments count from
    environment: Mapping[str, str]  # before today's code could set anything


def set_up_advice(settings: Settings) -> str:
    if settings.base_setup:
        return "See that the set-up command builds and installs all that its tests use."
    example = "--gpuperf-base-setup='pip install --no-deps .'"
    return f"If it needs a build step or an installed package of its own, give the command, such as {example}"


@dataclass(frozen=True)
class RevisionTree:
    child: Child
    checkout: Path
    tree: Path
    settings: Settings

    def twin(self, path: Path) -> Path:
        """Its own version of a path of the checkout. Any other path is shared."""
        real = path.resolve()
        return self.tree / real.relative_to(self.checkout) if real.is_relative_to(self.checkout) else path

    def has_unedited(self, file: Path) -> bool:
        return file.is_file() and are_same(file, self.twin(file))

    def run(self, work: RecordTask | JudgeTask, arguments: Sequence[str]) -> ChildResult:
        """Raises InputError if its tests cannot start, and LeakError if they used today's code."""
        own = [f"--rootdir={self.twin(self.settings.root)}"]
        nvcc = self.settings.nvcc
        if nvcc and not self.twin(Path(nvcc)).exists():  # a toolkit in a folder that git ignores
            own += ["-o", f"gpuperf_nvcc={nvcc}"]
        result = self.child.run(work, [*map(self._redirected, arguments), *own], self.settings)
        if result.leak:
            raise LeakError(result.leak)
        return result

    def _redirected(self, argument: str) -> str:
        """One that holds an absolute path, alone or after `=`."""
        head, slash, rest = argument.partition("/")
        if not slash or (head and not head.endswith("=")):
            return argument
        path, colons, test = f"/{rest}".partition("::")
        return f"{head}{self.twin(Path(path))}{colons}{test}"


@contextmanager
def checked_out(
    repository: Repository, commit: str, invocation: Invocation, settings: Settings
) -> Iterator[RevisionTree]:
    """Raises InputError if the set-up fails."""
    checkout = repository.top
    with scratch_space() as scratch:
        tree = scratch.folder / "tree"
        check_out(repository, commit, tree)
        root = tree / settings.root.resolve().relative_to(checkout)
        start = _start_in(tree, invocation.start.resolve(), checkout)
        for folder in (root, start):
            folder.mkdir(parents=True, exist_ok=True)

        places = _places(repository, commit, tree, settings)
        if settings.base_setup:
            for_set_up = _environment(invocation, places, must_exist=False)  # it must write nothing into the checkout
            places = replace(places, installed=str(set_up(settings.base_setup, scratch, root, for_set_up, places)))
        environment = _environment(invocation, places, must_exist=True)
        yield RevisionTree(Child(sys.executable, start, environment, scratch, places), checkout, tree, settings)


def _places(repository: Repository, commit: str, tree: Path, settings: Settings) -> Places:
    return Places(
        checkout=str(repository.top),
        tree=str(tree),
        root=str(settings.root),
        cache_dir=str(settings.cache_dir),
        packages=_packages(repository),
        environment=sys.prefix,
        edited=[name for name in repository.edited_since(commit) if name.endswith(".py")],
    )


def _environment(invocation: Invocation, places: Places, *, must_exist: bool) -> dict[str, str]:
    """A path into the checkout, as in CPATH, leads into the copy."""

    def redirected(path: re.Match[str]) -> str:
        twin = f"{places.tree}{path['inside'] or ''}"
        is_kept = not Path(twin).exists() and (must_exist or Path(path[0]).is_relative_to(sys.prefix))
        return path[0] if is_kept else twin

    path_inside = re.compile(rf"{re.escape(places.checkout)}(?P<inside>/{_PATH_CHARACTER}*)?(?!{_PATH_CHARACTER})")
    given = environment_of_a_child(invocation.environment)
    environment = {name: path_inside.sub(redirected, value) for name, value in given.items()}
    if places.installed:
        environment["PYTHONPATH"] = os.pathsep.join(filter(None, [places.installed, environment.get("PYTHONPATH")]))
    # PyTorch keeps extensions by their names, so the two revisions' would replace each other.
    environment["TORCH_EXTENSIONS_DIR"] = str(Path(places.tree).with_name("torch-extensions"))
    return environment | {"GPUPERF_CHECKOUT": places.checkout}


def _start_in(tree: Path, start: Path, checkout: Path) -> Path:
    if not start.is_relative_to(checkout):
        raise InputError(f"pytest was started in {start}, outside the repository: start it in {checkout}")
    return tree / start.relative_to(checkout)


def _packages(repository: Repository) -> list[str]:
    """The folders of its top-level Python packages."""
    files = map(Path, repository.text("ls-files", "-z").split("\0"))
    folders = {file.parent for file in files if file.name == "__init__.py"}
    return sorted(str(folder) for folder in folders if folder.parent not in folders)
