"""Whole searches: on recorded noise, and again on a GPU."""

import json
import struct
import zlib
from collections import Counter
from types import SimpleNamespace

import numpy as np
import pytest
from support.project import tunable_test, twice_test
from support.trace_device import TAG, read_tag, twice_source

from pytest_gpuperf.errors import DeviceFaultError, DeviceStallError
from pytest_gpuperf.pipelines import pipeline_named
from pytest_gpuperf.pipelines.knobs import Knob
from pytest_gpuperf.settings import Budget
from pytest_gpuperf.subjects.recipes import Builder
from pytest_gpuperf.toolchain.compiler import Compiler
from pytest_gpuperf.tuning.search import Search

CACHING_IN = Compiler.caching_in  # as it is before the fixture `project` replaces it

# The second is the fastest that is right. Then come one that is wrong, a crash, a stall of 8 s, one that does not
# compile, and one that is right only for whole numbers.
MODES = """
#define STEPS (MODE == 0 ? 20000 : MODE == 1 ? 10000 : MODE == 7 ? 15000 : 1000)
#define FACTOR (MODE == 2 ? 3 : MODE == 3 ? 13 : MODE == 4 ? 17 : MODE == 6 ? 19 : 2)
static_assert(MODE != 5, "no such mode");
"""
SPOILERS = """
  if (FACTOR == 13) *(volatile int*)8 = 1;
  if (FACTOR == 17) for (long long start = clock64(); clock64() - start < 8000000000ll;) {}
  if (FACTOR == 19) y[i] = 2 * rintf(y[i] / 19);
"""


def spoil_alike(program, outputs):
    factor = read_tag(program.steps[0])[1]
    if factor in (13, 17):
        raise (DeviceFaultError if factor == 13 else DeviceStallError)("kernel twice: it went down")
    return {"y": 2 * np.rint(outputs["y"] / 19)} if factor == 19 else outputs


def seed_the_space(project, device):
    project.write("twice.cu", MODES + twice_source("STEPS", "FACTOR", spoil=SPOILERS))
    project.tests(tunable_test({"MODE": list(range(8))}, values=".round()"))
    device.observed = spoil_alike


def test_the_winner_is_stored_and_gates(project, device, only_macros):
    project.kernel("STEPS")
    project.tests(tunable_test({"STEPS": [20000, 10000, 30000]}))
    run = project.tune(f"--gpuperf-md={project.path}/r.md", f"--gpuperf-html={project.path}/r.html")
    assert (run.search["winner"], run.search["settings"]) == ("tuned", {"STEPS": 10000})
    assert 1.8 < run.search["speedup_low"] <= run.search["speedup"] <= run.search["speedup_high"] < 2.1
    assert 1.8 < run.search["effects"]["STEPS"] < 2.1
    run.says("STEPS = 10000: +", "new (recipe)", "To keep the recipes' speed under the gate: pytest --gpuperf-update")
    assert all("STEPS = 10000: +" in (project.path / name).read_text() for name in ("r.md", "r.html"))
    assert json.loads(project.recipe_path.read_text())["recipes"][""]["settings"] == {"STEPS": 10000}
    assert project.baselines == {}
    project.update()
    optimized = project.gate().ends("unchanged").build("optimized")
    assert optimized["gating"] and optimized["speedup"] > 1.8


def test_identical_candidates_report_no_gain(project, device, only_macros, monkeypatch):
    """Other data makes other code of the same instructions. They are the vendor's, as specializing would gain."""
    monkeypatch.setattr("pytest_gpuperf.subjects.recipes.pipeline_for", lambda *arguments: pipeline_named("vendor"))
    project.write("twice.cu", twice_source().replace(", 2};", ", 2, EDITION};"))
    project.tests(tunable_test({"EDITION": list(range(21))}))
    run = project.tune()
    assert run.search["trials"].get("timed", 0) + run.search["trials"].get("dropped", 0) == 20
    assert (run.search["winner"], run.search["speedup"], run.search["settings"]) == ("vendor", 1, {})
    run.says("was not shown to be 1% faster than vendor")
    assert run.build("optimized")["code_hash"] == run.build("vendor")["code_hash"]


