"""Callables through the whole gate, on a simulated driver."""

import json
import shutil

import pytest

from pytest_gpuperf.capture import recorder

HEAD = "import os\nfrom pytest_gpuperf import Function\nfrom support import library\n"


def write(project, body, *, setup="", call="reference=2 * host", subject="f", name="test_it", seed=0):
    project.tests(
        HEAD,
        f"""
def {name}(gpuperf):
    host = np.random.default_rng({seed}).standard_normal(4096, dtype="f4")
    x, twice, once = library.array(host), library.Kernel(), library.Kernel("once", 10000, 1)
    {setup}
    def f():
        {body}
    gpuperf({subject}, {call})
""",
    )


def stored(project):
    (data,) = project.baselines.values()
    return json.loads(data)["calls"][""]["vendor"]


def is_captured(run, name="vendor"):
    assert "not captured" not in run.output, run.output
    return bool(run.build(name)["code_hash"])


@pytest.mark.parametrize(
    ("setup", "body", "call"),
    [
        pytest.param("", "return twice(x)", "reference=2 * host", id="one launch"),
        pytest.param("", "return once(twice(once(x)))", "reference=2 * host", id="temporaries"),
        pytest.param("", "return twice(x), once(x)", "reference=(2 * host, host)", id="two results"),
        pytest.param("", "return twice(x).part(8, 16)", "reference=2 * host[8:24]", id="a view of a temporary"),
        pytest.param("", "return twice(x.part(8, 16))", "reference=2 * host[8:24]", id="a view of an input"),
        pytest.param("y = library.zeros(4096)", "return twice(x, y)", "reference=2 * host", id="a result that stays"),
        pytest.param("", "return x, twice(x)", "reference=(host, 2 * host)", id="an input that is handed back"),
        pytest.param("", "return twice(x, library.zeros(4096), size=9)", "", id="a fill"),
        pytest.param("", "return twice(library.array(host))", "reference=2 * host", id="an upload"),
        pytest.param("", "return twice(library.array([3]))", "reference=6", id="an uploaded scalar"),
        pytest.param("", "return twice(x).get()", "reference=2 * host", id="a download"),
        pytest.param("", "return twice(x).item()", "reference=2 * float(host[0])", id="a Python number"),
        pytest.param("", "return twice(x).item() + 1", "", id="a number that the host works on"),
        pytest.param("", "return twice(x, size=4096 + 0 * int(x.item()))", "", id="a wait on the way"),
        pytest.param("library.hidden = library.array(host)", "return twice(library.hidden)", "", id="unnamed memory"),
    ],
)
def test_it_is_gated_on_its_binaries(project, simulated, setup, body, call):
    write(project, body, setup=setup, call=call)
    assert is_captured(project.update().ends("new"))
    recorded = project.baselines
    assert project.gate("--gpuperf-strict").ends("unchanged").build()["gated_on"] == "binary"
    project.update()
    assert project.baselines == recorded

    write(project, body, setup=f"twice = library.Kernel(steps=22000); {setup}", call=call)
    project.gate().ends("regressed", fails=True).says("against the stored binary", "slower: twice, ")


def test_a_function_is_captured_on_the_tests_own_buffers(project, simulated):
    subject = "Function(lambda a, b, c: (twice(a, b), twice(c, c)))(host, out, both)"
    setup, call = "out, both = Out(4096, 'f4'), InOut(host)", "reference={out: 2 * host, both: 2 * host}"
    write(project, "pass", subject=subject, setup=setup, call=call)
    project.update()
    assert [(array["name"], array["role"]) for array in stored(project)["arrays"]] == [
        ("a", "input"),
        ("b", "out"),
        ("c", "inout"),
    ]
    project.gate().ends("unchanged")


@pytest.mark.parametrize("lazily", ["", "lambda: "])
@pytest.mark.parametrize(("kernel", "verdict"), [("once", "new"), ("twice", "wrong")])
def test_an_update_in_place_and_a_returned_output_are_both_checked(project, simulated, lazily, kernel, verdict):
    subject = f"Function(lambda a: {{out: {kernel}(twice(a, a))}})(both)"
    call = f"reference={lazily}{{out: 2 * host, both: 2 * host}}"
    write(project, "pass", subject=subject, setup="out, both = Out(4096, 'f4'), InOut(host)", call=call)
    project.gate().ends(verdict, fails=verdict == "wrong")


def test_an_edit_of_the_wrapper_alone_is_a_regression_that_names_the_kernel(project, simulated):
    write(project, "return once(twice(x))")
    project.update()
    write(project, "return once(twice(x, block=128))")
    run = project.gate().ends("regressed", fails=True)
    run.says("slower: twice, 200.0 us -> 210.0 us", "twice<<<(16, 1, 1), (256, 1, 1)>>> -> twice<<<(32, 1, 1), (128,")
    assert "slower: once" not in run.output
    assert [kernel["share"] for kernel in run.build()["kernels"]] == pytest.approx([21 / 31, 10 / 31])
    run.says("its time: 68% twice; 32% once")


