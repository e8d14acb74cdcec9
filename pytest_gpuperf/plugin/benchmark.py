"""Hands GPU samples to pytest-benchmark, through its public API."""

import pytest

from pytest_gpuperf.model.array_types import Floats
from pytest_gpuperf.plugin.share import is_worker

# With none of these, it would only print a second table.
_WANTS_SAMPLES = ("json", "save", "autosave", "compare", "histogram", "enable")


def share_samples(request: pytest.FixtureRequest, times_us: Floats, hardware: str) -> None:
    """It holds one series a test, and none under pytest-xdist."""
    config = request.config
    wanted = any(config.getoption(f"benchmark_{name}", None) for name in _WANTS_SAMPLES)
    unavailable = config.getoption("benchmark_skip", False) or is_worker(config)
    if not wanted or unavailable or "benchmark" in request.fixturenames:
        return
    remaining, now_s = iter(times_us), 0.0

    def gpu_events() -> float:
        return now_s

    def replay_one_sample() -> None:
        nonlocal now_s
        now_s += float(next(remaining, 0.0)) / 1e6

    own = request.node.get_closest_marker("benchmark")
    request.node.add_marker(pytest.mark.benchmark(**{**(own.kwargs if own else {}), "timer": gpu_events}), append=False)
    benchmark = request.getfixturevalue("benchmark")
    benchmark.extra_info.update(hardware=hardware, build="vendor")
    benchmark.pedantic(replay_one_sample, rounds=len(times_us))