def test_wrong_builds_a_crash_and_a_stall_cost_only_their_trials(project, device, only_macros):
    seed_the_space(project, device)
    run = project.tune()
    assert run.search["settings"] == {"MODE": 1}
    assert {key: run.search["trials"][key] for key in ("wrong", "crashed", "unbuilt")} == Counter(
        wrong=1, crashed=2, unbuilt=1
    )
    run.says(
        "gave wrong results, such as MODE = 2", "no such mode", "MODE = 6 led, but was wrong on fresh input values"
    )
    assert run.build("optimized")["speedup"] > 1.8


def test_so_they_do_in_the_whole_space(project, device):
    seed_the_space(project, device)
    run = project.tune("--gpuperf-tune-budget=24trials")
    # LLVM shortens the kernel's delay loop, so under `lift` any mode that is right may win.
    settings = run.search["settings"]
    winning_modes = (0, 1, 7) if settings.get("gpuperf --pipeline") == "lift" else (1,)
    assert settings.get("MODE", 0) in winning_modes
    assert run.search["trials"]["wrong"] and run.search["trials"]["crashed"]


@pytest.fixture
def in_order(monkeypatch):
    """A search tries what compiles first, and a loser that comes first has no better build to be dropped for."""
    monkeypatch.setattr("pytest_gpuperf.tuning.search.THREADS", 1)


def test_the_same_code_is_timed_once_and_losers_briefly(project, traces, only_macros, in_order):
    project.kernel("STEPS")
    project.tests(tunable_test({"STEPS": [20000, 90000], "UNUSED": [0, 1, 2]}))
    assert project.tune().search["trials"] == {"timed": 1, "dropped": 1, "repeated": 4}


def test_the_code_of_a_loser_stays_out_of_the_users_cache(
    project, traces, only_macros, in_order, empty_cache, monkeypatch
):
    monkeypatch.setattr(Compiler, "caching_in", CACHING_IN)
    project.kernel("STEPS")
    project.tests(tunable_test({"STEPS": [20000, 90000]}))
    assert project.tune().search["trials"]["dropped"] == 1
    kept = b"".join(zlib.decompress(path.read_bytes()) for path in empty_cache.glob("??/*"))
    assert struct.pack("<ii", TAG, 20000) in kept
    assert struct.pack("<ii", TAG, 90000) not in kept


def test_a_constraint_keeps_trials_out_and_the_launch_follows_the_macros(project, device, only_macros):
    project.kernel("(BLOCK == 64 ? 1000 : BLOCK == 128 ? 10000 : 20000)")
    project.tests(tunable_test({"BLOCK": [256, 128, 64]}, where="lambda BLOCK: BLOCK > 64"))
    run = project.tune("--gpuperf-update")
    assert (run.search["settings"], sum(run.search["trials"].values())) == ({"BLOCK": 128}, 2)
    (stored,) = project.baselines.values()
    launch = json.loads(stored)["calls"][""]["optimized"]["launches"][0]
    assert (launch["grid"], launch["block"]) == ([32, 1, 1], [128, 1, 1])


def test_the_budget_is_the_studys_and_a_larger_one_goes_on(project, traces):
    assert sum(project.tune("--gpuperf-tune-budget=3trials").search["trials"].values()) == 3
    before = project.recipe_path.read_bytes()
    assert sum(project.tune("--gpuperf-tune-budget", "3 trials").search["trials"].values()) == 3
    run = project.tune("--gpuperf-tune-budget", "5 trials")
    assert sum(run.search["trials"].values()) == 5
    assert "trials" not in run.output.partition("under the gate")[2]
    assert project.recipe_path.read_bytes() == before
    project.kernel(10000)
    assert sum(project.tune("--gpuperf-tune-budget=2trials").search["trials"].values()) == 2


def test_a_budget_in_time_ends_the_search(project, traces):
    assert project.tune("--gpuperf-tune-budget=3s").search["seconds"] < 30


def test_a_search_whose_time_runs_out_early_says_so(project, traces, only_macros):
    project.kernel("STEPS")
    project.tests(tunable_test({"STEPS": [20000, 10000, 5000]}))
    project.tune("--gpuperf-tune-budget=0.001s").says("the search was starved: its time ran out after 0 trials")
    for budget in ("2trials", "60s", "0.001s"):  # as many as were asked for; all there are; and those again
        assert "starved" not in project.tune(f"--gpuperf-tune-budget={budget}").output


