"""A process's part in a run that pytest-xdist distributes."""

from dataclasses import dataclass

import pytest

XDIST_KEY = "gpuperf"  # in what the controller and its workers send each other


@dataclass(frozen=True)
class Share:
    """A process's part in the run. One that runs alone has the defaults."""

    slot: int = 0  # among the workers of its machine, which share out that machine's GPUs
    copies: int = 1  # how many times each test runs
    # If the baselines are out of reach: their folder, the root directory beside it, and their files.
    baselines: tuple[str, str, dict[str, bytes | str]] | None = None

    @classmethod
    def of(cls, config: pytest.Config) -> "Share":
        return cls(**getattr(config, "workerinput", {}).get(XDIST_KEY, {}))


def is_worker(config: pytest.Config) -> bool:
    return hasattr(config, "workerinput")
