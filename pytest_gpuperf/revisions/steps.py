"""A step of `gpuperf bisect`: builds one commit aside, and races it against the good revision's binaries."""

import os
from collections.abc import Collection, Sequence
from contextlib import AbstractContextManager
from dataclasses import dataclass, field, replace
from pathlib import Path

from pytest_gpuperf.errors import InputError
from pytest_gpuperf.revisions.aside import Invocation, RevisionTree, checked_out
from pytest_gpuperf.revisions.child import ChildResult, JudgeTask, RecordTask, same_device_as, telling_line
from pytest_gpuperf.revisions.git import Repository
from pytest_gpuperf.revisions.recording import copy_recipes
from pytest_gpuperf.settings import Settings
from pytest_gpuperf.verdicts import SLOWER, BuildReport, CallReport, Verdict, worst

# With no GPU, changed code that spills no more than before is as good as can be told.
_NOT_SLOWER = (Verdict.UNCHANGED, Verdict.IMPROVED, Verdict.PASSED, Verdict.UNTIMED)
_DECIDED = (Verdict.IMPROVED, Verdict.PASSED, Verdict.REGRESSED)


@dataclass(frozen=True)
class CommitOutcome:
    calls: Sequence[CallReport] = ()
    why_skipped: str | None = None

    @property
    def slower(self) -> list[CallReport]:
        return [call for call in self.calls if call.verdict in SLOWER]


def outcome_of(result: ChildResult, wanted: Collection[str]) -> CommitOutcome:
    """It is good only if each of the `wanted` calls, by their labels at the good revision, is known not to be slower.

    With none wanted, it is good if any call is, and no test failed.
    """
    outcome = CommitOutcome(result.calls)
    cleared = {call.former_label for call in result.calls if call.verdict in _NOT_SLOWER}
    is_good = cleared.issuperset(wanted) if wanted else cleared and not result.failed
    if outcome.slower or is_good:
        return outcome
    doubtful = [call for call in result.calls if call.former_label not in cleared]
    if any(call.verdict == Verdict.WRONG for call in doubtful):
        reason = "its results are wrong"
    elif result.failed:
        reason = f"it does not build or run: {telling_line(next(iter(result.failed.values())))}"
    elif doubtful:
        reason = f"{doubtful[0].label} is {doubtful[0].verdict}"
    else:
        reason = "it does not run the tests"
    return CommitOutcome(result.calls, reason)


@dataclass
class Stepper:
    repository: Repository
    settings: Settings
    arguments: Sequence[str]
    folder: Path  # for the good revision's binaries
    good_name: str
    wanted: Sequence[CallReport] = ()  # with none, all that the arguments select
    _raced: dict[tuple[str, str], BuildReport] = field(default_factory=dict)  # by label and fingerprint

    def _checked_out(self, commit: str) -> AbstractContextManager[RevisionTree]:
        return checked_out(self.repository, commit, Invocation(Path.cwd(), os.environ), self.settings)

    def record(self, commit: str) -> ChildResult:
        with self._checked_out(commit) as copy:
            copy_recipes(copy.twin(self.settings.baselines), self.folder)
            result = copy.run(RecordTask(str(self.folder)), self.arguments)
        self.arguments = [*self.arguments, *same_device_as(result)]
        return result

    def judge(self, commit: str) -> CommitOutcome:
        """Raises LeakError."""
        tests = sorted({test for call in self.wanted for test in (call.id, call.former_id) if test}) or None
        work = JudgeTask(str(self.folder), self.good_name, tests, frozenset(self._raced))
        try:
            with self._checked_out(commit) as copy:
                result = copy.run(work, self.arguments)
        except InputError as error:
            return CommitOutcome(why_skipped=f"it does not build or run: {telling_line(str(error))}")
        result = replace(result, calls=list(map(self._with_earlier_races, result.calls)))
        return outcome_of(result, [call.former_label for call in self.wanted])

    def _with_earlier_races(self, call: CallReport) -> CallReport:
        """Code that an earlier step has raced was not timed again. A callable's verdict rests on more than its code."""
        builds = []
        for build in call.builds:
            key = call.label, build.fingerprint or ""
            is_callable = build.host_us is not None
            if build.ratio and build.verdict in _DECIDED and not is_callable:
                self._raced[key] = build
            elif (
                key in self._raced
                and not is_callable
                and build.median_us is None
                and build.verdict in (Verdict.UNTIMED, *SLOWER)
            ):
                build = replace(self._raced[key], name=build.name, gating=build.gating)
            builds.append(build)
        if not builds:
            return call
        return replace(call, builds=tuple(builds), verdict=worst(build.verdict for build in builds if build.gating))
