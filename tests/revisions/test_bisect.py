import math
import time

import pytest
from support.history import spilling_source
from support.project import twice_test
from support.trace_device import twice_source

from pytest_gpuperf.revisions.bisection import Bisection
from pytest_gpuperf.revisions.child import ChildResult
from pytest_gpuperf.revisions.git import Commit
from pytest_gpuperf.revisions.steps import Stepper, outcome_of
from pytest_gpuperf.verdicts import BuildReport, CallReport


def line_of(count):
    return [Commit(str(number), "", (str(number - 1),)) for number in range(1, count + 1)]


def search(commits, bad, broken=()):
    bisection, steps = Bisection(commits), 0
    while commit := bisection.next_to_try():
        mark = bisection.mark_bad if commit.name in bad else bisection.mark_good
        (bisection.skip if commit.name in broken else mark)(commit)
        steps += 1
    return [commit.name for commit in bisection.suspects], steps


def names(first, last):
    return [str(number) for number in range(first, last + 1)]


@pytest.mark.parametrize("count", [1, 2, 3, 19, 64])
def test_any_commit_of_a_line_is_found_in_the_fewest_steps(count):
    for first_bad in range(1, count + 1):
        suspects, steps = search(line_of(count), names(first_bad, count))
        assert suspects == [str(first_bad)]
        assert steps <= math.ceil(math.log2(count))


def test_a_long_broken_stretch_is_not_walked_through():
    suspects, steps = search(line_of(200), names(180, 200), broken=names(60, 140))
    assert suspects == ["180"]
    assert steps < 16


def test_broken_commits_just_before_the_first_bad_one_stay_suspects():
    assert search(line_of(20), names(13, 20), broken=["11", "12"])[0] == ["11", "12", "13"]


@pytest.mark.parametrize("bad", ["a1 a2 merge", "a2 merge", "b1 b2 merge", "b2 merge", "merge"])
def test_either_side_of_a_merge_is_searched(bad):
    parents = {"a1": ["good"], "b1": ["good"], "a2": ["a1"], "b2": ["b1"], "merge": ["a2", "b2"]}
    commits = [Commit(name, "", tuple(own)) for name, own in parents.items()]
    assert search(commits, bad.split())[0] == bad.split()[:1]


@pytest.mark.parametrize(
    ("verdicts", "failed", "outcome"),
    [
        ("unchanged passed", {}, "good"),
        ("regressed crashed", {"b": "error"}, "bad"),
        ("unchanged", {}, "it does not run the tests"),
        ("unchanged inconclusive", {}, "b is inconclusive"),
        ("unchanged new", {}, "b is new"),
        ("unchanged wrong", {"b": "wrong"}, "its results are wrong"),
        ("unchanged crashed", {"b": "k.cu does not compile:\nk.cu(1): error: x"}, "it does not build or run: k.cu(1)"),
    ],
)
def test_a_commit_is_good_only_if_every_slowed_test_is_cleared(verdicts, failed, outcome):
    calls = [CallReport(test, None, "h", verdict, ()) for test, verdict in zip("ab", verdicts.split(), strict=False)]
    step = outcome_of(ChildResult(calls, failed=failed), ["a", "b"])
    assert (step.why_skipped or ("bad" if step.slower else "good")).startswith(outcome)


@pytest.mark.parametrize(("host_us", "verdict"), [(None, "passed"), (30.0, "regressed")])
def test_an_earlier_race_stands_for_the_same_launches_but_not_for_a_callable(host_us, verdict):
    stepper, code = Stepper(None, None, [], None, "good"), {"fingerprint": "same", "host_us": host_us}
    for build in (BuildReport("vendor", "passed", ratio=1.0, **code), BuildReport("vendor", "regressed", **code)):
        call = stepper._with_earlier_races(CallReport("a", None, "h", build.verdict, (build,)))
    assert call.verdict == verdict


def twenty_commits(project, history):
    """The 10th does not compile, and the 13th is 5% slower."""
    commits = []
    for number in range(1, 21):
        project.kernel(21000 if number >= 13 else 20000, spoil="oops" if number == 10 else "")
        project.write("notes.txt", str(number))
        commits.append(history.commit(f"Commit {number}"))
    return commits


def test_it_skips_what_does_not_compile_and_times_each_kernel_once(project, history, gpuperf_command):
    commits = twenty_commits(project, history)
    project.write("twice.cu", "an edit that is not committed")
    before = history.snapshot()
    printed = gpuperf_command("bisect", commits[0], "HEAD", "test_it.py")
    for phrase in (
        f"The first bad commit is {commits[12]} Commit 13\n",
        "kernel twice, against",
        "against the stored binary",
        "registers: ",
        "Commit 10\n  skipped, as it does not build or run: ",
    ):
        assert phrase in printed
    assert history.children_that("timed") == 2
    assert history.snapshot() == before


def test_a_renamed_test_is_followed_and_no_other_clears_a_commit(project, history, gpuperf_command):
    project.write("other.cu", twice_source())
    other = twice_test("test_other", n=2048).replace("twice.cu", "other.cu")
    commits = []
    for name, n in [("old", 4096), ("old", 4096), ("old", 8192), ("old", 4096), ("new", 4096)]:
        project.kernel(22000 if commits else 20000)
        project.tests(twice_test(f"test_{name}", n=n), other)
        commits.append(history.commit(f"Commit {len(commits)}"))
    printed = gpuperf_command("bisect", commits[0], "HEAD")
    assert "Commit 2\n  skipped, as test_it.py::test_old is new" in printed
    assert f"The first bad commit is {commits[1]}" in printed


@pytest.mark.gpu
@pytest.mark.alone
def test_it_finds_five_percent_on_a_gpu_within_30_s(project, history, gpuperf_command, empty_cache):
    history.children_use("gpu")
    commits = twenty_commits(project, history)
    started = time.monotonic()
    printed = gpuperf_command("bisect", commits[0], "HEAD")
    assert f"The first bad commit is {commits[12]}" in printed
    assert time.monotonic() - started < 30, printed


def test_with_no_gpu_it_finds_the_commit_that_added_spills(project, history, gpuperf_command):
    history.children_use("none")
    commits = []
    for bounds in ("", "__launch_bounds__(256)", "__launch_bounds__(1024, 2)", "__launch_bounds__(1024, 2)"):
        project.write("twice.cu", spilling_source(bounds))
        commits.append(history.commit(bounds or "First"))
    printed = gpuperf_command("bisect", commits[0], "main")
    assert f"The first bad commit is {commits[2]}" in printed
    assert "spills: 0 bytes of stores and 0 of loads -> " in printed


def test_it_blames_nobody_if_nothing_got_slower(project, history, gpuperf_command):
    history.commit("First")
    history.commit("Second")
    assert "main is not slower than main~: 1 unchanged" in gpuperf_command("bisect", "main~", "main", status=1)
    assert "'v9' is not a commit" in gpuperf_command("bisect", "v9", "main", status=2)
