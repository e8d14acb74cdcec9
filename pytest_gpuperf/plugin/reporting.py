"""The end of a run: orphaned baselines, the report files and the terminal summary."""

import os
from collections.abc import Callable, Sequence
from itertools import pairwise
from pathlib import Path
from typing import TYPE_CHECKING, TypeVar

import pytest

from pytest_gpuperf.errors import BaselineError, InputError
from pytest_gpuperf.files import remove_abandoned, write_atomically
from pytest_gpuperf.plugin.distribution import Controller
from pytest_gpuperf.plugin.options import PATH_OPTIONS, without_modes
from pytest_gpuperf.plugin.session import Session
from pytest_gpuperf.verdicts import CallReport, TuningReport

if TYPE_CHECKING:
    from pytest_gpuperf.plugin.export import Export
    from pytest_gpuperf.report.summary import RunReport

_RAN_TO_THE_END = (pytest.ExitCode.OK, pytest.ExitCode.TESTS_FAILED, pytest.ExitCode.NO_TESTS_COLLECTED)


T = TypeVar("T")


def _read(items: Sequence[object], kind: type[T]) -> list[T]:
    """From the plain data in which reports cross processes."""
    if not items:
        return []
    import msgspec

    return [msgspec.convert(item, kind) for item in items]


class Reporting:
    def __init__(self, config: pytest.Config, session: Session, controller: Controller) -> None:
        self._config, self._session, self._settings = config, session, session.settings
        self._controller = controller
        self._arrived: list[tuple[int, CallReport]] = []
        self._searches: list[TuningReport] = []
        self._write_failed = False
        self._never_started: list[str] = []  # files that were not collected, and tests whose set-up failed
        self._remarks = dict.fromkeys(self._root_warnings())  # each once, in order
        self._export: Export | None = None
        if self._settings.export:
            from pytest_gpuperf.plugin import export

            self._export = export.Export(self._settings.export)
            config.pluginmanager.register(self._export, "gpuperf-export")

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

    def pytest_collectreport(self, report: pytest.CollectReport) -> None:
        if report.failed:
            self._never_started.append(report.nodeid)

    def pytest_runtest_logreport(self, report: pytest.TestReport) -> None:
        if report.failed and report.when == "setup":
            self._never_started.append(report.nodeid)
        self._searches += _read(getattr(report, "gpuperf_tuning", ()), TuningReport)
        is_stored = self._store(getattr(report, "gpuperf_files", ()))
        if data := getattr(report, "gpuperf", None):
            calls = _read(data["calls"], CallReport)
            if not is_stored:
                calls = [call.unrecorded() for call in calls]
            self._arrived += [(data["position"], call) for call in calls]
            if data["no_gpu"]:
                self._remarks[data["no_gpu"]] = None

    def _store(self, files: Sequence[str]) -> bool:
        """Those that a worker on another machine has recorded."""
        try:
            for text in files:
                self._session.lookup.store.receive(text.encode())
        except (BaselineError, ValueError) as error:
            self._remarks[f"ERROR: {error}"], self._write_failed = None, True
            return False
        return True

    @property
    def _calls(self) -> list[CallReport]:
        """In the order of the tests, whichever worker ended first."""
        return [call for _, call in sorted(self._arrived, key=lambda pair: pair[0])]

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
            self._searches,
        )

    def pytest_sessionfinish(self, session: pytest.Session, exitstatus: int) -> None:
        if self._config.getoption("collectonly"):
            return
        try:
            if self._settings.gating and exitstatus in _RAN_TO_THE_END and not self._controller.uses_copies:
                self._handle_orphans(
                    ran_all=not (session.shouldfail or session.shouldstop or self._controller.lost_a_worker)
                )
            if self._settings.update or self._settings.tune:
                for folder in self._settings.baselines.glob("**/"):
                    remove_abandoned(folder)
            self._write_export(has_passed=exitstatus == pytest.ExitCode.OK)
            self._write_files()
        except OSError as error:
            self._remarks[f"ERROR: cannot write {error.filename}: {error.strerror}"], self._write_failed = None, True
        if self._write_failed:
            session.exitstatus = session.exitstatus or pytest.ExitCode.USAGE_ERROR

    def _handle_orphans(self, *, ran_all: bool) -> None:
        if self._session.collection.outside_root:
            remark = (
                f"The tests lie outside pytest's root directory, {self._config.rootpath}, so their ids depend on "
                "the command line, and no baseline is adopted or pruned. Choose a root above them with --rootdir."
            )
            self._remarks[remark] = None
        lookup = self._session.lookup
        # A test that failed before its baseline was looked for may be a renamed one.
        unknown = self._never_started + [call.id for call in self._calls if call.id not in lookup.looked_up]
        heirs = lookup.heirs()
        # A recipe has the name of its test's baseline, and goes when that does.
        by_name = {path.name: heir for path, heir in heirs.items()}
        heirs |= {path: by_name[path.name] for path in lookup.orphaned_recipes if path.name in by_name}
        gone = {path: orphan.test for path, orphan in lookup.orphans.items()} | lookup.orphaned_recipes
        for path, test in gone.items():
            if path in heirs:
                remark = f"{self._shown(path)} now serves {heirs[path]}, until an update on that hardware"
            elif self._settings.prune and unknown:
                remark = f"Nothing was pruned: {unknown[0]} failed before it could claim a baseline"
            elif self._settings.prune and ran_all:
                path.unlink()
                remark = f"Removed {self._shown(path)}: {test} no longer exists"
            else:
                remark = f"{test} no longer exists; --gpuperf-prune removes {self._shown(path)}"
            self._remarks[remark] = None

    def _write_export(self, *, has_passed: bool) -> None:
        if self._export:
            try:
                said = self._export.write(self._shown(self._export.folder), has_passed=has_passed)
            except InputError as error:
                said, self._write_failed = [f"ERROR: {error}"], True
            self._remarks |= dict.fromkeys(said)

    def _write_files(self) -> None:
        settings = self._settings
        if settings.json or settings.md:
            from pytest_gpuperf.report.formats import as_json, as_markdown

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

    @pytest.hookimpl(trylast=True)
    def pytest_terminal_summary(self, terminalreporter: pytest.TerminalReporter) -> None:
        if self._arrived or self._remarks:
            from pytest_gpuperf.report.formats import as_terminal

            terminalreporter.section("gpuperf")
            for line in as_terminal(self._report()):
                terminalreporter.write_line(line)
