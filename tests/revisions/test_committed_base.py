"""--gpuperf-base, where the revision has baselines for this hardware."""

import pytest
from support.children import CONFTEST
from support.history import spilling_source
from support.project import make_stored_times_shorter, twice_test

from pytest_gpuperf.settings import is_like

BASE, STRICT = "--gpuperf-base=main", "--gpuperf-strict"


@pytest.fixture
def branch(project, traces, history):
    project.update()
    history.start_branch()


def test_a_slowdown_that_the_branch_recorded_fails_until_it_is_accepted(project, branch, history):
    project.kernel(21200)
    project.update().says("Accepted:", "1 regressed (1 accepted)")
    history.commit("Slower")
    project.gate().ends("unchanged")

    run = project.run(BASE).ends("regressed", fails=True)
    assert run.build()["ratio"] == pytest.approx(1.06, abs=0.01)
    run.says("1 regressed against main (", "add --gpuperf-accept=test_it.py::test_twice")
    assert "--gpuperf-update" not in run.output
    project.run(BASE, "--gpuperf-accept=other").ends("regressed", fails=True).says("no test that ran is like 'other'")

    run = project.run(BASE, STRICT, "--gpuperf-accept=other", "--gpuperf-accept=it*twice").ends("regressed")
    assert (run.build()["accepted"], run.build()["failed"], run.tests[0]["base"][:4]) == (True, False, "main")
    assert run.output.partition("= gpuperf =")[2].splitlines()[1] == "Accepted:"
    assert history.children_that("started") == 0


@pytest.mark.parametrize(
    ("pattern", "accepted"),
    [
        ("gemm", "t.py::test_gemm t.py::test_gemm[1-a] t.py::test_gemm_backward"),
        ("t.py::test_gemm", "t.py::test_gemm t.py::test_gemm[1-a]"),
        ("t.py::test_gemm*", "t.py::test_gemm t.py::test_gemm[1-a] t.py::test_gemm_backward"),
        ("gemm[*-a]", "t.py::test_gemm[1-a]"),
        ("t.py::test_gemm[1-a]", "t.py::test_gemm[1-a]"),
        ("gem.", ""),
    ],
)
def test_which_tests_a_pattern_accepts(pattern, accepted):
    labels = ["t.py::test_gemm", "t.py::test_gemm[1-a]", "t.py::test_gemm_backward"]
    assert [label for label in labels if is_like(label, pattern)] == accepted.split()


def test_accepting_lets_no_wrong_result_or_broken_promise_through(project, branch):
    project.kernel(factor=3)
    project.run(BASE, "--gpuperf-accept=*").ends("wrong", fails=True)
    project.kernel()
    project.tests(twice_test(call="min_speedup=2"))
    project.run(BASE, "--gpuperf-accept=*").ends("regressed", fails=True).says("is short of min_speedup=2")


def test_three_dots_go_back_to_where_the_branch_forked(project, branch, history):
    project.git("switch", "main")
    project.kernel(15000)
    project.update()
    history.commit("Faster")
    project.git("switch", "branch")
    project.run(BASE).ends("regressed", fails=True)
    project.run("--gpuperf-base=main...").ends("unchanged").says("No tracked file differs from the base")
    project.run("--gpuperf-base=main..branch").ends("regressed", fails=True)
    project.run("--gpuperf-base=branch...main").says("ends at main, but the code that is judged is what is checked out")


def test_a_changed_machine_is_not_blamed_on_the_branch(project, traces, history):
    project.update()
    project.edit_baselines(make_stored_times_shorter)
    history.start_branch()
    project.gate().ends("drifted", fails=True)
    project.run(BASE, STRICT).ends("unchanged")


def test_a_test_that_the_base_never_recorded_is_built_aside(project, traces, history):
    project.update()
    project.tests(twice_test(), twice_test("test_more", n=2048))
    history.start_branch()
    project.kernel(22000)
    project.update()
    project.run(BASE, "-k", "more").ends("regressed", fails=True)


