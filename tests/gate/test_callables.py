"""Verdicts on Python callables. The stand-in device runs them on the host, for as long as they say."""

import functools
import json

import numpy as np
import pytest
from support.project import make_stored_times_shorter, stored_on_a_card_that_takes

from pytest_gpuperf import Function, GpuperfError, Kernel, Out, as_graph, cli
from pytest_gpuperf.devices.protocol import Conditions
from pytest_gpuperf.subjects.given import read_subjects

LAUNCH = 'Kernel("twice.cu", "twice")(16, 256, (x, y, 4096))'


def write(project, subject="taking(200)(x)", variants="{}", more="reference=2 * x", after=""):
    project.tests(f"""
from pytest_gpuperf import Function

def taking(us, factor=2, waits=False, busy_us=None):
    def scale(x):
        return factor * x
    scale.us, scale.waits, scale.busy_us = us, waits, busy_us
    return Function(scale)

def test_it(gpuperf):
    x, y = gpuperf.rng.standard_normal(4096, dtype=np.float32), Out(4096, np.float32)
    result = gpuperf({subject}, variants={variants}, {more})
    {after}
""")


@pytest.mark.parametrize(("us", "verdict"), [(200, "passed"), (210, "passed"), (240, "regressed"), (160, "improved")])
def test_alone_it_is_gated_on_stored_samples(project, traces, us, verdict):
    write(project)
    project.update()
    write(project, f"taking({us})(x)")
    run = project.gate("--gpuperf-strict").ends(verdict, fails=verdict == "regressed")
    run.says("gated on stored samples")
    assert "--gpuperf-sass" not in run.output
    assert [(b["name"], b["code_hash"], b["registers"]) for b in run.tests[0]["builds"]] == [("vendor", None, None)]


@pytest.mark.parametrize("other", [LAUNCH, "taking(300)(x)"], ids=["launch", "callable"])
@pytest.mark.parametrize(("us", "verdict"), [(200, "passed"), (210, "regressed"), (180, "improved")])
def test_beside_a_variant_it_is_gated_on_their_ratio(project, traces, other, us, verdict):
    traces.use_no_noise()
    write(project, variants=f"{{'other': {other}}}")
    project.update()
    write(project, f"taking({us})(x)", f"{{'other': {other}}}")
    run = project.gate()
    run.says("gated on its ratio to other/vendor")
    assert (run.build()["verdict"], run.status) == (verdict, int(verdict == "regressed"))
    assert run.build()["ratio"] == pytest.approx(us / 200, rel=0.01)


@pytest.mark.parametrize("flags", [(), ("--gpuperf-changed",)])
def test_a_stored_binary_stays_the_reference_build_after_an_edit(project, traces, flags):
    write(project, LAUNCH, "{'library': taking(200)(x)}")
    project.update()
    project.kernel(10000)
    assert project.gate(*flags).build("library/vendor")["ratio"] == pytest.approx(1, rel=0.01)
    project.run("--gpuperf-update=new")
    write(project, LAUNCH, "{'library': taking(210)(x)}")
    assert project.gate(*flags).build("library/vendor")["verdict"] == "regressed"


def test_a_reference_build_that_got_faster_is_no_regression(project, traces):
    write(project, variants="{'other': taking(300)(x)}")
    project.update()
    write(project, variants="{'other': taking(200)(x)}")
    project.gate().ends("inconclusive").says("other/vendor got faster")


def test_a_faster_card_hides_no_slowdown_against_a_binary(project, traces):
    write(project, variants=f"{{'other': {LAUNCH}}}")
    project.update()
    project.edit_baselines(stored_on_a_card_that_takes(1.05))
    write(project, "taking(209)(x)", f"{{'other': {LAUNCH}}}")
    project.gate().ends("regressed", fails=True)


def test_a_slower_card_does_not_turn_a_reference_builds_gain_into_a_regression(project, traces):
    write(project, variants="{'other': taking(300)(x)}")
    project.update()
    project.edit_baselines(stored_on_a_card_that_takes(0.98))
    write(project, variants="{'other': taking(250)(x)}")
    project.gate().ends("inconclusive")


