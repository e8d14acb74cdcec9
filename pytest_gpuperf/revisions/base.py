"""Opens the base of --gpuperf-base: by its committed baselines, or else by building it aside."""

from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

from pytest_gpuperf.baselines.base import Base, Gap
from pytest_gpuperf.baselines.document import LFS_POINTER
from pytest_gpuperf.baselines.lookup import Lookup
from pytest_gpuperf.baselines.snapshot import Snapshot
from pytest_gpuperf.baselines.store import Store
from pytest_gpuperf.errors import InputError, LeakError
from pytest_gpuperf.model.hardware import Hardware
from pytest_gpuperf.revisions.aside import SET_UP_ADVICE, checked_out
from pytest_gpuperf.revisions.built import BuiltRevision
from pytest_gpuperf.revisions.child import Record
from pytest_gpuperf.revisions.committed import CommittedBaselines
from pytest_gpuperf.revisions.git import SHORT_NAME, Repository
from pytest_gpuperf.revisions.recording import copy_recipes, gap_of
from pytest_gpuperf.settings import Settings


@dataclass(frozen=True)
class Suite:
    """Today's run, which the base is to repeat."""

    tests: Sequence[str]  # those that were selected
    children: Mapping[str, set[str]]  # of each file and class that was collected
    start: Path
    arguments: Sequence[str]
    shaping_arguments: Sequence[str]  # those of them that may change what is built


class BaseRevision:
    def __init__(self, revision: str, settings: Settings, lookup_in: Callable[[Store], Lookup]) -> None:
        """`REV...` is where the branch forked from REV. Raises InputError if git does not know it."""
        self._settings, self._lookup_in = settings, lookup_in
        self._repository = repository = Repository(settings.root)
        first, dots, second = revision.partition("...")
        self._commit = repository.merge_base(first or "HEAD", second or "HEAD") if dots else repository.commit(revision)
        short = self._commit[:SHORT_NAME]
        self.name = short if self._commit.startswith(revision) else f"{revision} ({short})"

    @property
    def is_checked_out(self) -> bool:
        return self._repository.has_checked_out(self._commit)

    def committed(self) -> Lookup:
        """Git does not hold the files that are in LFS, so those count as missing."""
        settings, files = self._settings, {}
        if settings.baselines.resolve().is_relative_to(self._repository.top):
            files = CommittedBaselines(self._repository, settings.baselines).files(self._commit)
        if any(isinstance(data, bytes) and data.startswith(LFS_POINTER.encode()) for data in files.values()):
            files = {}
        return self._lookup_in(Snapshot(settings.baselines, files, settings.root, settings.cache_dir))

    def bases(
        self, committed: Lookup, hardware: Sequence[Hardware], suite: Suite, tell: Callable[[str], None]
    ) -> dict[Hardware, Base]:
        """Raises InputError if it has to be built, and cannot be."""
        bases = dict.fromkeys(hardware, Base(self.name, committed))
        lacking = [each for each in hardware if not committed.serves(each) and not self._settings.against]
        if lacking and suite.tests:
            bases |= dict.fromkeys(lacking, self._built_aside(hardware, suite, tell))
        return bases

    def _built_aside(self, hardware: Sequence[Hardware], suite: Suite, tell: Callable[[str], None]) -> Base:
        settings = self._settings
        built = BuiltRevision.of(self._repository, self._commit, hardware, settings, suite.shaping_arguments)
        try:
            with built.locked():
                tried = built.tried()
                if missing := [test for test in suite.tests if test not in tried]:
                    tell(f"building {self.name} aside, for {len(missing)} of {len(suite.tests)} tests")
                    tried |= self._build(built, missing, hardware, suite)
        except OSError as error:
            raise InputError(f"cannot build {self.name} aside: {error}") from None
        lookup = self._lookup_in(Store(built.folder, settings.root, settings.cache_dir))
        return Base(self.name, lookup, {test: _with_advice(gap) for test, gap in tried.items() if gap}, was_built=True)

    def _build(
        self, built: BuiltRevision, tests: list[str], hardware: Collection[Hardware], suite: Suite
    ) -> dict[str, Gap | None]:
        settings = self._settings
        device = "gpu" if any(each.is_gpu for each in hardware) else "cpu"
        archs = ",".join(each.arch for each in hardware)
        arguments = [*suite.arguments, f"--gpuperf-device={device}", f"--gpuperf-arch={archs}"]
        try:
            with checked_out(self._repository, self._commit, suite.start, settings) as revision:
                recorded = revision.child.scratch.folder / "recorded"
                copy_recipes(revision.twin(settings.baselines), recorded)
                result = revision.run(Record(str(recorded), tests, dict(suite.children)), arguments)
                gaps = {test: gap_of(test, result) for test in tests}
                built.add(recorded, gaps)
        except LeakError as error:
            raise InputError(f"{self.name} cannot be built apart from today's code: {error}") from None
        except InputError as error:
            advice = "" if settings.base_setup else f"\n{SET_UP_ADVICE}"
            raise InputError(f"cannot build {self.name} aside: {error}{advice}") from None
        return gaps


def _with_advice(gap: Gap) -> Gap:
    return Gap(f"{gap.reason}\n{SET_UP_ADVICE}", is_error=True) if gap.is_error else gap
