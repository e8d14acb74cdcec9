"""Timed runs leave nothing for each other, and times that were stored before that still judge fairly."""

import numpy as np
import pytest

CALLABLES = """
from pytest_gpuperf import Function

def taking(us):
    def scale(x):
        return 2 * x
    scale.us = us
    return Function(scale)

def test_it(gpuperf):
    x = gpuperf.rng.standard_normal(4096, dtype=np.float32)
    gpuperf(taking({us})(x), variants={variants}, reference=2 * x)
"""


def record_without_isolation(project, traces, factor):
    """The main subject then takes `factor` times as long as it does in an isolated run."""

    def slowed(program, times_us, is_isolated=False):
        is_main = not (program.host_call and program.host_call.variant)
        return factor * times_us if is_main and not is_isolated else times_us

    traces.use_no_noise()
    traces.slowed = slowed
    project.update()
    project.edit_baselines(lambda entry: entry["timing"].pop("isolated"))
    traces.slowed = lambda program, times_us: slowed(program, times_us, traces.samplings[-1].is_isolated)


@pytest.mark.parametrize("factor", [0.8, 1.3])
def test_a_stored_binary_has_not_drifted(project, traces, factor):
    record_without_isolation(project, traces, factor)
    run = project.gate("--gpuperf-strict").ends("unchanged")
    assert run.build()["median_us"] == pytest.approx(200)


@pytest.mark.parametrize("variants", ["{}", "{'other': taking(300)(x)}"], ids=["samples", "ratio"])
@pytest.mark.parametrize("factor", [0.8, 1.3])
@pytest.mark.parametrize(("us", "verdict"), [(200, "passed"), (230, "regressed")])
def test_a_callable_is_sampled_as_its_stored_times_were(project, traces, variants, factor, us, verdict):
    project.tests(CALLABLES.format(us=200, variants=variants))
    record_without_isolation(project, traces, factor)
    project.tests(CALLABLES.format(us=us, variants=variants))
    assert project.gate().build()["verdict"] == verdict


def test_old_times_that_a_set_aside_has_helped_convict_nobody(project, traces):
    setting_aside = CALLABLES.replace("scale.us = us", "scale.us = scale.sets_aside = us")
    project.tests(setting_aside.format(us=150, variants="{}"))
    record_without_isolation(project, traces, 1)
    project.tests(setting_aside.format(us=200, variants="{}"))
    project.gate().ends("inconclusive")
    project.update()
    project.gate("--gpuperf-strict").ends("passed")


def test_after_an_update_every_sample_is_isolated(project, traces):
    record_without_isolation(project, traces, 1.3)
    project.update()
    traces.samplings.clear()
    project.gate("--gpuperf-strict").ends("unchanged")
    assert all(sampling.is_isolated for sampling in traces.samplings)


def test_a_timed_run_that_is_wrong_fails_and_is_not_recorded(project, traces):
    traces.timed = lambda program, outputs: {"y": outputs["y"] * np.float32(1.01)}
    run = project.run("--gpuperf-update").ends("wrong", fails=True)
    run.says("right at first, but not in every timed run: `y` differs from the reference")
    assert not project.baselines


def test_a_timed_run_that_is_only_rounded_otherwise_passes(project, traces):
    traces.timed = lambda program, outputs: {"y": np.nextafter(outputs["y"], np.float32(0))}
    assert project.gate().ends("new").build()["repeatable"] is False
