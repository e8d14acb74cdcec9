"""The plugin of a pytest run that `revisions/child.py` starts. It does its task, and nothing else that was asked."""

import os
import site
import sys
from collections.abc import Generator, Iterator, Sequence
from pathlib import Path
from typing import Any

import msgspec
import pytest

from pytest_gpuperf.plugin.collection import COLLECTION, TEST_ID, is_gone
from pytest_gpuperf.plugin.options import OVERRIDES, drop_unknown_options
from pytest_gpuperf.plugin.share import FIXED_SLOT, RAN_TO_THE_END, is_worker
from pytest_gpuperf.report.notes import what_failed
from pytest_gpuperf.revisions.child import TASK_VARIABLE, ChildResult, Task
from pytest_gpuperf.revisions.isolation import Isolation, Places
from pytest_gpuperf.verdicts import CallReport

_REASON_LINES = 12
_NO_OTHER_MODE: dict[str, Any] = {
    **dict.fromkeys(("prune", "strict", "tune", "sanitize"), False),
    **dict.fromkeys(("base", "against", "export"), None),
    "accept": (),
}
_NO_REPORTS = dict.fromkeys(("json", "md", "html"))
_WHOLE_RUN = {"maxfail": 0, "lf": False, "stepwise": False, "usepdb": False, "continue_on_collection_errors": True}
_NO_SELECTION = {"keyword": "", "markexpr": "", "deselect": None}


def pytest_addoption(pluginmanager: pytest.PytestPluginManager) -> None:
    """The first hook that a plugin gets: the project's own plugins are not imported yet."""
    task = msgspec.json.decode(Path(os.environ[TASK_VARIABLE]).read_bytes(), type=Task)
    pluginmanager.register(_Steering(task), "gpuperf-child-steering")
    pluginmanager.register(_Outcomes(task), "gpuperf-child-outcomes")
    if task.aside:
        pluginmanager.register(_Guard(task.aside), "gpuperf-child-guard")


def _overrides(task: Task) -> dict[str, Any]:
    lock_dir = Path(task.lock_dir) if task.lock_dir else None
    shared = _NO_OTHER_MODE | {"cache_dir": Path(task.cache_dir), "lock_dir": lock_dir}
    if task.record or task.aside:
        shared |= _NO_REPORTS
    if task.record:
        return shared | {"update": "all", "baselines": Path(task.record.folder), "records_a_base": True}
    assert task.judge
    base = {"base": task.judge.name, "base_folder": Path(task.judge.folder)}
    return shared | base | {"update": None, "changed": True, "timed_before": task.judge.timed_before}


class _Steering:
    def __init__(self, task: Task) -> None:
        self._task = task

    @pytest.hookimpl(wrapper=True)
    def pytest_load_initial_conftests(
        self, early_config: pytest.Config, parser: pytest.Parser, args: list[str]
    ) -> Generator[None, None, None]:
        early_config.stash[OVERRIDES] = _overrides(self._task)
        if self._task.record and self._task.record.gpu_slot is not None:
            early_config.stash[FIXED_SLOT] = self._task.record.gpu_slot
        sys.path.append(str(early_config.invocation_params.dir))  # last, to hide nothing that an environment has
        yield
        if self._task.tests is not None:  # the arguments have worked elsewhere, and may hold an option that came later
            drop_unknown_options(parser, args)

    @pytest.hookimpl(tryfirst=True)
    def pytest_configure(self, config: pytest.Config) -> None:
        vars(config.option).update(_WHOLE_RUN, gpuperf=True)
        if self._task.tests is not None:
            vars(config.option).update(_NO_SELECTION)
            config.args = list(dict.fromkeys(map(self._nearest_path, self._paths(config))))

    def _paths(self, config: pytest.Config) -> Iterator[Path]:
        yield from (config.rootpath / test.partition("::")[0] for test in self._task.tests or ())
        if self._task.record:  # they may hold a test under its former name
            given = (config.invocation_params.dir / word.partition("::")[0] for word in config.args)
            yield from filter(Path.exists, given)

    @staticmethod
    def _nearest_path(path: Path) -> str:
        return str(next(place for place in (path, *path.parents) if place.exists()))

    @pytest.hookimpl(trylast=True)
    def pytest_collection_modifyitems(self, config: pytest.Config, items: list[pytest.Item]) -> None:
        if self._task.tests is None:
            return
        ids = [item.stash[TEST_ID] for item in items]
        wanted = set(self._task.tests)
        record, aside = self._task.record, self._task.aside
        if record and aside and not wanted.issubset(ids):  # a renamed test can adopt the baseline of one that is gone
            wanted |= {test for test in ids if is_gone(test, Path(aside.root), record.todays_tests)}
        items[:] = [item for item, test in zip(items, ids, strict=True) if test in wanted]


