"""Runs on several workers, and several runs on one card."""

import json
import shutil

import pytest
from support.processes import overlaps, start_pytest
from support.project import twice_test
from support.trace_device import twice_source

VENDOR = "--gpuperf-pipelines=vendor"
SUITE = """
@pytest.mark.parametrize("copy", range(2))
@pytest.mark.parametrize("name", ["same", "slower", "faster", "wrong"])
def test_kernel(gpuperf, name, copy):
    x = gpuperf.rng.standard_normal(4096, dtype=np.float32) + copy
    gpuperf(Kernel(f"{name}.cu", "twice")(16, 256, (x, Out(4096, "f4"), 4096)), reference=2 * x)
"""
VERDICTS = [verdict for verdict in ("unchanged", "regressed", "improved", "wrong") for _ in range(2)]


@pytest.fixture
def suite(project):
    def edit():
        project.write("slower.cu", twice_source(22000))
        project.write("faster.cu", twice_source(18000))
        project.write("wrong.cu", twice_source(factor=3))

    project.tests(SUITE)
    for name in ("same", "slower", "faster", "wrong"):
        project.write(f"{name}.cu", twice_source())
    return edit


def logged_spans(log, card):
    lines = map(str.split, log.read_text().splitlines())
    return [(float(start), float(end), pid) for index, pid, start, end in lines if int(index) == card]


def test_four_workers_give_the_verdicts_of_one_and_take_turns_on_the_card(project, worker, suite, monkeypatch):
    monkeypatch.setenv("TRACE_LOG", str(project.path / "log"))
    assert project.update(VENDOR, "-n", "4", subprocess=True).verdicts == ["new"] * 8
    assert len(project.baselines) == 8
    suite()
    parallel, serial = (project.gate(VENDOR, "-n", workers, subprocess=True) for workers in "40")
    assert parallel.verdicts == serial.verdicts == VERDICTS, parallel.output
    parallel.says("gpuperf: 2 wrong, 2 regressed, 2 improved, 2 unchanged.")
    if len({test["gpu"] for test in parallel.tests}) == 1:
        assert not overlaps(test["timed_at"] for test in parallel.tests[:6])
    if worker == "stand-in":
        assert not overlaps(logged_spans(project.path / "log", 0))


def test_separate_runs_take_turns_whatever_their_temporary_folders(project, worker):
    project.kernel(200_000)
    project.tests(*(twice_test(f"test_{number}") for number in range(12)))
    folders = [project.write(f"{run}/keep", "").parent for run in "ab"]
    runs = [start_pytest(project, "--gpuperf", VENDOR, f"--gpuperf-json={f}/r.json", TMPDIR=str(f)) for f in folders]
    outputs = [run.communicate()[0] for run in runs]
    assert [run.returncode for run in runs] == [0, 0], outputs
    assert not overlaps(test["timed_at"] for f in folders for test in json.loads((f / "r.json").read_text())["tests"])


def test_workers_spread_over_the_cards_and_each_is_judged_on_its_own(project, trace_worker, monkeypatch):
    monkeypatch.setenv("TRACE_GPUS", "2")
    project.update(VENDOR, subprocess=True)
    monkeypatch.setenv("TRACE_GPUS", "1,2")
    project.kernel(22000)
    run = project.gate(VENDOR, "--dist=each", "--tx=2*popen", subprocess=True)
    assert sorted((test["gpu"], test["hardware"], test["verdict"]) for test in run.tests) == [
        ("trace0", "trace-1-132sm", "new"),
        ("trace1", "trace-2-132sm", "regressed"),
    ]


def test_the_chance_of_a_false_alarm_is_shared_by_the_whole_run(project):
    project.write("conftest.py", SPY)
    project.tests(*(twice_test(f"test_{number}") for number in range(4)))
    for options, runs in ((["-n", "2"], 4), (["--dist=each", "--tx=2*popen"], 8)):
        project.write("alphas", "")
        project.gate(VENDOR, "--gpuperf-device=cpu", *options, subprocess=True)
        assert list(map(float, (project.path / "alphas").read_text().split())) == [0.005 / runs] * runs


SPY = """
from pytest_gpuperf.gate.run import Gate
run = Gate.run
def spy(self, request, hardware):
    with open("alphas", "a") as file:
        file.write(f"{request.alpha}\\n")
    return run(self, request, hardware)
Gate.run = spy
"""


