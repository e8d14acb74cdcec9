"""Opens the base of --gpuperf-base: its committed baselines, and for the tests that have none, a build aside."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property

from pytest_gpuperf.baselines.base import Base, MissingBaseline
from pytest_gpuperf.baselines.document import LFS_POINTER
from pytest_gpuperf.baselines.format import Baseline
from pytest_gpuperf.baselines.lookup import Lookup
from pytest_gpuperf.baselines.replay import plan_replay
from pytest_gpuperf.baselines.snapshot import Snapshot
from pytest_gpuperf.baselines.store import Store
from pytest_gpuperf.errors import InputError, LeakError
from pytest_gpuperf.model.hardware import Hardware
from pytest_gpuperf.revisions.aside import Invocation, checked_out, set_up_advice
from pytest_gpuperf.revisions.cached import CachedBuild, Tries
from pytest_gpuperf.revisions.child import RecordTask
from pytest_gpuperf.revisions.committed import CommittedBaselines
from pytest_gpuperf.revisions.git import SHORT_NAME, Repository
from pytest_gpuperf.revisions.recording import copy_recipes, why_missing
from pytest_gpuperf.settings import Settings
from pytest_gpuperf.toolchain.toolkits import installed_toolkits, parts_of


@dataclass(frozen=True)
class TodaysRun:
    """What the base is to repeat."""

    tests: Sequence[str]  # those that were selected
    children: Mapping[str, set[str]]  # of each file and class that was collected
    hardware: Sequence[Hardware]
    baselines: Lookup  # the checkout's own
    invocation: Invocation
    arguments: Sequence[str]
    build_arguments: Sequence[str]  # those of them that may change what is built
    gpu_slot: int
    shared_id: str | None  # that its pytest-xdist workers have in common
    before_building: Callable[[str], None]  # gets a line for the user


def _commit_named(revision: str, repository: Repository) -> str:
    ends = repository.ends_of(revision)
    if ends is None:
        return repository.commit(revision)
    start, end = map(repository.commit, ends)
    if end != repository.commit("HEAD"):
        raise InputError(f"{revision} ends at {ends[1]}, but the code that is judged is what is checked out")
    return start


def _covers(old: Baseline, new: Baseline) -> bool:
    """Whether each of the new one's builds has one to be compared with."""
    for call, builds in new.calls.items():
        for name, entry in builds.items():
            former = old.calls.get(call, {}).get(name)
            if former is None or plan_replay(former, entry.program, entry.cache).incomparable:
                return False
    return True