def test_a_harmless_edit_is_raced_and_passes(project, simulated):
    write(project, "return twice(x)")
    project.update()
    write(project, "return twice(x, block=512)")
    project.gate("--gpuperf-strict").ends("passed").says("against the stored binary")


def test_fusing_is_raced_and_names_the_kernels(project, simulated):
    write(project, "return twice(once(x))")
    project.update()
    write(project, "return fused(x)", setup="fused = library.Kernel('fused', 21000)")
    project.gate().ends("improved").says("added: fused", "removed: once; twice")
    project.update()
    write(project, "return twice(once(x))")
    project.gate().ends("regressed", fails=True).says("added: once; twice", "removed: fused")


def test_an_added_copy_is_named_and_only_the_slower_kernel_is_marked(project, simulated):
    write(project, "return twice(once(x))")
    project.update()
    copy = "y, z = once(x), library.Array(4096); library.driver.copy(z.span.start, y.span.start, 16384)"
    write(project, f"{copy}; return twice(z, block=128)")
    run = project.gate().ends("regressed", fails=True)
    run.says("added: a copy of 16,384 bytes", " us, with the fills and copies beside it")
    assert [kernel["name"] for kernel in run.build()["kernels"] if kernel["is_slower"]] == ["twice"]


def test_a_stored_program_finds_its_arrays_by_name_whatever_their_order_and_values(project, simulated):
    setup, call = "w = library.array(host + 1)", "reference=(2 * host, host + 1)"
    write(project, "return twice(x), once(w)", setup=setup, call=call, seed=None)
    project.update()
    assert {array["name"] for array in stored(project)["arrays"]} == {"x", "w", "result", "result#2"}
    write(project, "second = once(w); return twice(x), second", setup=setup, call=call, seed=None)
    assert project.gate("--gpuperf-strict").ends("passed").build()["gated_on"] == "binary"


def test_inputs_are_never_stored(project, simulated):
    write(project, "return twice(library.array(host)), twice(x)", setup="host[:] = 1.2345678", call="")
    project.update()
    (data,) = project.baselines.values()
    assert b"51069e3f" not in data  # that number, as a parameter would be written
    assert {array["name"] for array in stored(project)["arrays"] if array["role"] == "input"} == {
        "x",
        "<host's array 1>",
    }


def test_padding_that_differs_from_run_to_run_changes_nothing(project, simulated):
    write(project, "return twice(x, more=[os.urandom(4) + bytes(20)])")
    project.update()
    recorded = project.baselines
    project.gate("--gpuperf-strict").ends("unchanged")
    project.update()
    assert project.baselines == recorded


def test_a_scalar_that_differs_is_a_change(project, simulated):
    write(project, "return twice(x, more=[b'1234'])")
    project.update()
    write(project, "return twice(x, more=[b'5678'])")
    project.gate().ends("passed")


def test_a_struct_that_costs_time_is_no_padding(project, simulated, monkeypatch):
    write(project, "return twice(x, more=[bytes(24)])")
    project.update()
    write(project, "return twice(x, more=[b'slow' + bytes(20)])")
    monkeypatch.setattr(simulated, "typical_us", lambda p: 210 if p.arguments[-1].data.startswith(b"slow") else 200)
    project.gate().ends("regressed", fails=True)


@pytest.mark.parametrize(
    ("setup", "body", "reason"),
    [
        ("odd = library.Kernel('odd', factor=1, unseen=2)", "return odd(x)", "its replay is wrong"),
        ("odd = library.Kernel('odd', unseen=1 + 2**-22)", "return odd(x)", "its replay gives other bits"),
        ("", "return twice(once(x), stream=7)", "it launches kernels on several streams"),
        ("n = iter(range(9**9))", "return twice(x, block=256 << next(n) % 2)", "its launches differ from one call"),
        ("y = twice(x)", "once(x); return y", "its launches write none of its results"),
        (
            "y = twice(x); idle = library.Kernel('idle')",
            "return idle(x, y, size=8)",
            "its replay is wrong: `<memory of result>` has NaN at index 8",
        ),
    ],
)
def test_a_capture_that_cannot_be_trusted_falls_back_and_says_why(project, simulated, setup, body, reason):
    write(project, body, setup=setup)
    project.update().ends("new").says(f"it was not captured, as {reason}")
    assert project.gate("--gpuperf-strict").ends("passed").build()["gated_on"] == "samples"