@pytest.fixture
def remote(project, trace_worker, tmp_path_factory):
    """Runs on a worker that has a copy of the sources in a folder of its own, and no baselines."""
    folder = tmp_path_factory.mktemp("remote")

    def run(*args):
        for path in (path for pattern in ("*.py", "*.cu", "*.ini") for path in project.path.glob(pattern)):
            shutil.copy(path, folder)
        result = project.run(VENDOR, "--dist=load", f"--tx=popen//chdir={folder}", *args, subprocess=True)
        assert not (folder / "baselines").exists()
        return result

    return run


def test_a_remote_worker_gets_the_baselines_and_sends_back_what_it_records(project, remote):
    assert remote("--gpuperf-update").ends("new").build()["recorded"]
    assert [path.parent.name for path in project.baselines] == ["trace-1-132sm"]
    project.kernel(22000)
    remote("--gpuperf").ends("regressed", fails=True)
    (path,) = project.baselines
    path.write_text("")
    remote("--gpuperf-update").ends("invalid", fails=True).says(f"{path}: it is empty")


def test_so_it_does_with_recipes(project, remote):
    assert remote("--gpuperf-tune", "--gpuperf-tune-budget=1trial").search["winner"] == "vendor"
    assert project.recipe_path.parent.parent.name == "trace-1-132sm"
    assert remote("--gpuperf").build("optimized")["recipe"]["is_applied"]


def test_a_baseline_from_a_remote_worker_that_cannot_be_written_fails_the_run(project, remote):
    project.write("baselines/trace-1-132sm", "a file where the folder belongs")
    run = remote("--gpuperf-update")
    run.says("ERROR: cannot write the baseline")
    assert run.status != 0
    assert not run.build()["recorded"]


def test_pruning_under_xdist_removes_only_what_no_worker_collected(project):
    project.tests(twice_test("test_kept"), twice_test("test_gone", n=2048), twice_test("test_old_name", n=1024))
    project.update(VENDOR)
    project.tests(twice_test("test_kept"), twice_test("test_new_name", n=1024))
    run = project.run(VENDOR, "--gpuperf-prune", "--gpuperf-device=cpu", "-n", "2", "-k", "new", subprocess=True)
    run.ends("unchanged").says("test_gone no longer exists", "now serves test_it.py::test_new_name")
    assert sorted(path.name.split("-")[1] for path in project.baselines) == ["test_kept", "test_old_name"]


def test_a_group_is_no_part_of_a_tests_id(project):
    project.tests("@pytest.mark.xdist_group('g')" + twice_test())
    project.update(VENDOR)
    project.gate(VENDOR, "--gpuperf-device=cpu", "-n", "1", "--dist=loadgroup", subprocess=True).ends("unchanged")


def test_a_card_chosen_while_tests_are_collected_is_the_one_used(project, trace_worker):
    project.tests("import os; os.environ['TRACE_GPUS'] = '7'", twice_test())
    assert project.gate(VENDOR, subprocess=True).tests[0]["hardware"] == "trace-7-132sm"


def test_nothing_is_pruned_when_a_workers_collection_fails(project):
    project.update(VENDOR)
    (project.path / "test_it.py").unlink()
    project.tests("import missing", twice_test(), name="test_moved.py")
    project.run("--gpuperf-prune", "-n", "2", subprocess=True).says("Nothing was pruned: test_moved.py")
    assert len(project.baselines) == 1


def test_a_remote_copy_of_the_tests_decides_no_pruning(project, remote):
    run = remote("--gpuperf-prune")
    assert run.status == pytest.ExitCode.USAGE_ERROR
    run.says("Run it here")


def test_a_remote_worker_that_would_give_other_ids_is_refused(project, tmp_path_factory):
    project.update(VENDOR)
    options = [
        "--gpuperf-device=cpu",
        "--dist=load",
        f"--tx=popen//chdir={tmp_path_factory.mktemp('far')}",
        "--rsyncdir=.",
    ]
    run = project.gate(VENDOR, *options, subprocess=True)
    assert (run.status, run.tests) == (pytest.ExitCode.USAGE_ERROR, [])
    run.says("another root directory", "absolute path")
    project.gate(VENDOR, *options, str(project.path), subprocess=True).ends("unchanged")


def test_a_lock_that_cannot_be_taken_is_said_plainly(project, trace_worker):
    run = project.gate("-o", "gpuperf_lock_dir=/proc/nope", subprocess=True)
    run.says("cannot take the GPU's lock", "gpuperf_lock_dir")
    assert (run.outcomes, "session.py" in run.output) == ({"errors": 1}, False)