def test_one_recipe_for_all_parameters_is_slower_on_none(project, device, only_macros):
    """TILE 1 is the best by far for one size, and loses on the other."""
    project.kernel("(TILE == 0 ? 20000 : TILE == 2 ? 15000 : SIZE == 4096 ? 2000 : 22000)")
    marks = '@pytest.mark.parametrize("n", [4096, 2048, pytest.param(1, marks=pytest.mark.skip)])'
    project.tests(tunable_test('{"TILE": [0, 1, 2], "SIZE": [n]}', n="n", decorator=marks, parameter=", n"))
    run = project.tune("--gpuperf-tune-across")
    assert [(s["settings"], s["shared_by"]) for s in run.searches] == [({"TILE": 2}, 2)] * 2
    gated = project.gate()
    assert all(gated.build("optimized", test)["speedup"] > 1.2 for test in (0, 1))
    assert [s["settings"] for s in project.tune().searches] == [{"TILE": 1}, {"TILE": 2}]


def test_a_wrong_kernel_is_not_tuned(project, device):
    project.kernel(factor=3)
    run = project.run("--gpuperf-tune").ends("wrong", fails=True)
    run.says("not tuned, as the vendor's build is wrong")
    assert not (project.path / "baselines").exists()


def test_a_reference_is_computed_once(project, traces):
    project.tests(
        "calls = []", twice_test(after="assert calls == [1]").replace("=2 * x", "=lambda: calls.append(1) or 2 * x")
    )
    assert project.tune("--gpuperf-tune-budget=1trial").outcomes == {"passed": 1}


def test_earlier_trials_that_a_constraint_now_refuses_cannot_win(project, traces, only_macros):
    project.kernel("STEPS")
    for least, winner in ((0, 5000), (6000, 10000)):
        project.tests(tunable_test({"STEPS": [20000, 10000, 5000]}, where=f"lambda STEPS: STEPS > {least}"))
        run = project.tune()
        assert run.search["settings"] == {"STEPS": winner}
    run.says("2 of the trials are from earlier runs, kept in ")


def test_a_winner_that_fails_on_fresh_values_takes_only_its_like_with_it(project, traces, monkeypatch):
    knobs = [Knob("twice.stores", ("auto", "cg", "cs")), Knob("twice.prefetch_bytes", ("auto", 64, 128, 256))]
    monkeypatch.setattr("pytest_gpuperf.subjects.recipes.knobs_of", lambda job, **choices: knobs)
    stores, build, sample = {}, Builder.build, traces.sample

    def noted(builder, settings, job=None):
        product = build(builder, settings, job)
        stores[product.program.code_hash] = settings.get("twice.stores")
        return product

    def speeds(programs):
        return [{"cg": 0.5, "cs": 0.7}.get(stores.get(program.code_hash), 1) for program in programs]

    monkeypatch.setattr(Builder, "build", noted)
    traces.use_no_noise()  # it can make the idle prefetch setting look worth keeping
    traces.sample = lambda programs, *rest: sample(programs, *rest) * speeds(programs)
    traces.observed = lambda program, outputs: {"y": np.rint(outputs["y"])} if speeds([program]) == [0.5] else outputs
    project.tests(twice_test(values=".round()"))
    assert project.tune().search["settings"] == {"twice.stores": "cs"}


@pytest.mark.parametrize(("build_s", "limit_s"), [(0.5, 51), (4, 40), (60, 30)])
def test_leaders_that_are_slow_to_compile_end_the_search_earlier(build_s, limit_s):
    study = SimpleNamespace(results={(): SimpleNamespace(ratio=0.5)})
    search = Search(study, None, None, Budget(seconds=60), print, [(0.5, build_s), (0.9, 99)])
    assert search._limit_s == pytest.approx(limit_s)


@pytest.mark.parametrize("across", [(), ("--gpuperf-tune-across",)])
def test_a_test_that_fails_after_its_search_writes_no_recipe(project, traces, only_macros, across):
    project.kernel("STEPS")
    project.tests(tunable_test({"STEPS": [20000, 10000]}) + "    assert False\n")
    run = project.run("--gpuperf-tune", *across)
    assert (run.status, run.search["winner"], run.search["recipe"]) == (1, "tuned", None)
    run.says("no recipe was written, as the test did not pass")
    assert not (project.path / "baselines").exists()
