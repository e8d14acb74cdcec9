"""Triton may choose any configuration of @triton.autotune, so each must be right."""

import pytest
from support.triton_project import triton_test, twice_triton

VENDOR = "--gpuperf-pipelines=vendor"


def tuned(*blocks, spoil="", hook="None"):
    configs = f"[triton.Config({{'BLOCK': b}}, pre_hook={hook}) for b in {blocks}]"
    return twice_triton(decorator=f"@triton.autotune({configs}, key=[])", spoil=spoil)


@pytest.mark.parametrize("blocks", [(256, 128), (128, 256)])
def test_a_wrong_configuration_fails_wherever_it_stands(project, checked_on, blocks):
    project.tests(tuned(*blocks), triton_test(launch="", grid="16"))
    run = project.run("--gpuperf-update", VENDOR).ends("wrong", fails=True)
    run.says("element 2048 of `y` was never written")
    assert ("twice with @triton.autotune's configuration BLOCK=128" in run.output) == (blocks[0] == 256)
    assert not project.baselines


def test_right_ones_pass_and_only_the_first_is_stored(project, checked_on):
    project.tests(tuned(256, 128), triton_test(launch=""))
    assert "not checked" not in project.update(VENDOR).output
    project.tests(tuned(256, 512), triton_test(launch=""))
    project.gate(VENDOR).ends("unchanged")


def test_a_keyword_rules_the_others_out(project, cpu):
    project.tests(tuned(256, 128), triton_test(launch="BLOCK=256", grid="16"))
    project.run(VENDOR).ends("passed")


@pytest.mark.parametrize(
    ("obstacle", "said"),
    [
        ({"spoil": "tl.static_assert(BLOCK > 128)"}, "does not compile"),
        ({"hook": "None if b > 128 else id"}, "pre_hook"),
    ],
)
def test_one_that_cannot_be_built_is_named_and_fails_nothing(project, cpu, obstacle, said):
    project.tests(tuned(256, 128, **obstacle), triton_test(launch="", grid="16"))
    (note,) = project.run(VENDOR, "--gpuperf-strict").ends("passed").build()["notes"]
    assert ("BLOCK=128" in note, "was not checked" in note, said in note) == (True, True, True)


def test_one_that_would_stop_the_autotuner_fails(project, cpu):
    project.tests(tuned(256, 128, spoil="if BLOCK == 128: undefined"), triton_test(launch=""))
    project.run(VENDOR).ends("crashed", fails=True).says("configuration BLOCK=128", "NameError")