class BaseCommit:
    def __init__(self, revision: str, settings: Settings, lookup_in: Callable[[Store], Lookup]) -> None:
        """`REV...` is where the branch forked from REV. Raises InputError if git does not know it."""
        self._settings, self._lookup_in = settings, lookup_in
        self._repository = repository = Repository(settings.root)
        self._commit = _commit_named(revision, repository)
        short = self._commit[:SHORT_NAME]
        self.name = short if self._commit.startswith(revision) else f"{revision} ({short})"

    def doubt(self, *, is_all_unchanged: bool) -> str | None:
        """What to say if today's code may have faced itself."""
        edited = self._repository.edited_since(self._commit)
        if not edited:
            return f"No tracked file differs from the base, {self.name}, so no edit was judged."
        sources = [name for name in edited if name.endswith((".cu", ".cuh"))]
        if sources and is_all_unchanged:
            return (
                f"{sources[0]} differs from that of {self.name}, but no tested kernel does. "
                "If one should, see that the tests load nothing from a build folder that both revisions share."
            )
        return None

    def committed(self) -> Lookup:
        """Git does not hold the files that are in LFS, so those count as missing."""
        settings, files = self._settings, {}
        if settings.baselines.resolve().is_relative_to(self._repository.top):
            files = CommittedBaselines(self._repository, settings.baselines).files(self._commit)
        if any(isinstance(data, bytes) and data.startswith(LFS_POINTER.encode()) for data in files.values()):
            files = {}
        return self._lookup_in(Snapshot(settings.baselines, files, settings.root, settings.cache_dir))

    def open(self, committed: Lookup, run: TodaysRun) -> Base:
        """Raises InputError if all depends on building it, and it cannot be built."""
        settings = self._settings
        lacking = [] if settings.against else self._lacking(committed, run)
        if not lacking:
            return Base(self.name, [committed])
        variables = run.invocation.environment
        cached = CachedBuild.of(self._repository, self._commit, run.hardware, settings, run.build_arguments, variables)
        tries = self._tries(cached, lacking, run)
        missing = {test: why for test, why in tries.tests.items() if why}
        if committed.serves(run.hardware[0]) and not settings.base_setup:
            # A project that commits its baselines may never have needed a set-up, and can record what is new.
            missing = {test: replace(why, is_error=False) for test, why in missing.items()}
            if tries.error:
                missing |= dict.fromkeys(lacking, MissingBaseline(f"no baseline fits it, and {tries.error}"))
        elif tries.error:
            raise InputError(tries.error)
        built = self._lookup_in(Store(cached.folder, settings.root, settings.cache_dir))
        return Base(self.name, [built, committed], missing)

    def _lacking(self, committed: Lookup, run: TodaysRun) -> list[str]:
        def is_served(test: str, hardware: Hardware) -> bool:
            baseline = committed.baseline_of(test, hardware)
            if baseline is None:
                return False
            # With no GPU, spills are judged only under one toolkit. A race holds across toolkits, and shows an upgrade.
            if not hardware.is_gpu and not self._is_from_todays_toolkits(baseline):
                return False
            # The other work may be the base's too, if it changed the test and never recorded that.
            on_the_branch = run.baselines.baseline_of(test, hardware)
            return on_the_branch is None or _covers(baseline, on_the_branch)

        return [test for test in run.tests if not all(is_served(test, hardware) for hardware in run.hardware)]

    def _is_from_todays_toolkits(self, baseline: Baseline) -> bool:
        stored = {part for entry in baseline.entries for part in parts_of(entry.toolkit).items()}
        return all(self._toolkits.get(name, version) == version for name, version in stored)

    @cached_property
    def _toolkits(self) -> dict[str, str]:
        return installed_toolkits(self._settings.nvcc)

    def _tries(self, cached: CachedBuild, tests: Sequence[str], run: TodaysRun) -> Tries:
        try:
            with cached.locked():
                tries = cached.tries(run.shared_id)
                untried = [test for test in tests if test not in tries.tests]
                if untried and not tries.error:
                    run.before_building(f"building {self.name} aside, for {len(untried)} of {len(run.tests)} tests")
                    tries = self._built(cached, untried, run, tries)
                    cached.save(tries)
                return tries
        except OSError as error:
            return Tries(error=f"{self.name} cannot be built aside: {error}")

    def _built(self, cached: CachedBuild, tests: list[str], run: TodaysRun, earlier: Tries) -> Tries:
        settings = self._settings
        device = "gpu" if run.hardware[0].is_gpu else "cpu"
        archs = ",".join(each.arch for each in run.hardware)
        arguments = [*run.arguments, f"--gpuperf-device={device}", f"--gpuperf-arch={archs}"]
        try:
            with checked_out(self._repository, self._commit, run.invocation, settings) as copy:
                recorded = copy.child.scratch.folder / "recorded"
                copy_recipes(copy.twin(settings.baselines), recorded)
                result = copy.run(RecordTask(str(recorded), tests, dict(run.children), run.gpu_slot), arguments)
                cached.add(recorded)
                unedited = {test for test in tests if copy.has_unedited(settings.root / test.partition("::")[0])}
        except (InputError, LeakError) as error:
            return replace(earlier, error=f"{self.name} cannot be built aside: {error}\n{set_up_advice(settings)}")
        advice = set_up_advice(settings)
        tried = {test: why_missing(test, result, run.hardware, advice, is_unedited=test in unedited) for test in tests}
        return replace(earlier, tests=earlier.tests | tried)
