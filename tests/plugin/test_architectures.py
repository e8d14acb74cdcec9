"""A run for several architectures."""

from support.project import twice_test

ARGUMENTS = "--gpuperf-arch=sm_75,sm_90,sm_120", "--gpuperf-pipelines=vendor"
SIZED_TO_THE_CARD = """
def test_twice(gpuperf):
    x = gpuperf.rng.standard_normal(256, dtype=np.float32)
    if gpuperf.device.arch in {skipped}:
        pytest.skip("not for this one")
    print("turn", gpuperf.device.arch, gpuperf.device.sm_count, x[0])
    gpuperf(Kernel("twice.cu", "twice")(gpuperf.device.sm_count, 256, (x, Out(256, np.float32), 256)))
"""


def hardware_of(run):
    return [test["hardware"].removeprefix("no-gpu-") for test in run.tests]


def test_a_test_that_asks_for_its_device_gets_each_and_can_skip_some(project):
    project.tests(SIZED_TO_THE_CARD.format(skipped=["sm_75"]))
    run = project.update(*ARGUMENTS)
    assert (hardware_of(run), run.outcomes) == (["sm_90", "sm_120"], {"passed": 1})
    turns = [line.split()[1:] for line in run.output.splitlines() if line.startswith("turn ")]
    assert turns == [["sm_90", "132", turns[0][2]], ["sm_120", "170", turns[0][2]]]
    assert project.gate("--gpuperf-arch=sm_120", ARGUMENTS[1]).verdict == "unchanged"


def test_it_is_skipped_only_if_it_skips_them_all(project):
    project.tests(SIZED_TO_THE_CARD.format(skipped=["sm_75", "sm_90", "sm_120"]))
    assert project.gate(*ARGUMENTS).outcomes == {"skipped": 1}


def test_any_other_test_runs_once(project):
    project.tests(twice_test(after="print('turn')"))
    run = project.gate(*ARGUMENTS)
    assert (hardware_of(run), run.output.splitlines().count("turn")) == (["sm_75", "sm_90", "sm_120"], 1)


def test_a_call_before_the_question_is_reported_once_and_a_later_turn_can_fail(project):
    project.tests(twice_test(after="assert gpuperf.device.arch != 'sm_120'"))
    run = project.run("--gpuperf-update", *ARGUMENTS)
    assert (hardware_of(run), run.outcomes, project.baselines) == (["sm_75", "sm_90", "sm_120"], {"failed": 1}, {})


def test_a_fixture_that_asks_is_told_that_it_runs_once(project):
    asking = "@pytest.fixture(autouse=True)\ndef sms(gpuperf): return gpuperf.device.sm_count"
    project.tests(asking, twice_test())
    project.gate(*ARGUMENTS).says("A fixture reads gpuperf.device")