@pytest.mark.parametrize(("limit", "value"), [("MOST_STEPS", 1), ("MOST_READ_BYTES", 1000)])
def test_past_a_limit_it_falls_back(project, simulated, monkeypatch, limit, value):
    monkeypatch.setattr(recorder, limit, value)
    write(project, "return twice(once(once(x)))")
    project.gate().ends("new").says("it was not captured, as", "the limit of")


def test_launches_that_depend_on_the_data_fall_back_on_other_data(project, simulated):
    body = "return twice(x, library.zeros(4096), size=100 + int(900 * abs(x.item())))"
    write(project, body, call="")
    project.update()
    write(project, body, call="", seed=1)
    run = project.gate().ends("passed")
    run.says("the stored binaries were not raced: on today's arrays it is wrong")
    assert run.build()["gated_on"] == "samples"


@pytest.mark.parametrize(
    ("body", "verdict"), [("return twice(x)", "passed"), ("return twice(x).get()", "inconclusive")]
)
def test_under_a_profiler_a_captured_baseline_gates_on_its_times(project, simulated, body, verdict):
    write(project, body)
    project.update()
    simulated.why_not_listening = "a profiler holds CUPTI"
    project.gate().ends(verdict).says("not captured, as a profiler holds CUPTI", "today's call was not captured")


@pytest.mark.parametrize(("steps", "verdict"), [(20000, "passed"), (30000, "regressed")])
def test_one_that_waits_and_can_no_longer_be_captured_is_gated_on_the_gpus_work(project, simulated, steps, verdict):
    write(project, "return twice(once(x)).get()")
    project.update()
    simulated.host_us = 500
    write(project, "return twice(once(x), stream=7).get()", setup=f"twice = library.Kernel(steps={steps})")
    project.gate().ends(verdict, fails=verdict == "regressed")


@pytest.mark.parametrize(
    "body",
    [
        "return twice(x, library.zeros(4096 + PAD)).part(0, 4096)",
        "return twice(x, more=[library.array(np.ones(100 + PAD))])",
    ],
    ids=["a result's padding", "an uploaded table"],
)
def test_memory_that_the_wrapper_resizes_hides_no_slowdown(project, simulated, body):
    write(project, body, setup="PAD = 100")
    project.update()
    write(project, body, setup="PAD = 200; twice = library.Kernel(steps=60000)")
    project.gate().ends("regressed", fails=True).says("the stored binaries were not raced")


@pytest.mark.parametrize("seed", [0, None])
def test_an_edit_that_gives_other_results_does_not_pass(project, simulated, seed):
    write(project, "return twice(x)", call="", seed=seed)
    project.update()
    write(project, "return twice(x)", setup="twice = library.Kernel(factor=3)", call="", seed=seed)
    project.gate("--gpuperf-strict").ends("inconclusive", fails=True).says("today's call gives other results")


def test_an_update_under_a_profiler_keeps_the_binaries(project, simulated):
    write(project, "return twice(x)")
    project.update()
    recorded = project.baselines
    simulated.why_not_listening = "a profiler holds CUPTI"
    project.update()
    assert project.baselines == recorded


def test_nan_with_no_reference_gets_a_note(project, simulated):
    write(project, "return twice(x)", setup="host[:3] = np.nan; x = library.array(host)", call="")
    project.run().ends("passed").says("`result` has NaN in 3 of 4096 elements")


def test_an_older_baseline_gates_until_an_update_replaces_it(project, simulated):
    write(project, "return twice(x)")
    project.update("-o", "gpuperf_capture_callables=false")
    run = project.gate("--gpuperf-strict").ends("passed")
    run.says("its baseline has no binaries")
    assert run.build()["gated_on"] == "samples"
    write(project, "return twice(once(x))")
    project.gate().ends("regressed", fails=True)
    project.update()
    project.gate().ends("unchanged")


def test_a_wrong_callable_is_wrong_and_is_not_captured(project, simulated):
    write(project, "return once(x)")
    assert project.gate().ends("wrong", fails=True).build()["code_hash"] is None


def test_a_resized_array_is_other_work(project, simulated):
    write(project, "return twice(x)")
    project.update()
    write(project, "return twice(x)", setup="host = host[:64]; x = library.array(host)")
    project.gate().ends("new").says("`x` changed from float32[4096] to float32[64]")


def test_a_workspace_that_is_gone_does_not_keep_the_stored_program_from_racing(project, simulated):
    write(project, "return twice(x, more=[library.hidden])", setup="library.hidden = library.zeros(64)")
    project.update()
    write(project, "return twice(x, block=128)")
    project.gate().ends("regressed", fails=True).says("against the stored binary")