@pytest.mark.parametrize(("own", "other"), [(140, 210), (200, 600), (200, 324), (200, 280)])
def test_after_an_update_the_ratio_is_to_todays_reference_build(project, traces, own, other):
    write(project, variants="{'other': taking(300)(x)}")
    project.update()
    write(project, f"taking({own})(x)", f"{{'other': taking({other})(x)}}")
    project.update()
    recorded = project.baselines
    project.update()
    assert project.baselines == recorded
    write(project, f"taking({1.05 * own})(x)", f"{{'other': taking({other})(x)}}")
    project.gate().ends("regressed", fails=True)


def test_an_edit_that_is_not_recorded_does_not_become_the_reference_build(project, traces):
    write(project, LAUNCH, "{'library': taking(200)(x)}")
    project.update()
    project.kernel(20001)
    project.run("--gpuperf-update=new").ends("passed")
    project.kernel(20002)
    write(project, LAUNCH, "{'library': taking(210)(x)}")
    project.gate().ends("regressed", fails=True)


def test_recording_a_new_variant_accepts_no_slowdown(project, traces):
    write(project)
    project.update()
    write(project, "taking(216)(x)", f"{{'other': {LAUNCH}}}")
    run = project.run("--gpuperf-update=new")
    assert (run.build()["recorded"], run.build("other/vendor")["recorded"]) == (False, True)


def test_one_that_starts_to_wait_loses_its_reference_build(project, traces):
    write(project, variants=f"{{'other': {LAUNCH}}}")
    project.update()
    write(project, "taking(210, waits=True)(x)", f"{{'other': {LAUNCH}}}")
    project.gate().ends("passed").says("gated on stored samples")


def test_an_update_keeps_nothing_of_what_a_callable_was(project, traces):
    write(project, LAUNCH)
    project.update()
    write(project)
    project.update()
    project.write("test_it.py", (project.path / "test_it.py").read_text().replace("scale", "double"))
    project.update()
    (stored,) = map(json.loads, project.baselines.values())
    assert ({name: e["callable"] for name, e in stored["calls"][""].items()}, stored["binaries"]) == (
        {"vendor": "double"},
        {},
    )


def test_a_decorator_may_supply_arguments():
    def scale(x, factor):
        return factor * x

    assert Function(functools.wraps(scale)(lambda x: scale(x, 2)))(3).name == "scale"


def test_with_no_gpu_a_variant_skips_no_launch_that_was_checked(project, cpu):
    project.kernel(4)
    write(project, LAUNCH, "{'library': taking(200)(x)}")
    run = project.run()
    assert (run.build()["checked_on"], run.outcomes) == ("cpu", {"passed": 1})


def test_without_its_reference_build_it_falls_back_on_samples(project, traces):
    write(project, variants=f"{{'other': {LAUNCH}}}")
    project.update()
    write(project, "taking(240)(x)")
    project.gate().ends("regressed", fails=True).says("stored samples", "other/vendor that is not in this race")


def test_a_slower_machine_is_drift(project, traces):
    write(project, variants=f"{{'other': {LAUNCH}}}")
    project.update()
    project.edit_baselines(make_stored_times_shorter)
    assert project.gate().build()["verdict"] == "drifted"


@pytest.mark.parametrize("variants", ["{}", f"{{'other': {LAUNCH}}}"])
def test_a_disturbed_card_convicts_no_callable(project, traces, variants):
    write(project, variants=variants)
    project.update()
    write(project, "taking(260)(x)", variants)
    traces.state = Conditions(("another process took 50% of the card's time",))
    project.gate().ends("inconclusive").says("another process")


def test_one_that_waits_has_no_reference_build(project, traces):
    write(project, "taking(200, waits=True)(x)", f"{{'other': {LAUNCH}}}")
    project.update()
    project.gate().ends("passed").says("includes the host's work", "gated on stored samples")


def waiting(us, busy_us):
    return f"taking({us}, waits=True, busy_us={busy_us})(x)"


