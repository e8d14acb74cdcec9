import json
import os

import pytest
from support import DATA
from support.project import twice_test

from pytest_gpuperf.baselines.format import dumps, loads
from pytest_gpuperf.model.hardware import Hardware

TWO_TESTS = twice_test("test_one"), twice_test("test_two", n=2048)


def test_a_second_update_changes_no_byte(project, device):
    project.update()
    before = project.baselines
    project.update().ends("unchanged")
    assert project.baselines == before != {}


def test_only_an_update_writes(project, traces):
    project.gate().ends("new")
    assert not (project.path / "baselines").exists()


def test_updating_one_test_leaves_the_others(project, device):
    project.tests(*TWO_TESTS)
    project.update()
    before = project.baselines
    project.kernel(22000)
    project.update("-k", "one", "--gpuperf-prune")
    assert [before[path] == data for path, data in project.baselines.items()] == [False, True]


def test_a_wrong_result_is_never_stored(project, device):
    project.update()
    before = project.baselines
    project.kernel(factor=3)
    project.run("--gpuperf-update").ends("wrong", fails=True)
    project.tests(twice_test(after="assert (result[y] == 2 * x).all()").replace("reference=2 * x,", ""))
    run = project.run("--gpuperf-update")
    assert (run.outcomes, run.build()["recorded"]) == ({"failed": 1}, False)
    assert project.baselines == before


def test_two_branches_that_update_different_tests_merge(project, traces):
    git = project.git
    project.tests(*TWO_TESTS)
    project.update()
    git("init", "-b", "base"), git("add", "baselines"), git("commit", "-m", "base")
    project.kernel(22000)
    for test in ("one", "two"):
        git("checkout", "-b", test, "base")
        project.update("-k", test)
        git("commit", "-am", test)
    git("merge", "--no-edit", "one")
    assert project.gate().verdicts == ["unchanged"] * 2


def test_named_calls_have_baselines_of_their_own_and_dropped_ones_go(project, traces):
    second = "gpuperf(twice(8, 256, (x[:2048], Out(2048, 'f4'), 2048)), name='half')"
    project.tests(twice_test(after=second))
    project.update()
    assert [(test["name"], test["verdict"]) for test in project.gate().tests] == [
        (None, "unchanged"),
        ("half", "unchanged"),
    ]
    project.tests(twice_test())
    project.update()
    assert [list(json.loads(data)["calls"]) for data in project.baselines.values()] == [[""]]


def test_orphans_are_listed_and_only_pruning_removes_them(project, traces):
    project.tests(*TWO_TESTS)
    project.tests(twice_test("test_three", n=1024), name="test_other.py")
    project.update()
    project.tests(TWO_TESTS[0])
    (project.path / "test_other.py").unlink()
    project.update().says("test_it.py::test_two no longer exists", "test_other.py::test_three no longer exists")
    assert len(project.baselines) == 3
    project.run("--gpuperf-prune").says("Removed")
    assert len(project.baselines) == 1


@pytest.mark.parametrize(
    ("other_file", "args"),
    [
        (None, ["test_it.py::test_one"]),
        (None, ["--deselect", "test_other.py"]),
        ("syntax error", ["--continue-on-collection-errors"]),
        ("import pytest\npytest.importorskip('missing')", []),
    ],
)
def test_pruning_spares_tests_that_were_only_not_run(project, other_file, args):
    project.tests(*TWO_TESTS)
    project.tests(twice_test("test_three", n=1024), name="test_other.py")
    project.update()
    if other_file:
        project.write("test_other.py", other_file)
    project.run("--gpuperf-prune", *args)
    assert len(project.baselines) == 3


def test_a_write_that_fails_leaves_the_old_baseline_whole(project, monkeypatch):
    def disk_full(descriptor):
        raise OSError(28, "No space left on device")

    project.update()
    before = project.baselines
    project.kernel(21000)
    monkeypatch.setattr(os, "fsync", disk_full)
    project.run("--gpuperf-update").says("cannot write the baseline", "No space left")
    assert project.baselines == before


def test_a_format_1_baseline_opens_whole():
    data = (DATA / "baseline-format-1.json").read_bytes()
    baseline = loads(data)
    assert len(baseline.calls[""]["vendor"].timing.samples_us) == 16
    assert json.loads(dumps(baseline))["calls"] == json.loads(data)["calls"]


def test_a_renamed_tests_baseline_for_other_hardware_survives_pruning(project, traces):
    project.update(), project.update("--gpuperf-device=cpu")
    project.tests(twice_test("test_renamed"))
    project.write("twice.cu", "does not compile")
    project.run("--gpuperf-prune").says("Nothing was pruned")
    project.kernel()
    project.update("--gpuperf-device=cpu")
    project.run("--gpuperf-prune", "--gpuperf-device=cpu").says("Removed baselines/no-gpu", "now serves")
    project.kernel(30000)
    project.gate().ends("regressed", fails=True)


def test_nothing_is_pruned_when_the_tests_lie_outside_the_root_directory(project):
    project.write("config/pytest.ini", "[pytest]")
    project.tests(twice_test("test_three", n=1024), name="test_other.py")
    project.update("-c", "config/pytest.ini", "--gpuperf-baselines=baselines", ".")
    run = project.run("-c", "config/pytest.ini", "--gpuperf-baselines=baselines", "--gpuperf-prune", "test_it.py")
    run.says("outside pytest's root directory")
    assert len(project.baselines) == 2


def test_beating_another_cards_binary_does_not_replace_this_cards_baseline(project, traces):
    project.kernel(40000)
    project.update()
    traces.hardware = Hardware("NVIDIA Trace 2", "sm_90", 132)
    project.kernel(20000)
    project.update()
    project.kernel(30000)
    project.run("--gpuperf-update=new", "--gpuperf-against=trace-1-132sm").ends("improved")
    project.gate().ends("regressed", fails=True)


def test_a_call_that_gains_a_name_is_new_and_says_which_names_are_stored(project):
    project.update()
    project.tests(twice_test(call="name='first'"))
    project.gate().ends("new").says("no call with name='first', only with None")


@pytest.mark.skipif(pytest.version_tuple < (9,), reason="subtests came with pytest 9")
def test_a_failed_subtest_stores_nothing(project):
    project.tests(twice_test(after="with subtests.test(): assert False").replace("(gpuperf)", "(gpuperf, subtests)"))
    assert project.run("--gpuperf-update").status == 1
    assert not project.baselines


def test_a_test_whose_fixture_fails_at_teardown_records_nothing(project):
    project.tests("@pytest.fixture(autouse=True)\ndef audit():\n    yield\n    assert False", twice_test())
    run = project.run("--gpuperf-update").ends("new", fails=True)
    assert (run.build()["recorded"], project.baselines) == (False, {})
    run.says("no baseline was written, as the test did not pass")