@pytest.mark.parametrize(
    ("then", "now", "verdict"),
    [
        (0, 200_000, "unchanged"),
        (0, 300_000, "regressed"),
        (5_000_000, 5_400_000, "unchanged"),
        (300_000, 0, "improved"),
    ],
)
def test_peak_memory_may_grow_by_a_tenth_or_a_megabyte(project, simulated, then, now, verdict):
    write(project, f"spare = library.Array({then + 1}); return twice(x)")
    assert project.update().build()["peak_bytes"] == 4 * (then + 1 + 4096)
    write(project, f"spare = library.Array({now + 1}); return twice(x)")
    run = project.gate().ends(verdict, fails=verdict == "regressed")
    assert ("peak temporary memory" in run.output) == (verdict != "unchanged")
    project.update()
    project.gate().ends("unchanged")


def test_peak_memory_is_gated_though_the_call_is_not_captured(project, simulated):
    write(project, "return twice(once(x), stream=7)")
    project.update()
    write(project, "spare = library.Array(10**6); return twice(once(x), stream=7)")
    project.gate().ends("regressed", fails=True).says("peak temporary memory: 0.0 MB -> 4.0 MB")


def test_host_time_is_reported_and_gated_only_by_a_limit_that_no_update_lifts(project, simulated):
    write(project, "return twice(x)", call="max_host_us=50")
    assert project.update().build()["host_us"] == 30
    simulated.host_us = 80
    project.gate().ends("regressed", fails=True).says("80 us on the host, over max_host_us=50")
    assert project.run("--gpuperf-update").status == 1
    write(project, "return twice(x)")
    project.gate().ends("unchanged")


def test_variants_share_an_input_and_each_has_its_own_baseline(project, simulated):
    call = "reference=2 * host, variants={'slow': lambda: twice(once(x))}"
    write(project, "return twice(x)", call=call)
    project.update()
    (data,) = project.baselines.values()
    inputs = [[a["name"] for a in b["arrays"] if a["role"] == "input"] for b in json.loads(data)["calls"][""].values()]
    assert inputs == [["x"], ["x"]]
    run = project.gate().ends("unchanged")
    assert run.build("slow/vendor")["speedup"] == pytest.approx(2 / 3)


def test_a_renamed_test_adopts_its_baseline(project, simulated):
    write(project, "return twice(x)")
    project.update()
    write(project, "return twice(x)", name="test_renamed")
    project.gate().ends("unchanged").says("adopted the baseline")


def test_closed_code_stays_out_of_the_baselines_and_falls_back_only_if_needed_and_gone(project, simulated, tmp_path):
    def gated(steps, block=256, flag="--gpuperf"):
        setup = f"theirs = library.Kernel('theirs', {steps}, 1, is_closed=True)"
        write(project, f"return twice(theirs(x), block={block})", setup=setup)
        return project.run(flag, "-o", f"gpuperf_cache_dir={tmp_path}/cache")

    gated(10000, flag="--gpuperf-update")
    assert len(list(project.path.glob("baselines/*/binaries/*"))) == 1
    gated(11000).ends("regressed", fails=True).says("against the stored binary")
    shutil.rmtree(tmp_path / "cache")
    gated(11000).ends("passed").says("its kernel theirs is from a closed library")
    gated(10000, block=128).ends("regressed", fails=True).says("against the stored binary")


def test_lift_is_built_when_the_run_names_it(project, simulated, cpu):
    write(project, "return twice(x)")
    run = project.update("--gpuperf-pipelines=lift")
    assert [build["name"] for build in run.tests[0]["builds"]] == ["vendor", "lift"]
    assert "variable" in run.build("lift")["fallback"]


def test_the_reports_and_commands_take_a_captured_program(project, simulated):
    write(project, "return once(twice(x))")
    project.update()
    write(project, "return once(slow(x))", setup="slow = library.Kernel(steps=23000)")
    run = project.gate("--gpuperf-html=report.html", "--gpuperf-md=report.md", "--gpuperf-sass")
    assert run.ends("regressed", fails=True).build()["sass_diff"]
    assert "slower: twice" in (project.path / "report.html").read_text()
    project.run("--gpuperf-update", "--gpuperf-export=fast").says("loaded by the libraries that it calls")


def test_without_the_gate_nothing_is_captured(project, simulated):
    write(project, "return twice(x)")
    assert project.run().ends("passed").build()["code_hash"] is None


def test_a_new_wait_is_regressed_until_it_is_recorded(project, simulated):
    write(project, "return twice(x)")
    project.update()
    write(project, "library.driver.waits = True; return twice(x)")
    project.gate().ends("regressed", fails=True).says("it did not wait for the GPU when it was recorded")
    project.update()
    project.gate("--gpuperf-strict").ends("unchanged")
    write(project, "return twice(x)")
    project.gate().ends("improved").says("it no longer waits")


def test_a_wait_is_not_held_against_a_baseline_of_other_work(project, simulated):
    write(project, "return twice(x)")
    project.update()
    write(project, "library.driver.waits = True; return twice(x)", setup="host = host[:2048]; x = library.array(host)")
    project.gate().ends("new")