@pytest.mark.parametrize(
    ("then", "now", "verdict"),
    [
        pytest.param((1577, 1122), (2111, 1122), "passed", id="a slower host"),
        pytest.param((1955, 1122), (1665, 1122), "passed", id="a faster host"),
        pytest.param((1955, 1122), (1992, 1346), "regressed", id="more work that a faster host hides"),
        pytest.param((1577, 1122), (1600, 900), "improved", id="less work that a slower host hides"),
        pytest.param((1150, 1122), (1400, 1122), "regressed", id="many more waits"),
        pytest.param((3000, 1122), (1400, 1346), "improved", id="work moved from the host"),
        pytest.param((1000, 100), (1950, 85), "passed", id="work moved to the host"),
        pytest.param((470, 10), (990, 10), "passed", id="a slower host that does nearly all"),
        pytest.param((990, 10), (475, 15), "regressed", id="a faster host that does nearly all"),
        pytest.param((200, 0), (300, 0), "passed", id="copies to the host alone"),
    ],
)
def test_one_that_waits_is_gated_on_the_gpus_work_unless_the_host_cannot_explain_it(
    project, traces, then, now, verdict
):
    write(project, waiting(*then))
    project.update()
    write(project, waiting(*now))
    run = project.gate("--gpuperf-strict").ends(verdict, fails=verdict == "regressed")
    run.says(f"the GPU's work {then[1]:.1f} -> {now[1]:.1f} us")


@pytest.mark.parametrize(("then", "now", "cause"), [(100, None, "CUPTI gave no trace"), (None, 100, "has no trace")])
def test_without_both_traces_the_hosts_time_counts_in_full(project, traces, then, now, cause):
    write(project, waiting(200, then))
    project.update()
    write(project, waiting(240, now))
    project.gate().ends("regressed", fails=True).says("counts in full", cause)


@pytest.mark.parametrize("busy_us", [-1, float("nan"), "long", None])
def test_a_damaged_trace_is_refused(project, traces, busy_us):
    write(project, waiting(200, 100))
    project.update()
    project.edit_baselines(lambda entry: entry["timing"].update(busy_us=busy_us))
    project.gate().ends("invalid", fails=True).says("test_it.py")


def test_an_update_adds_a_missing_trace_and_then_keeps_it(project, traces):
    write(project, waiting(200, None))
    project.update()
    write(project, waiting(200, 100))
    project.update()
    recorded = project.baselines
    write(project, waiting(260, 100))
    project.update()
    assert project.baselines == recorded
    project.gate().ends("passed")


@pytest.mark.parametrize("flag", ["--gpuperf-update", "--gpuperf-update=new"])
@pytest.mark.parametrize("us", [200, 160])
def test_an_update_with_no_trace_keeps_the_stored_one(project, traces, flag, us):
    write(project, waiting(200, 100))
    project.update()
    recorded = project.baselines
    write(project, waiting(us, None))
    assert project.run(flag).status == 0
    assert project.baselines == recorded


def test_the_commands_give_the_gpus_work(project, traces, capsys):
    write(project, waiting(200, 100))
    project.update()
    project.git("init"), project.git("add", "baselines"), project.git("commit", "-m", "Record")
    write(project, waiting(190, 120))
    project.update()
    capsys.readouterr()
    assert cli.main(["diff"]) == cli.main(["show", "test_it"]) == 0
    said = capsys.readouterr().out
    assert "the GPU's work: 100.0 us -> 120.0 us" in said
    assert "the GPU's work: 120.0 us" in said


def test_an_update_rewrites_only_what_no_longer_holds(project, traces):
    write(project)
    project.update()
    recorded = project.baselines
    project.update()
    assert project.baselines == recorded
    write(project, "taking(260)(x)")
    assert project.run("--gpuperf-update=new").status == 1
    project.update()
    project.gate().ends("passed")


def test_it_races_the_binary_that_it_replaces(project, traces):
    write(project, LAUNCH)
    project.update()
    write(project, "taking(210)(x)")
    project.gate().ends("regressed", fails=True).says("against the stored binary", "-> the callable scale")


@pytest.mark.parametrize(
    ("subject", "variants", "more"),
    [("taking(200, 3)(x)", "{}", "reference=2 * x"), (LAUNCH, "{'library': taking(200, 3)(x)}", "")],
)
def test_a_wrong_result_is_wrong(project, traces, subject, variants, more):
    write(project, subject, variants, more)
    project.run().ends("wrong", fails=True)