class _Guard:
    def __init__(self, aside: Places) -> None:
        self._installed = aside.installed
        if aside.installed:
            site.addsitedir(aside.installed)
        self._isolation = Isolation(aside)
        self._isolation.install()

    @pytest.hookimpl(tryfirst=True)
    def pytest_load_initial_conftests(self, early_config: pytest.Config) -> None:
        """Only now: pytest-xdist has noted the path with which its workers import the plugins."""
        sys.path[:] = map(self._isolation.redirected, sys.path)
        after_installed = sys.path.index(self._installed) + 1 if self._installed else 0
        sys.path.insert(after_installed, str(early_config.invocation_params.dir))  # as `python -m pytest` does

    @pytest.hookimpl(wrapper=True)
    def pytest_runtest_makereport(self, item: pytest.Item) -> Generator[None, pytest.TestReport, pytest.TestReport]:
        report = yield
        if leak := self._isolation.take_leak():
            vars(report)["gpuperf_leak"] = item.session.shouldfail = leak
        return report


class _Outcomes:
    def __init__(self, task: Task) -> None:
        self._path, self._result = Path(task.result_file), ChildResult()

    @pytest.hookimpl(wrapper=True)
    def pytest_runtest_makereport(self, item: pytest.Item) -> Generator[None, pytest.TestReport, pytest.TestReport]:
        report = yield
        vars(report)["gpuperf_id"] = item.stash[TEST_ID]
        return report

    def pytest_collectreport(self, report: pytest.CollectReport) -> None:
        self._note(report.nodeid, report)

    def pytest_runtest_logreport(self, report: pytest.TestReport) -> None:
        test = getattr(report, "gpuperf_id", report.nodeid)
        self._note(test, report)
        if report.when == "call" and report.passed:
            self._result.passed.add(test)
        self._result.leak = self._result.leak or getattr(report, "gpuperf_leak", None)
        if data := getattr(report, "gpuperf", None):
            self._add(test, msgspec.convert(data["calls"], list[CallReport]))

    def _add(self, test: str, calls: Sequence[CallReport]) -> None:
        """They come with a test's last report, and tell why it failed without the advice that is for a user's run."""
        self._result.calls += calls
        judged = [line for call in calls if call.has_failed for line in what_failed(call)]
        if judged and test in self._result.failed:
            self._result.failed[test] = _reason("\n".join(judged))

    def _note(self, node: str, report: pytest.CollectReport | pytest.TestReport) -> None:
        if report.failed:
            self._result.failed.setdefault(node, _reason(report.longreprtext))
        elif report.skipped:
            reason = report.longrepr[2] if isinstance(report.longrepr, tuple) else "it is expected to fail"
            self._result.skipped[node] = reason.removeprefix("Skipped: ")

    def pytest_sessionfinish(self, session: pytest.Session, exitstatus: int) -> None:
        if not is_worker(session.config) and (exitstatus in RAN_TO_THE_END or self._result.leak):
            self._result.collected = session.config.stash[COLLECTION].seen()
            self._path.write_bytes(msgspec.json.encode(self._result))


def _reason(failure: str) -> str:
    """The exception of a traceback, or else the start of the message."""
    lines = failure.splitlines()
    raised = [line.removeprefix("E").strip() for line in lines if line.startswith("E ")]
    return "\n".join(f"  {line}" for line in (raised or lines)[:_REASON_LINES])
