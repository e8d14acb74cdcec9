"""A card that others use, or that is throttled."""

import pytest
from neighbour import busy_card
from support.project import make_stored_times_shorter, twice_test

from pytest_gpuperf.devices.protocol import Conditions

BUSY = Conditions(("another process took half of the card's time",), 1980)


@pytest.fixture(params=["traces", pytest.param("gpu", marks=[pytest.mark.gpu, pytest.mark.alone])])
def disturb(request):
    """From when it is called, until the test ends."""
    device, neighbour = request.getfixturevalue(request.param), busy_card()

    def start():
        if request.param == "traces":
            device.state = BUSY
            device.use_noise("h100/busy/gemm/cold/us")
        else:
            neighbour.__enter__()
            request.addfinalizer(lambda: neighbour.__exit__(None, None, None))

    return start


def test_on_a_busy_card_a_decided_race_stands_and_nothing_drifts_or_is_recorded(project, disturb):
    project.update()
    project.edit_baselines(make_stored_times_shorter)
    stored = project.baselines
    disturb()
    project.gate().ends("unchanged").says("the card is busy", "another process took")
    project.kernel(22000)
    project.gate().ends("regressed", fails=True)
    run = project.run("--gpuperf-update").ends("regressed", fails=True)
    run.says("not recorded, as the card was disturbed", "On a quiet one: pytest --gpuperf-update")
    assert (run.build()["recorded"], run.build()["withheld"]) == (False, True)
    project.kernel(15000)
    project.run("--gpuperf-update=new").ends("improved")
    project.tests(twice_test("test_renamed"), twice_test("test_new", n=2048))
    assert project.update().verdicts == ["improved", "inconclusive"]
    assert project.baselines == stored


def test_a_race_that_stays_open_names_the_disturbance(project, traces):
    project.update()
    project.kernel(20400)
    traces.state = BUSY
    run = project.gate("--gpuperf-budget=0.1").ends("inconclusive")
    run.says("the card was disturbed: another process")
    assert run.tests[0]["disturbances"] == list(BUSY.disturbances)


def test_a_recording_that_was_withheld_fails_under_strict(project, traces):
    traces.state = BUSY
    project.run("--gpuperf-update", "--gpuperf-strict").ends("inconclusive", fails=True)


def test_an_update_with_nothing_to_record_is_not_troubled(project, traces):
    project.update()
    traces.state = BUSY
    project.update("--gpuperf-strict").ends("unchanged")


def test_a_power_cap_excuses_drift_unless_the_limit_was_changed(project, traces):
    traces.environment["power_limit_w"] = "700"
    project.update()
    project.edit_baselines(make_stored_times_shorter)
    traces.state = Conditions((), 1500, power_capped=True)
    project.gate().ends("unchanged").says("the power cap held the clock at 1500 MHz, against 1980")
    traces.environment["power_limit_w"] = "350"
    project.gate().ends("drifted", fails=True)
    assert project.update().build()["recorded"]


def test_one_disturbed_call_keeps_the_whole_test_from_being_written(project, traces):
    second = "gpuperf(twice(8, 256, (x[:2048], Out(2048, 'f4'), 2048)), name='{}')"
    project.tests(twice_test(after=second.format("old")))
    project.update()
    stored, states = project.baselines, iter([traces.state, BUSY] * 2)
    traces.conditions = lambda: next(states)
    project.kernel(15000)
    for name in ("test_twice", "test_renamed"):
        project.tests(twice_test(name, after=second.format("new")))
        run = project.update("--gpuperf-prune")
        assert [(run.build(test=n)["recorded"], run.build(test=n)["withheld"]) for n in (0, 1)] == [(False, True)] * 2
        assert project.baselines == stored
