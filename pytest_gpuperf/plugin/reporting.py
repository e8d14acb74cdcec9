"""The end of a run: its status, the report files and the terminal summary."""

import os
import shlex
from collections.abc import Callable, Generator, Sequence
from itertools import pairwise
from pathlib import Path
from typing import TYPE_CHECKING, TypeVar

import pytest

from pytest_gpuperf.errors import BaselineError, InputError
from pytest_gpuperf.files import remove_abandoned, write_atomically
from pytest_gpuperf.plugin.distribution import Controller
from pytest_gpuperf.plugin.options import PATH_OPTIONS, without_modes
from pytest_gpuperf.plugin.session import Session
from pytest_gpuperf.plugin.share import RAN_TO_THE_END
from pytest_gpuperf.settings import is_like
from pytest_gpuperf.verdicts import CallReport, TuningReport, Verdict

if TYPE_CHECKING:
    from pytest_gpuperf.plugin.export import Export
    from pytest_gpuperf.report.summary import RunReport

T = TypeVar("T")


def _read(items: Sequence[object], kind: type[T]) -> list[T]:
    """From the plain data in which reports cross processes."""
    if not items:
        return []
    import msgspec

    return [msgspec.convert(item, kind) for item in items]


def _none_matches(pattern: str, kernels: Sequence[str]) -> str:
    if not kernels:
        return "--gpuperf-capture saw no kernel launched."
    lines = [f"No kernel that was launched outside a graph matches {pattern!r}. The tests launched:"]
    return "\n".join([*lines, *(f"  {kernel}" for kernel in kernels)])