def commit_a_base_that_needs_a_set_up(project, history):
    project.write(".git/info/exclude", "built.py")
    project.write("built.py", "")
    project.write("conftest.py", f"{CONFTEST}import built")
    history.start_branch()


def test_if_that_fails_a_strict_run_passes_once_the_branch_has_recorded_the_test(project, traces, history):
    project.update()
    commit_a_base_that_needs_a_set_up(project, history)
    project.tests(twice_test(), twice_test("test_more", n=2048))
    arguments = BASE, STRICT, "-k", "more"
    project.run(*arguments).ends("new", fails=True).says("no baseline fits it, and main", "No module named 'built'")
    project.update()
    project.run(*arguments).ends("new")
    run = project.run(*arguments, "--gpuperf-base-setup=exit 7")
    run.says("ended with status 7")
    assert run.status == pytest.ExitCode.USAGE_ERROR


def test_a_baseline_that_the_base_left_outdated_hides_no_recorded_slowdown(project, traces, history):
    project.update()
    project.tests(twice_test(n=8192))
    history.start_branch()
    project.kernel(22000)
    project.run(BASE, STRICT).ends("new", fails=True)
    project.update()
    project.run(BASE).ends("regressed", fails=True)


def test_an_outdated_baseline_that_has_to_serve_is_named(project, traces, history):
    project.update()
    project.tests(twice_test(n=8192))
    commit_a_base_that_needs_a_set_up(project, history)
    project.update()
    project.run(BASE).ends("new").says("its committed baseline may be outdated", "No module named 'built'")


def test_renaming_a_test_hides_no_slowdown(project, branch):
    project.kernel(22000)
    project.tests(twice_test("test_renamed"))
    project.update("--gpuperf-prune")
    project.run(BASE).ends("regressed", fails=True).says("adopted the baseline of test_it.py::test_twice")


def test_with_no_gpu_a_strict_run_passes_changed_code_once_it_is_recorded(project, cpu, history):
    project.kernel(4)
    project.update()
    history.start_branch()
    project.kernel(10)
    project.run(BASE, STRICT).ends("untimed", fails=True)
    project.update()
    project.run(BASE, STRICT).ends("untimed")


@pytest.mark.parametrize("toolkit", [{}, {"toolkit": "12.8.93"}], ids=["today's toolkit", "another"])
def test_recorded_spills_fail_with_no_gpu(project, history, toolkit):
    history.children_use("none")
    project.write("twice.cu", spilling_source())
    project.update()
    project.edit_baselines(lambda entry: entry.update(toolkit))
    history.start_branch()
    project.write("twice.cu", spilling_source("__launch_bounds__(1024, 2)"))
    project.update()
    project.run(BASE).ends("regressed", fails=True).says("spills grew")


def test_a_report_does_not_hide_a_test_that_failed_by_itself(project, branch):
    project.tests(twice_test(after="assert False"))
    assert "Nothing fails" not in project.run(BASE, "--gpuperf-md=report.md").output
    assert "1 failed for a reason that pytest's log gives" in (project.path / "report.md").read_text()


def test_the_ini_key_holds_for_runs_that_gate_and_not_for_updates(project, branch, history):
    project.write("pytest.ini", f"{history.ini}gpuperf_base = main")
    project.kernel(22000)
    project.run().ends("passed")
    project.update()
    project.gate().ends("regressed", fails=True)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["--gpuperf-base=nope"], "'nope' is not a commit, branch or tag"),
        (["--gpuperf-base=--all"], "'--all' is not a commit, branch or tag"),
        (["--gpuperf-base="], "the revision is empty"),
        ([BASE, "--gpuperf-update"], "cannot be combined"),
        ([BASE, "--gpuperf-accept= "], "the pattern is empty"),
    ],
)
def test_bad_options_end_the_run_at_once(project, history, arguments, message):
    history.start_branch()
    run = project.run(*arguments)
    assert run.status == pytest.ExitCode.USAGE_ERROR
    run.says(message)


def test_a_folder_outside_git_is_named(project):
    project.run(BASE).says(f"--gpuperf-base: {project.path} is not a git repository")
