"""Runs pytest on another revision, or in another environment. `plugin/child.py` is the other end."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path

import msgspec

from pytest_gpuperf.baselines.store import Store
from pytest_gpuperf.children import KEEP_AUTOTUNING
from pytest_gpuperf.errors import InputError
from pytest_gpuperf.revisions.git import outside_hooks
from pytest_gpuperf.revisions.isolation import Places
from pytest_gpuperf.revisions.scratch import Scratch
from pytest_gpuperf.settings import Settings
from pytest_gpuperf.verdicts import CallReport

TASK_VARIABLE = "GPUPERF_CHILD_TASK"  # names the file that holds a child's task
_CHILD_PLUGIN = "pytest_gpuperf.plugin.child"
# They describe the run that starts the child.
_OF_THIS_RUN = ("PYTEST_CURRENT_TEST", "PYTEST_XDIST_WORKER", "PYTEST_XDIST_WORKER_COUNT", "PYTEST_XDIST_TESTRUNUID")


@dataclass(frozen=True)
class RecordTask:
    """Store the tests' binaries, for others to race."""

    folder: str
    tests: list[str] | None = None  # None for those that the arguments select
    todays_tests: dict[str, set[str]] = field(default_factory=dict)  # of each file and class, to tell renamed ones
    gpu_slot: int | None = None  # for all its workers, as `Share` has it


@dataclass(frozen=True)
class JudgeTask:
    """Race the binaries that another child stored."""

    folder: str
    name: str  # of what they were built from
    tests: list[str] | None = None
    timed_before: frozenset[tuple[str, str]] = frozenset()  # as `Settings` has it


@dataclass(frozen=True)
class Task:
    result_file: str
    cache_dir: str
    lock_dir: str | None
    record: RecordTask | None
    judge: JudgeTask | None
    aside: Places | None

    @property
    def tests(self) -> list[str] | None:
        work = self.record or self.judge
        return work.tests if work else None


@dataclass
class ChildResult:
    calls: list[CallReport] = field(default_factory=list)
    collected: set[str] = field(default_factory=set)  # all the tests of its files, also those that were not run
    passed: set[str] = field(default_factory=set)
    # Each with the reason, by the id of a test, or of a file that was not collected.
    failed: dict[str, str] = field(default_factory=dict)
    skipped: dict[str, str] = field(default_factory=dict)
    leak: str | None = None  # how today's code got into an old revision's run


def environment_of_a_child(ours: Mapping[str, str]) -> dict[str, str]:
    environment = {name: value for name, value in outside_hooks(ours).items() if name not in _OF_THIS_RUN}
    return {KEEP_AUTOTUNING: "1", **environment, "PYTHONDONTWRITEBYTECODE": "1"}


@dataclass(frozen=True)
class Child:
    python: str
    start: Path
    environment: Mapping[str, str]
    scratch: Scratch
    aside: Places | None = None

    def run(self, work: RecordTask | JudgeTask, arguments: Sequence[str], settings: Settings) -> ChildResult:
        """Raises InputError if pytest does not get as far as the tests."""
        task_file, result_file = self.scratch.folder / "task.json", self.scratch.folder / "result.json"
        result_file.unlink(missing_ok=True)
        task = Task(
            str(result_file),
            str(settings.cache_dir),
            str(settings.lock_dir) if settings.lock_dir else None,
            record=work if isinstance(work, RecordTask) else None,
            judge=work if isinstance(work, JudgeTask) else None,
            aside=self.aside,
        )
        task_file.write_bytes(msgspec.json.encode(task))
        # With -P, a revision that holds a copy of this plugin does not replace it.
        command = [self.python, "-P", "-m", "pytest", "-p", _CHILD_PLUGIN, "-p", "gpuperf", "--color=no", *arguments]
        finished = self.scratch.run(command, self.start, {**self.environment, TASK_VARIABLE: str(task_file)})
        if not result_file.exists():
            raise InputError(f"pytest ended with status {finished.status}:\n{finished.last_lines}")
        return msgspec.json.decode(result_file.read_bytes(), type=ChildResult)


def same_device_as(result: ChildResult) -> list[str]:
    """The option that keeps a later run from going on without the GPU."""
    return ["--gpuperf-device=gpu"] if any(call.gpu for call in result.calls) else []


def telling_line(log: str) -> str:
    """Of pytest's or a set-up's log, the one line that best says what went wrong."""
    lines = [line.strip() for line in log.splitlines() if line.strip()]
    return next((line for line in lines if "error" in line.lower() and "while loading" not in line), lines[0])


def gating_pipelines_only(settings: Settings) -> list[str]:
    """The option that leaves out `optimized` where it only advises. With recipes, it gates."""
    if settings.pipelines or Store(settings.baselines).recipe_paths():
        return []
    return ["--gpuperf-pipelines=vendor"]
