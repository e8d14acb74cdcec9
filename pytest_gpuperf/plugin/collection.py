"""Selects the tests that use the fixture, and learns which tests no longer exist."""

import os
from collections.abc import Generator
from pathlib import Path

import pytest

from pytest_gpuperf.settings import Settings


def _uses_fixture(item: pytest.Item) -> bool:
    return "gpuperf" in getattr(item, "fixturenames", ())


class Collection:
    def __init__(self, config: pytest.Config, settings: Settings) -> None:
        self._config, self._gating = config, settings.gating
        self._children: dict[str, set[str]] = {}  # of each file and class that was collected whole
        self.selected = 0
        self.outside_root = False  # ids then depend on the command line, and do not lead to files

    @pytest.hookimpl(wrapper=True, trylast=True)
    def pytest_make_collect_report(
        self, collector: pytest.Collector
    ) -> Generator[None, pytest.CollectReport, pytest.CollectReport]:
        # This sees a file's tests before -k or a node id narrows them down. But --last-failed
        # answers for the files it skips, as if they were empty.
        report = yield
        in_file = any(isinstance(node, pytest.File) for node in collector.listchain())
        if self._gating and in_file and report.passed and not self._config.getoption("lf", False):
            self._children[collector.nodeid] = {node.nodeid for node in report.result}
        return report

    def pytest_collection_modifyitems(self, items: list[pytest.Item]) -> None:
        if self._gating and (others := [item for item in items if not _uses_fixture(item)]):
            self._config.hook.pytest_deselected(items=others)
            items[:] = filter(_uses_fixture, items)

    @pytest.hookimpl(tryfirst=True)
    def pytest_collection_finish(self, session: pytest.Session) -> None:
        self.selected = sum(map(_uses_fixture, session.items))
        paths = [self._config.invocation_params.dir / word.partition("::")[0] for word in self._config.args]
        self.outside_root = any(
            not Path(os.path.normpath(path)).is_relative_to(self._config.rootpath) for path in paths
        )

    @property
    def seen(self) -> set[str]:
        return set().union(*self._children.values())

    def is_gone(self, test: str) -> bool:
        """True only where that is certain: a test that was just not looked at still exists."""
        if self.outside_root:
            return False
        place = test.partition("::")[0]
        if not (self._config.rootpath / place).exists():
            return True
        while place in self._children:
            children = self._children[place]
            holder = next((child for child in children if test.startswith(f"{child}::")), None)
            if holder is None:
                return test not in children
            place = holder
        return False
