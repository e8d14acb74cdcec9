"""What pytest-xdist's controller and its workers tell each other. Nothing here needs a shared file system."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import asdict
from typing import Any

import pytest

from pytest_gpuperf.plugin.session import Session
from pytest_gpuperf.plugin.share import FIRST_ENVIRONMENT, XDIST_KEY, Share


def _machine(spec: Any) -> str:
    """From an execnet specification, such as ssh=host//chdir=work."""
    return str(spec.ssh or spec.vagrant_ssh or (spec.socket or "").rpartition(":")[0] or spec.via or "")


def _has_own_copy(spec: Any) -> bool:
    return bool(_machine(spec) or spec.chdir)


class Controller:
    def __init__(self, config: pytest.Config, session: Session) -> None:
        self._config, self._session = config, session
        self._workers: Counter[str] = Counter()
        self._files: dict[str, bytes | str] | None = None
        self.lost_a_worker = False
        self.uses_copies = False  # of the tests, which may be older than those here

    @pytest.hookimpl(optionalhook=True)
    def pytest_xdist_setupnodes(self, specs: Sequence[Any]) -> None:
        self._session.runs_elsewhere = any(map(_machine, specs))
        self.uses_copies = any(map(_has_own_copy, specs))
        if self.uses_copies and self._session.settings.prune:
            raise pytest.UsageError(
                "--gpuperf-prune cannot go by a remote worker's copy of the tests. Run it here: it needs no GPU."
            )

    @pytest.hookimpl(optionalhook=True)
    def pytest_xdist_node_collection_finished(self, node: Any, ids: Sequence[str]) -> None:
        root = self._config.rootpath
        is_checked = ids and self._session.settings.gating and _has_own_copy(node.gateway.spec)
        if is_checked and not any((root / test.partition("::")[0]).exists() for test in ids):
            raise pytest.UsageError(
                f"the worker {node.gateway.id} has another root directory than {root}: it calls a test {ids[0]}, "
                "and would miss its baseline and your ini file. Point its chdir= at its copy of that folder, "
                "or with --rsyncdir, give the tests by their absolute path."
            )

    @pytest.hookimpl(optionalhook=True)
    def pytest_configure_node(self, node: Any) -> None:
        spec, settings = node.gateway.spec, self._session.settings
        machine, baselines = _machine(spec), None
        if settings.gating and _has_own_copy(spec):
            self._files = self._files or self._session.lookup.store.files()
            baselines = str(settings.baselines), str(settings.root), self._files
        copies = node.workerinput["workercount"] if self._config.getoption("dist") == "each" else 1
        environment = self._config.stash.get(FIRST_ENVIRONMENT, None) if settings.base and not machine else None
        node.workerinput[XDIST_KEY] = asdict(Share(self._workers[machine], copies, baselines, environment))
        self._workers[machine] += 1

    @pytest.hookimpl(optionalhook=True)
    def pytest_testnodedown(self, node: Any, error: object) -> None:
        seen = getattr(node, "workeroutput", {}).get(XDIST_KEY)
        self.lost_a_worker |= error is not None
        if seen:
            self._session.collection.add_from_worker(seen["collected"])
            for test, identities in seen["looked_up"].items():
                self._session.lookup.looked_up.setdefault(test, set()).update(identities)


class Worker:
    def __init__(self, config: pytest.Config, session: Session) -> None:
        self._config, self._session = config, session

    def pytest_sessionfinish(self) -> None:
        """The controller collects nothing itself, but has to know which tests no longer exist."""
        session = self._session
        looked_up = session.lookup.looked_up if session.settings.gating else {}
        seen = {"collected": session.collection.for_controller(), "looked_up": looked_up}
        vars(self._config)["workeroutput"][XDIST_KEY] = seen
