"""What pytest-xdist's controller and its workers tell each other. Nothing here needs a shared file system."""

from collections import Counter
from dataclasses import asdict, dataclass
from typing import TYPE_CHECKING, Any

import pytest

if TYPE_CHECKING:
    from pytest_gpuperf.plugin.session import Session

_KEY = "gpuperf"


@dataclass(frozen=True)
class Assignment:
    """A process's part in the run. One that runs alone has the defaults."""

    slot: int = 0  # among the workers of its machine, which share out that machine's GPUs
    copies: int = 1  # how many times each test runs
    baselines: tuple[str, dict[str, bytes | str]] | None = None  # the folder's name and files, if it is out of reach

    @classmethod
    def of(cls, config: pytest.Config) -> "Assignment":
        return cls(**getattr(config, "workerinput", {}).get(_KEY, {}))


def is_worker(config: pytest.Config) -> bool:
    return hasattr(config, "workerinput")


def _machine(spec: Any) -> str:
    """From an execnet specification, such as ssh=host//chdir=work."""
    return str(spec.ssh or spec.vagrant_ssh or (spec.socket or "").rpartition(":")[0] or spec.via or "")


class Controller:
    def __init__(self, config: pytest.Config, session: "Session") -> None:
        self._config, self._session = config, session
        self._workers: Counter[str] = Counter()
        self._files: dict[str, bytes | str] | None = None
        self.lost_a_worker = False

    @pytest.hookimpl(optionalhook=True)
    def pytest_configure_node(self, node: Any) -> None:
        spec, settings = node.gateway.spec, self._session.settings
        machine, baselines = _machine(spec), None
        self._session.runs_elsewhere |= bool(machine)
        if settings.gating and (machine or spec.chdir):
            self._files = self._files or self._session.lookup.store.files()
            baselines = str(settings.baselines), self._files
        copies = node.workerinput["workercount"] if self._config.getoption("dist") == "each" else 1
        node.workerinput[_KEY] = asdict(Assignment(self._workers[machine], copies, baselines))
        self._workers[machine] += 1

    @pytest.hookimpl(optionalhook=True)
    def pytest_testnodedown(self, node: Any, error: object) -> None:
        seen = getattr(node, "workeroutput", {}).get(_KEY)
        self.lost_a_worker |= error is not None
        if seen:
            self._session.collection.add_from_worker(seen["collected"])
            for test, identities in seen["looked_up"].items():
                self._session.lookup.looked_up.setdefault(test, set()).update(identities)


class Worker:
    def __init__(self, config: pytest.Config, session: "Session") -> None:
        self._config, self._session = config, session

    def pytest_sessionfinish(self) -> None:
        """The controller collects nothing itself, but has to know which tests no longer exist."""
        session = self._session
        if session.settings.gating:
            seen = {"collected": session.collection.children, "looked_up": session.lookup.looked_up}
            vars(self._config)["workeroutput"][_KEY] = seen