def test_what_it_returns_are_its_outputs(project, traces):
    write(project, "lambda: (2 * x, x.sum())", more="reference=(2 * x, x.sum())", after="assert result[1] == x.sum()")
    project.run().ends("passed")


@pytest.mark.parametrize(
    ("subject", "variants", "more", "message"),
    [
        ("lambda: None", "{}", "", "returned None"),
        ("lambda: 'done'", "{}", "", "returned a str"),
        ("lambda: (x, x)", "{}", "reference=x", "must be a tuple of as many"),
        ("lambda: x", "{}", "min_speedup=2", "a callable has none"),
        (LAUNCH, "{'v': lambda: x.astype('f8')}", "", "returned float64[4096] for `y`, which is float32[4096]"),
        (LAUNCH, "{'v': lambda: (x, x)}", "", "returned 2 arrays"),
        (LAUNCH, "{'v': Function(lambda y: 0)(Out(4, 'f4'))}", "", "must be given the same Out"),
    ],
)
def test_results_that_cannot_be_checked_are_invalid(project, traces, subject, variants, more, message):
    write(project, subject, variants, more)
    project.run().ends("invalid", fails=True).says(message)


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: lambda x: x, "missing a required argument: 'x'"),
        (lambda: Function(abs), "no arguments yet"),
        (type("Tensor", (), {"__dlpack__": None}), "is an array, not the call that computes it"),
        (lambda: Function(3), "takes a callable"),
        (lambda: Function(abs, "numpy"), "'cupy', 'torch' or 'jax'"),
        (lambda: Function(lambda x: x)(Out(1, "f4"), 2), "too many positional"),
        (lambda: Function(abs, np.zeros(4)), "in a second call"),
        (lambda: Function(Kernel("__global__ void k() {}", "k")), "needs no Function"),
        (lambda: as_graph(Function(abs)(1)), "not a callable"),
        (lambda: [as_graph(Kernel("__global__ void k() {}", "k")(1, 1, ()))], "unpack it"),
        (lambda: [lambda: 1, lambda: 2], "write one function"),
        (lambda: Kernel("__global__ void k() {}", "k"), "call it, as in kernel"),
    ],
)
def test_a_call_that_cannot_be_made_is_refused(make, message):
    with pytest.raises(GpuperfError, match=message):
        read_subjects(make())


@pytest.mark.parametrize("flags", [(), ("--gpuperf", "--gpuperf-strict"), ("--gpuperf-update",)])
def test_with_no_gpu_it_skips_and_stores_nothing(project, cpu, flags):
    write(project, "lambda: 1 / 0")
    run = project.run(*flags).ends("unchecked", fails="--gpuperf-strict" in flags)
    run.says("runs only on a GPU")
    assert (run.outcomes, project.baselines) == ({"skipped": 1}, {})


def test_with_no_gpu_the_launches_beside_it_still_gate(project, cpu):
    write(project, LAUNCH, "{'library': taking(200)(x)}")
    project.update()
    run = project.gate("--gpuperf-strict").ends("unchecked")
    assert (run.build()["verdict"], run.outcomes) == ("unchanged", {"passed": 1})


def test_what_needs_a_binary_says_that_it_has_none(project, traces):
    write(project)
    project.tune().says("not tuned, as a Python callable must be gated on its binaries", "not captured, as")
    project.run("--gpuperf-sanitize").ends("passed").says("not sanitized")
    project.run("--gpuperf-export=fast").says("its kernels are loaded by the libraries that it calls")


def test_the_reports_and_the_command_read_its_baseline(project, traces, capsys):
    write(project, variants=f"{{'other': {LAUNCH}}}")
    project.git("init")
    for us in (200, 260):
        write(project, f"taking({us})(x)", f"{{'other': {LAUNCH}}}")
        project.update("--gpuperf-html=report.html", "--gpuperf-sass")
        project.git("add", "baselines")
        project.git("commit", "-m", "Record")
    capsys.readouterr()
    for words in (["show"], ["show", "test_it", "--sass"], ["diff", "HEAD~", "HEAD"], ["history", "test_it"]):
        assert cli.main(words) == 0
    printed = capsys.readouterr().out
    assert all(text in printed for text in ("the callable scale", "as long as other/vendor", "recorded again"))
    assert "gated on its ratio" in (project.path / "report.html").read_text()
