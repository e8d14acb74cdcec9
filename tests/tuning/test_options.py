"""What a user may give to a search, and what is refused."""

import sqlite3
from contextlib import closing

import pytest
from support.processes import start_pytest
from support.project import tunable_test

from pytest_gpuperf.pipelines import knobs
from pytest_gpuperf.toolchain.nvcc import Nvcc


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ("--gpuperf-tune --gpuperf-tune-budget=60", "give a time such as 60s or 5min, or a count"),
        ("--gpuperf-tune --gpuperf-tune-budget=1.5trials", "is not a budget"),
        ("--gpuperf-tune --gpuperf-tune-budget=0s", "is not a budget"),
        ("--gpuperf --gpuperf-tune-fast-math", "has no effect without --gpuperf-tune"),
        ("--gpuperf-tune --gpuperf-tune-controls=gone.acf", "there is no file"),
        ("--gpuperf-tune --gpuperf-tune-across --gpuperf-update", "in a run of its own"),
        ("--gpuperf-tune", "GPU"),
    ],
)
def test_bad_options_stop_the_run(project, options, message):
    run = project.run(*options.split())
    assert run.status == pytest.ExitCode.USAGE_ERROR
    run.says(message)


@pytest.mark.parametrize(
    ("macros", "where", "message"),
    [
        ({"A": []}, None, "the macro A needs a list"),
        ({"A": 4}, None, "the macro A needs a list"),
        ({"A": {1, 2}}, None, "with its default first"),
        ({"A B": [1]}, None, "is not the name of a macro"),
        ({}, None, "`macros` must be a dict"),
        ({"A": [1, 2]}, "lambda A: A > 1", "`where` refuses the first values"),
        ({"A": [1, 2]}, "lambda B: B", "`where` failed for A=1: TypeError"),
        ({"BLOCK": [0, 256]}, None, "function failed for BLOCK=0: ZeroDivisionError"),
    ],
)
def test_a_bad_tunable_is_explained(project, macros, where, message):
    project.tests(tunable_test(macros, where=where))
    run = project.run()
    assert run.status == 1
    run.says(message)


def test_macros_whose_launch_cannot_be_made_cost_one_trial_each(project, device, only_macros):
    project.tests(tunable_test({"BLOCK": [256, 0, 2048]}))
    assert project.tune().search["trials"]["unbuilt"] == 2


def test_arrays_that_are_made_anew_for_each_trial_are_refused(project, traces, only_macros):
    project.tests(tunable_test({"BLOCK": [256, 128]}).replace("(x, y, x.size)", "(x + 0, y, x.size)"))
    project.tune().says("could not be built", "BLOCK = 128")


@pytest.mark.parametrize(
    ("storage", "message"),
    [("nonsense://user:secret@/trials", "nonsense://user:***@/trials"), ("damaged.log", "delete it")],
)
def test_storage_that_cannot_be_used_is_explained(project, traces, storage, message):
    project.write("damaged.log", "not a journal\nat all\n")
    run = project.run("--gpuperf-tune", f"--gpuperf-tune-storage={storage}")
    run.says("cannot keep the trials", message)
    assert run.status == 1
    assert "secret" not in "".join(line for line in run.output.splitlines() if "cannot keep" in line)


def test_two_runs_share_a_study_in_a_database(project, trace_worker):
    options = "--gpuperf-tune", "--gpuperf-tune-storage=sqlite:///trials.db"
    project.tune(options[1], "--gpuperf-tune-budget=1trial", subprocess=True)
    runs = [start_pytest(project, *options, "--gpuperf-tune-budget=12trials") for _ in range(2)]
    outputs = [run.communicate()[0] for run in runs]
    assert [run.returncode for run in runs] == [0, 0], outputs
    with closing(sqlite3.connect(project.path / "trials.db")) as database:
        ((studies, trials),) = database.execute("select count(distinct study_id), count(*) from trials")
    assert studies == 1
    assert 12 <= trials < 20


def test_a_controls_file_needs_a_toolkit_that_reads_it(project, traces, monkeypatch):
    monkeypatch.setattr(knobs, "_CONTROLS_SINCE", (99,))
    project.write("mine.acf", b"\0")
    run = project.run("--gpuperf-tune", "--gpuperf-tune-controls=mine.acf").ends("invalid", fails=True)
    run.says("needs the ptxas of CUDA 13.3 or later")


def test_a_controls_file_reaches_ptxas_and_the_recipe(project, traces, only_macros, empty_cache, monkeypatch):
    """Only NVIDIA's tuner writes real ones. This stand-in for ptxas takes the file for a number of steps."""
    real = Nvcc.run

    def run(nvcc, arguments, folder):
        given = [word for word in arguments if word.startswith("-Xptxas=--apply-controls=")]
        if given:
            steps = int((folder / given[0].rpartition("=")[2]).read_text())
            ptx = folder / "unit.ptx"
            ptx.write_text(ptx.read_text().replace("94, 32, 78, 0,", f"94, {steps % 256}, {steps // 256}, 0,"))
        return real(nvcc, [word for word in arguments if word not in given], folder)

    monkeypatch.setattr(Nvcc, "run", run)
    monkeypatch.setattr(knobs, "_CONTROLS_SINCE", (13,))
    project.write("my $controls.acf", "10000")
    found = project.tune("--gpuperf-tune-controls=my $controls.acf", "--gpuperf-update").search
    assert found["settings"] == {"ptxas --apply-controls": "my $controls.acf"}
    project.write("my $controls.acf", "15000")
    project.gate().ends("regressed", fails=True)
