"""A process's part in a run that pytest-xdist distributes."""

from dataclasses import dataclass, replace

import pytest

XDIST_KEY = "gpuperf"  # in what the controller and its workers send each other
FIXED_SLOT = pytest.StashKey[int]()  # in a run that must use the GPU of the run that started it
FIRST_ENVIRONMENT = pytest.StashKey[dict[str, str]]()  # before any conftest.py was imported
RAN_TO_THE_END = (pytest.ExitCode.OK, pytest.ExitCode.TESTS_FAILED, pytest.ExitCode.NO_TESTS_COLLECTED)


@dataclass(frozen=True)
class Share:
    """A process's part in the run. One that runs alone has the defaults."""

    slot: int = 0  # among the workers of its machine, which share out that machine's GPUs
    copies: int = 1  # how many times each test runs
    # If the baselines are out of reach: their folder, the root directory beside it, and their files.
    baselines: tuple[str, str, dict[str, bytes | str]] | None = None
    first_environment: dict[str, str] | None = None  # the controller's, for a worker beside it that may build a base

    @classmethod
    def of(cls, config: pytest.Config) -> "Share":
        share = cls(**getattr(config, "workerinput", {}).get(XDIST_KEY, {}))
        return replace(share, slot=config.stash.get(FIXED_SLOT, share.slot))


def is_worker(config: pytest.Config) -> bool:
    return hasattr(config, "workerinput")