class Reporting:
    def __init__(self, config: pytest.Config, session: Session, controller: Controller) -> None:
        self._config, self._session, self._settings = config, session, session.settings
        self._controller = controller
        # By position and worker. A test that is run again replaces what it gave before.
        self._arrived: dict[tuple[int, str], list[CallReport]] = {}
        self._by_node: dict[str, list[CallReport]] = {}  # the same, by pytest's id of their test
        self._searches: dict[tuple[str, str, str | None], TuningReport] = {}
        self._kernels_seen: set[str] | None = None  # by the tests that --gpuperf-capture listened to
        self._has_captured = False
        self._write_failed = False
        self._fails_strict = False
        self._option_for_baselines: str | None = None  # that would find the baselines, if they seem to be elsewhere
        self._never_started: list[str] = []  # files that were not collected, and tests whose set-up failed
        self._failed: list[str] = []  # files and tests, whatever the reason
        self._ungated: list[str] = []  # the tests that were skipped, though the base has a baseline for them
        self._remarks = dict.fromkeys(self._root_warnings())  # each once, in order
        self._export: Export | None = None
        if self._settings.export:
            from pytest_gpuperf.plugin import export

            self._export = export.Export(self._settings.export)
            config.pluginmanager.register(self._export, "gpuperf-export")

    def _remark(self, *remarks: str) -> None:
        self._remarks |= dict.fromkeys(remarks)

    def _cannot_write(self, reason: str) -> None:
        self._remark(f"ERROR: {reason}")
        self._write_failed = True

    def _shown(self, path: Path) -> str:
        return os.path.relpath(path, self._config.invocation_params.dir)

    def _root_warnings(self) -> list[str]:
        """pytest picks its root directory before it knows our options, and takes their values for tests."""
        start, root = self._config.invocation_params.dir, self._config.rootpath
        return [
            f"pytest took {value} for a test path and made {root} the root directory, which test ids and "
            f"the default baselines folder start from. Write {option}={value} instead."
            for option, value in pairwise(self._config.invocation_params.args)
            if option in PATH_OPTIONS and self._config.inipath is None and root != start
            if (path := (start / value).resolve()).exists() and not path.is_relative_to(start)
        ]

    def pytest_sessionstart(self) -> None:
        """Before an update can make the folder."""
        folder, root = self._settings.baselines, self._settings.root
        needs_none = not self._settings.gating or self._settings.base or self._config.getoption("collectonly")
        if needs_none or folder.exists():
            return
        from pytest_gpuperf.baselines.missing import found_above

        found = found_above(folder, (root, self._config.invocation_params.dir))
        if found:
            # Test ids start from the root directory, so the default folder is of use only with its own.
            is_default = folder == root / "baselines"
            self._option_for_baselines = f"--rootdir={found.parent}" if is_default else f"--gpuperf-baselines={found}"
            self._remark(
                f"There was no baselines folder at {folder}, but there is one at {found}. "
                f"To use that, add {shlex.quote(self._option_for_baselines)}"
            )
        elif not self._settings.update:
            self._remark(f"There is no baselines folder at {folder}.")

    def pytest_collectreport(self, report: pytest.CollectReport) -> None:
        if report.failed:
            self._never_started.append(report.nodeid)
            self._failed.append(report.nodeid)

    def pytest_runtest_logreport(self, report: pytest.TestReport) -> None:
        if report.failed:
            self._failed.append(report.nodeid)
        if report.failed and report.when == "setup":
            self._never_started.append(report.nodeid)
        if getattr(report, "gpuperf_ungated", False):
            self._ungated.append(report.nodeid)
        worker = getattr(report, "worker_id", "")
        for search in _read(getattr(report, "gpuperf_tuning", ()), TuningReport):
            self._searches[worker, search.id, search.name] = search
        is_stored = self._store(getattr(report, "gpuperf_files", ()))
        if data := getattr(report, "gpuperf", None):
            calls = _read(data["calls"], CallReport)
            if not is_stored:
                calls = [call.unrecorded() for call in calls]
            self._arrived[data["position"], worker] = self._by_node[report.nodeid] = calls
            self._remark(*data["remarks"])
            if data["kernels_seen"] is not None:
                self._kernels_seen = {*(self._kernels_seen or ()), *data["kernels_seen"]}
                self._has_captured |= bool(calls)

    def _store(self, files: Sequence[str]) -> bool:
        """Those that a worker on another machine has recorded."""
        try:
            for text in files:
                self._session.lookup.store.receive(text.encode())
        except (BaselineError, ValueError) as error:
            self._cannot_write(str(error))
            return False
        return True

    @property
    def _calls(self) -> list[CallReport]:
        """In the order of the tests, whichever worker ended first."""
        return [call for place in sorted(self._arrived) for call in self._arrived[place]]

    def _report(self) -> "RunReport":
        from pytest_gpuperf.report.summary import RunReport

        arguments = without_modes(map(str, self._config.invocation_params.args))
        baselines = self._shown(self._settings.baselines)
        return RunReport(
            self._calls,
            self._settings.gating,
            arguments,
            baselines,
            list(self._remarks),
            self._settings.sass,
            list(self._searches.values()),
            self._option_for_baselines,
            self._folds,
            self._session.base.name,
            self._other_failures(),
            self._session.usage_error,
        )

    def _other_failures(self) -> list[str]:
        explained = {node for node, calls in self._by_node.items() if any(call.has_failed for call in calls)}
        return [node for node in dict.fromkeys(self._failed) if node not in explained]

    @property
    def _folds(self) -> bool:
        return self._config.get_verbosity() < 1

    def pytest_sessionfinish(self, session: pytest.Session, exitstatus: int) -> None:
        if self._config.getoption("collectonly"):
            return
        if self._kernels_seen is not None and not self._has_captured:
            self._remark(_none_matches(str(self._settings.capture), sorted(self._kernels_seen)))
        if self._calls:
            is_all_unchanged = all(call.verdict == Verdict.UNCHANGED for call in self._calls)
            self._remark(*self._session.base.remarks(is_all_unchanged=is_all_unchanged), *self._idle_patterns())
        if skipped := self._ungated:
            self._remark(
                f"Of the tests that {self._session.base.name} gates, {len(skipped)} skipped, such as {min(skipped)}."
            )
        if self._settings.strict and exitstatus == pytest.ExitCode.OK:
            self._require_a_judgement()
        try:
            if self._settings.gating and exitstatus in RAN_TO_THE_END and not self._controller.uses_copies:
                self._handle_orphans(
                    ran_all=not (session.shouldfail or session.shouldstop or self._controller.lost_a_worker)
                )
            if self._settings.update or self._settings.tune:
                for folder in self._settings.baselines.glob("**/"):
                    remove_abandoned(folder)
            if (self._settings.update or self._settings.prune) and exitstatus in RAN_TO_THE_END:
                self._prune_binaries()
            self._write_export(has_passed=exitstatus == pytest.ExitCode.OK and not self._fails_strict)
            self._write_files()
        except OSError as error:
            self._cannot_write(f"cannot write {error.filename}: {error.strerror}")
        if self._fails_strict:
            session.exitstatus = session.exitstatus or pytest.ExitCode.TESTS_FAILED
        if self._write_failed:
            session.exitstatus = session.exitstatus or pytest.ExitCode.USAGE_ERROR

    def _idle_patterns(self) -> list[str]:
        labels = [call.label for call in self._calls]
        idle = [pattern for pattern in self._settings.accept if not any(is_like(label, pattern) for label in labels)]
        return [f"--gpuperf-accept: no test that ran is like {pattern!r}." for pattern in idle]

    def _handle_orphans(self, *, ran_all: bool) -> None:
        from pytest_gpuperf.plugin import orphans

        if self._session.collection.outside_root:
            self._remark(
                f"The tests lie outside pytest's root directory, {self._config.rootpath}, so their ids depend on "
                "the command line, and no baseline is adopted or pruned. Choose a root above them with --rootdir."
            )
        looked_up = self._session.lookup.looked_up
        unclaimed = self._never_started + [call.id for call in self._calls if call.id not in looked_up]
        self._remark(*orphans.list_or_prune(self._session, self._shown, unclaimed, ran_all=ran_all))
        warnings = list(orphans.left_by_their_tests(self._session, self._shown))
        self._remark(*warnings)
        if warnings and self._settings.strict:
            self._fail("a test that has a baseline no longer uses the fixture")

    def _prune_binaries(self) -> None:
        from pytest_gpuperf.plugin import orphans

        self._remark(*orphans.prune_binaries(self._session, self._shown))

    def _require_a_judgement(self) -> None:
        is_for_us = self._settings.gating or self._session.collection.selected
        runs_tests = not self._config.getoption("setuponly", False)
        builds = [build for call in self._calls for build in call.builds if build.gating]
        has_judged = any(build.verdict not in (Verdict.UNCHECKED, Verdict.INVALID) for build in builds)
        if is_for_us and runs_tests and not has_judged:
            self._fail("no kernel was judged: each test was skipped, could not be checked, or made no call")

    def _fail(self, reason: str) -> None:
        self._remark(f"FAILED under --gpuperf-strict: {reason}.")
        self._fails_strict = True

    def _write_export(self, *, has_passed: bool) -> None:
        if self._export:
            try:
                self._remark(*self._export.write(self._shown(self._export.folder), has_passed=has_passed))
            except InputError as error:
                self._cannot_write(str(error))

    def _write_files(self) -> None:
        settings = self._settings
        if settings.json or settings.md:
            from pytest_gpuperf.report.formats import as_json
            from pytest_gpuperf.report.markdown import as_markdown

            self._write(settings.json, as_json)
            self._write(settings.md, as_markdown)
        if settings.html:
            from pytest_gpuperf.report.html import as_html  # its charts import SciPy

            self._write(settings.html, as_html)

    def _write(self, path: Path | None, render: Callable[["RunReport"], str]) -> None:
        if path is None:
            return
        data = render(self._report()).encode(errors="backslashreplace")
        if path.is_symlink() or (path.exists() and not path.is_file()):
            path.write_bytes(data)  # such as /dev/stdout, which must not be replaced
        else:
            write_atomically(path, data)

    @pytest.hookimpl(specname="pytest_terminal_summary", wrapper=True, tryfirst=True)
    def pytest_around_failures(self, terminalreporter: pytest.TerminalReporter) -> Generator[None, None, None]:
        if not (self._folds and self._calls and terminalreporter.stats.get("failed")):
            return (yield)
        from pytest_gpuperf.plugin.failures import folding

        with folding(terminalreporter, self._by_node):
            return (yield)

    @pytest.hookimpl(trylast=True)
    def pytest_terminal_summary(self, terminalreporter: pytest.TerminalReporter) -> None:
        if self._calls or self._remarks:
            from pytest_gpuperf.report.formats import as_terminal

            terminalreporter.section("gpuperf")
            for line in as_terminal(self._report()):
                terminalreporter.write_line(line)
