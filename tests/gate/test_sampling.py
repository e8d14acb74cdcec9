"""What a sample is, for short kernels and long ones, and how long a race takes."""

import time

import pytest
from support.project import make_stored_times_shorter, twice_test

WARM = twice_test(call="cache='warm'")
IN_PLACE = """
def test_twice(gpuperf):
    x = gpuperf.rng.standard_normal(4096, dtype=np.float32)
    gpuperf(Kernel("twice.cu", "twice")(16, 256, (x, InOut(x), 4096)), reference=2 * x, cache="warm")
"""
REFILLED = """
def test_twice(gpuperf):
    x, between, twice = np.ones(4096, "f4"), Scratch(4096, "f4", fill=0), Kernel("twice.cu", "twice")
    gpuperf([twice(16, 256, (x, between, 4096)), twice(16, 256, (between, Out(4096, "f4"), 4096))], cache="warm")
"""


@pytest.mark.parametrize(
    ("test", "steps", "method"),
    [
        (WARM, 100, "repeated"),
        (twice_test(), 100, "averaged"),
        (IN_PLACE, 100, "averaged"),
        (REFILLED, 100, "averaged"),
        (REFILLED.replace(", fill=0", ""), 100, "averaged"),
        (WARM, 20000, "stream"),
    ],
    ids=["warm", "cold", "InOut", "filled Scratch", "poisoned Scratch", "long"],
)
def test_launches_share_a_graph_only_when_the_cache_is_warm_and_nothing_is_restored(
    project, device, test, steps, method
):
    project.kernel(steps)
    project.tests(test)
    assert {build["method"] for build in project.update().tests[0]["builds"]} == {method}
    project.gate("--gpuperf-strict").ends("unchanged")


def test_five_percent_on_a_two_microsecond_kernel_is_caught(project, device):
    def time_us(steps):
        project.kernel(steps)
        return project.gate("--gpuperf-pipelines=vendor").build()["median_us"]

    project.tests(WARM)
    short_us, long_us = time_us(50), time_us(250)
    steps, slower = (round(50 + 200 * (us - short_us) / (long_us - short_us)) for us in (2.0, 2.1))
    project.kernel(steps)
    assert project.update().build()["median_us"] == pytest.approx(2, rel=0.1)
    project.kernel(slower)
    assert project.gate().ends("regressed", fails=True).build()["ratio"] == pytest.approx(1.05, abs=0.015)


def test_drift_is_looked_for_by_the_method_of_the_stored_times(project, traces):
    project.kernel(1000)
    project.tests(WARM)
    project.update()
    project.edit_baselines(lambda entry: entry["timing"].update(method="stream"))
    stored, traces.samplings = project.baselines, []
    assert project.update().ends("unchanged").build()["baseline_samples_us"] == []
    assert [sampling.method for sampling in traces.samplings[-4:]] == ["repeated", "stream", "stream", "stream"]
    assert project.baselines == stored
    project.edit_baselines(make_stored_times_shorter)
    project.gate().ends("drifted", fails=True)


@pytest.mark.parametrize("method", ["repeated", "of a later release"])
def test_stored_times_whose_method_cannot_be_used_are_not_compared(project, traces, method):
    project.update()
    project.edit_baselines(lambda entry: (make_stored_times_shorter(entry), entry["timing"].update(method=method)))
    project.gate().ends("unchanged").says(f"method, {method}, does not fit")


def test_a_noisy_race_goes_on_for_thousands_of_rounds_until_its_time_is_up(project, traces):
    traces.use_noise("h100/quiet/axpy_tiny/cold/us")
    project.kernel(4000)
    project.update()
    project.kernel(4080)
    started = time.time()
    test = project.gate("--gpuperf-budget=0.5", "--gpuperf-pipelines=vendor").ends("inconclusive").tests[0]
    assert test["builds"][0]["rounds"] > 2000
    assert started + 0.5 < test["timed_at"][0] + 0.5 < test["timed_at"][1] < test["timed_at"][0] + 1.5


def test_a_slow_kernel_is_decided_even_past_the_budget(project, traces):
    project.update()
    project.kernel(22000)
    project.gate("--gpuperf-budget=0.0001").ends("regressed", fails=True)
