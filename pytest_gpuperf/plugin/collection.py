"""Selects the tests that use the fixture, and learns which tests no longer exist."""

import os
from collections.abc import Generator, Mapping
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any

import pytest

from pytest_gpuperf.settings import Settings

if TYPE_CHECKING:
    from pytest_gpuperf.baselines.lookup import Lookup
    from pytest_gpuperf.baselines.store import Store

# As collected: pytest-xdist's --dist=loadgroup adds the group to a node id afterwards.
TEST_ID = pytest.StashKey[str]()
POSITION = pytest.StashKey[int]()
COLLECTION = pytest.StashKey["Collection"]()


def uses_fixture(item: pytest.Item) -> bool:
    return "gpuperf" in getattr(item, "fixturenames", ())


def _is_marked_to_skip(item: pytest.Item) -> bool:
    """It may stand in for a test of ours that this machine cannot run."""
    return any(mark.name in ("skip", "skipif") for mark in item.iter_markers())


class Collection:
    def __init__(self, config: pytest.Config, settings: Settings) -> None:
        self._config, self._gating, self._takes_all = config, settings.gating, bool(settings.capture)
        self.children: dict[str, set[str]] = {}  # of each file and class that was collected whole
        self.without_fixture: set[str] = set()  # the tests that --gpuperf leaves out
        self.selected = 0
        self.selected_here: list[str] = []  # the ids. pytest-xdist's controller has none

    @pytest.hookimpl(wrapper=True, trylast=True)
    def pytest_make_collect_report(
        self, collector: pytest.Collector
    ) -> Generator[None, pytest.CollectReport, pytest.CollectReport]:
        # This sees a file's tests before -k or a node id narrows them down. But --last-failed
        # answers for the files it skips, as if they were empty.
        report = yield
        in_file = any(isinstance(node, pytest.File) for node in collector.listchain())
        if self._gating and in_file and report.passed and not self._config.getoption("lf", False):
            self.children[collector.nodeid] = {node.nodeid for node in report.result}
        return report

    def pytest_itemcollected(self, item: pytest.Item) -> None:
        item.stash[TEST_ID] = item.nodeid

    def pytest_collection_modifyitems(self, items: list[pytest.Item]) -> None:
        if self._gating and not self._takes_all and (others := [item for item in items if not uses_fixture(item)]):
            self._config.hook.pytest_deselected(items=others)
            running = [item for item in others if not _is_marked_to_skip(item)]
            self.without_fixture = {item.stash.get(TEST_ID, item.nodeid) for item in running}
            items[:] = filter(uses_fixture, items)

    @pytest.hookimpl(tryfirst=True)
    def pytest_collection_finish(self, session: pytest.Session) -> None:
        ours = [item for item in session.items if self._takes_all or uses_fixture(item)]
        self.selected_here = [item.stash.get(TEST_ID, item.nodeid) for item in ours]
        self.selected = len(ours)
        for position, item in enumerate(session.items):
            item.stash[POSITION] = position

    def for_controller(self) -> dict[str, Any]:
        return {"children": self.children, "without_fixture": self.without_fixture, "selected": self.selected}

    def add_from_worker(self, seen: dict[str, Any]) -> None:
        for place, tests in seen["children"].items():
            self.children.setdefault(place, set()).update(tests)
        self.without_fixture |= seen["without_fixture"]
        self.selected = max(self.selected, seen["selected"])

    @cached_property
    def outside_root(self) -> bool:
        """Ids then depend on the command line, and do not lead to files."""
        paths = [self._config.invocation_params.dir / word.partition("::")[0] for word in self._config.args]
        root = self._config.rootpath
        return any(not Path(os.path.normpath(path)).is_relative_to(root) for path in paths)

    def lookup_in(self, store: "Store") -> "Lookup":
        from pytest_gpuperf.baselines.lookup import Lookup

        return Lookup(store, self.seen, self.is_gone)

    def seen(self) -> set[str]:
        return set().union(*self.children.values())

    def is_gone(self, test: str) -> bool:
        """True only where that is certain: a test that was just not looked at still exists."""
        return not self.outside_root and is_gone(test, self._config.rootpath, self.children)


def is_gone(test: str, root: Path, children: Mapping[str, set[str]]) -> bool:
    """`children` are those of each file and class that was collected whole."""
    place = test.partition("::")[0]
    if not (root / place).exists():
        return True
    while place in children:
        holder = next((child for child in children[place] if test.startswith(f"{child}::")), None)
        if holder is None:
            return test not in children[place]
        place = holder
    return False
