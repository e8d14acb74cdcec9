"""--gpuperf-capture, on a simulated driver."""

import json

import pytest

from pytest_gpuperf.capture import launches
from pytest_gpuperf.capture.events import Launched
from pytest_gpuperf.capture.modules import LoadedKernel

CAPTURE = "--gpuperf-capture=twi"


def write(project, body="y = twice(x)", steps=20000):
    project.tests(
        "from support import library",
        f"""
def test_plain():
    host = np.random.default_rng().standard_normal(4096, dtype="f4")
    x, twice, once = library.array(host), library.Kernel(steps={steps}), library.Kernel("once", 10000, 1)
    {body}
    assert np.array_equal(once(y).get(), 2 * host)
""",
    )


@pytest.mark.parametrize(
    ("body", "steps", "verdict"),
    [
        ("y = twice(x)", 20000, "unchanged"),
        ("y = twice(x, block=512)", 20000, "passed"),
        ("y = twice(x, block=128)", 20000, "regressed"),
        ("y = twice(x)", 21000, "regressed"),
    ],
)
def test_a_kernel_is_gated_on_the_unseeded_memory_that_its_test_gave_it(project, simulated, body, steps, verdict):
    write(project)
    assert project.update(CAPTURE).ends("new").tests[0]["name"] == "twice"
    write(project, body, steps)
    run = project.run(CAPTURE, "--gpuperf-strict").ends(verdict, fails=verdict == "regressed")
    if verdict == "regressed":
        run.says("test_plain (twice)", f"pytest --gpuperf-update {CAPTURE} test_it.py::test_plain")


def test_identical_launches_are_gated_once(project, simulated):
    write(project, "ys = [twice(x) for _ in range(5)]; y = twice(x, block=512)")
    assert [call["name"] for call in project.run(CAPTURE).tests] == ["twice", "twice #2"]


def test_a_launch_faces_the_stored_one_that_is_like_it_whatever_an_autotuner_tries_first(project, simulated):
    write(project)
    project.update(CAPTURE)
    write(project, "twice(x, block=128); y = twice(x)")
    run = project.run(CAPTURE)
    assert [(call["name"], call["verdict"]) for call in run.tests] == [("twice #2", "new"), ("twice", "unchanged")]


def test_a_resized_workspace_is_not_taken_for_new_work(project, simulated):
    write(project, "y = twice(x, more=[library.zeros(64)])")
    project.update(CAPTURE)
    write(project, "y = twice(x, more=[library.zeros(128)])")
    project.run(CAPTURE).ends("inconclusive").says("`<array 3>`, which is gone or has another size")


def test_a_larger_input_is_not_held_to_the_stored_times(project, simulated):
    write(project)
    project.update(CAPTURE)
    write(project, "host = np.tile(host, 4); y = twice(library.array(host))", steps=80000)
    project.run(CAPTURE).ends("inconclusive").says("its stored times are for other values")


def test_a_launch_with_another_block_is_known_by_its_scalars(project, simulated):
    write(project)
    project.update(CAPTURE)
    write(project, "twice(x, size=512, block=128); y = twice(x, block=128)")
    run = project.run(CAPTURE)
    assert [(call["name"], call["verdict"]) for call in run.tests] == [("twice #2", "new"), ("twice", "regressed")]


def test_an_array_that_only_padding_led_to_is_not_missed(project, simulated):
    body = "w = library.zeros(9); y = twice(x, more=[(w.span.start * STALE).to_bytes(24, 'little')])"
    write(project, body.replace("STALE", "1"))
    project.update(CAPTURE)
    write(project, body.replace("STALE", "0"))
    project.run(CAPTURE, "--gpuperf-strict").ends("unchanged")


def test_a_stored_kernel_that_is_no_longer_launched_is_missed(project, simulated):
    write(project, "y = twice(x); library.Kernel('twin')(x)")
    project.update(CAPTURE)
    write(project)
    project.run(CAPTURE).ends("unchanged").says("test_plain no longer launches twin. If that is meant, delete")
    assert project.run(CAPTURE, "--gpuperf-strict").status == 1
    assert project.run("--gpuperf-capture=twice", "--gpuperf-strict").status == 0


def test_renaming_a_kernel_hides_no_slowdown(project, simulated):
    write(project)
    project.update(CAPTURE)
    write(project, "y = library.Kernel('twin', 22000)(x)")
    project.run(CAPTURE).ends("regressed", fails=True).says("added: twin", "removed: twice")
    assert project.update(CAPTURE).ends("new").tests[0]["name"] == "twin"
    project.run(CAPTURE).ends("unchanged")


