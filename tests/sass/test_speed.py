import numpy as np
import pytest
from lifting import LENGTHS, cpu_seconds, lifting_seconds, simulator_seconds

pytestmark = [pytest.mark.nightly, pytest.mark.alone]


def test_the_time_to_lift_grows_about_in_proportion(tmp_path):
    (small, few_s, _), (large, many_s, _) = (lifting_seconds(length, tmp_path) for length in (LENGTHS[0], LENGTHS[2]))
    assert 4 * 1800 < 4 * small < large
    assert sum(many_s.values()) / large < 2 * sum(few_s.values()) / small


def test_the_cpu_device_is_over_100_times_faster_than_numbas_simulator(tmp_path, monkeypatch):
    monkeypatch.setenv("NUMBA_ENABLE_CUDASIM", "1")
    a, b = np.random.default_rng(0).standard_normal((2, 64, 64), dtype=np.float32)
    assert simulator_seconds(a, b) > 100 * cpu_seconds(a, b.copy(), tmp_path)[1]