def test_a_launch_that_cannot_be_replayed_is_inconclusive(project, simulated):
    write(project, "y = twice(x, refusal='it pins memory in L2')")
    project.run(CAPTURE).ends("inconclusive").says("not captured, as it pins memory in L2")


@pytest.mark.parametrize(("entry", "count"), [("_Z5scalem", 2), ("_Z5scaled", 2), ("_Z5scale7Functor", 1)])
def test_a_cpp_kernels_eight_bytes_tell_launches_apart_if_they_are_a_number(entry, count):
    kernel = LoadedKernel(entry, [], [])
    collector = launches.LaunchCollector("scale", lambda storages: None, lambda address: False)
    for value in (10, 10**8):
        launch = Launched(kernel, (1, 1, 1), (1, 1, 1), 0, (value.to_bytes(8, "little"),))
        collector.before(launch)
        collector.after(launch)
    assert len(collector.launches) == count


def test_arrays_have_the_dtypes_of_the_callers_variables(project, simulated):
    write(project)
    project.update(CAPTURE)
    (data,) = project.baselines.values()
    assert [array["dtype"] for array in json.loads(data)["calls"]["twice"]["vendor"]["arrays"]] == ["float32"] * 2


def test_memory_that_holds_nans_does_no_harm(project, simulated):
    write(project, "y = twice(x); twice(x, library.array([np.nan] * 4096), size=8)")
    assert project.run(CAPTURE).verdicts == ["new", "new"]


def test_with_no_match_it_lists_the_kernels(project, simulated):
    write(project)
    run = project.run("--gpuperf-capture=thrice")
    run.says("matches 'thrice'. The tests launched:\n  once\n  twice")
    assert (run.status, project.run("--gpuperf-capture=thrice", "--gpuperf-strict").status) == (0, 1)


def test_an_update_for_one_pattern_keeps_anothers_baseline(project, simulated):
    write(project)
    project.update(CAPTURE)
    project.update("--gpuperf-capture=o?ce")
    assert project.run("--gpuperf-capture=*", "--gpuperf-strict").verdicts == ["unchanged", "unchanged"]


def test_a_run_without_the_option_does_not_miss_the_fixture(project, simulated):
    write(project)
    project.update(CAPTURE)
    assert "no longer uses" not in project.gate().output


def test_a_failing_test_fails_as_it_would_and_records_nothing(project, simulated):
    write(project, "y = twice(twice(x))")
    run = project.run(CAPTURE, "--gpuperf-update")
    assert (run.outcomes, run.tests, project.baselines) == ({"failed": 1}, [], {})
    assert "saw no kernel" not in run.output


def test_a_replay_that_differs_is_not_held_against_the_kernel(project, simulated):
    write(project, "y = library.Kernel('twisted', factor=1, unseen=2)(x)")
    project.run(CAPTURE, "--gpuperf-update").ends("inconclusive").says("not captured, as its replay is wrong")
    assert project.baselines == {}
    project.run(CAPTURE, "--gpuperf-strict").ends("inconclusive", fails=True)


def test_launches_past_the_limit_are_counted(project, simulated, monkeypatch):
    monkeypatch.setattr(launches, "MOST_LAUNCHES", 1)
    write(project, "twice(x, size=1), twice(x, size=2); y = twice(x)")
    project.run(CAPTURE).ends("new").says("has 2 more launches that match")


def test_under_a_profiler_it_says_that_it_cannot_work(project, simulated):
    write(project)
    simulated.why_not_listening = "a profiler holds CUPTI"
    project.run(CAPTURE).ends("invalid", fails=True).says("cannot work, as a profiler holds CUPTI")


def test_with_no_gpu_the_tests_run_and_it_says_that_nothing_was_captured(project):
    project.tests("def test_plain():\n    assert np.ones(1)")
    run = project.run(CAPTURE)
    run.says("needs a GPU, so nothing was captured")
    assert run.outcomes == {"passed": 1}


def test_the_ini_key_makes_no_plain_run_gate(project, simulated):
    write(project)
    project.write("pytest.ini", "[pytest]\ngpuperf_capture = twi\n")
    assert (project.run().verdicts, project.gate().verdicts) == ([], ["new"])


def test_an_empty_pattern_is_refused(project):
    project.run("--gpuperf-capture=").says("the pattern is empty")
