"""A test that changed, against a baseline that keeps its own launches."""

import pytest
from support.project import twice_test
from support.trace_device import twice_source

from pytest_gpuperf.model.hardware import Hardware


@pytest.mark.parametrize(
    ("changed", "message"),
    [
        ({"n": 2048}, "`x` changed from float32[4096] to float32[2048]"),
        ({"call": "cache='warm'"}, "the cache mode changed from cold to warm"),
    ],
)
def test_other_work_is_new_and_says_what_changed(project, device, changed, message):
    project.update()
    project.tests(twice_test(**changed))
    run = project.gate().ends("new")
    run.says(message)
    assert run.build()["ratio"] is None


def test_another_dtype_is_new(project):
    test = "def test_it(gpuperf):\n gpuperf(Kernel('k.cu', 'k<{}>')(1, 1, (Out(1, '{}'),)))"
    project.write("k.cu", "template <class T> __global__ void k(T* y) { *y = 0; }")
    project.tests(test.format("float", "f4"))
    project.update()
    project.tests(test.format("int", "i4"))
    project.gate().ends("new").says("`y` changed from float32[1] to int32[1]")


def test_a_kernel_that_gains_a_parameter_is_compared(project, device):
    project.update()
    project.kernel(22000, extra=", const float* unused, double more")
    project.tests(twice_test(extra=", np.ones(4096, 'f4'), 0.5"))
    assert project.gate().ends("regressed", fails=True).build()["ratio"] == pytest.approx(1.1, abs=0.02)


def test_renamed_parameters_still_find_their_arrays(project, device):
    project.update()
    project.write("twice.cu", twice_source(22000).replace("x[i]", "in[i]").replace("* x,", "* in,"))
    project.gate().ends("regressed", fails=True)


@pytest.mark.parametrize("between", ["Scratch", "Out"])
def test_fused_launches_are_compared(project, device, between):
    project.tests(f"""
        def test_twice(gpuperf):
            x, t, y = np.arange(4096, dtype="f4"), {between}(4096, "f4"), Out(4096, "f4")
            twice = Kernel("twice.cu", "twice")
            gpuperf([twice(16, 256, (x, t, 4096)), twice(16, 256, (t, y, 4096))], reference={{y: 4 * x}})
    """)
    assert len(project.update().build()["kernels"]) == 2
    project.kernel(factor=4)
    project.tests(twice_test().replace("2 * x", "4 * x"))
    assert project.gate().ends("improved").build()["ratio"] == pytest.approx(0.5, abs=0.05)


def test_another_geometry_is_compared(project, device):
    project.update()
    project.tests(twice_test(block=128))
    run = project.gate()
    assert run.verdict in ("passed", "improved")
    assert run.build()["ratio"] is not None
    run.says("twice<<<(16, 1, 1), (256, 1, 1)>>> -> twice<<<(32, 1, 1), (128, 1, 1)>>>")


@pytest.mark.parametrize(("steps", "verdict"), [(21000, "inconclusive"), (26000, "regressed")])
def test_stored_times_decide_when_the_baseline_no_longer_gives_the_right_outputs(project, device, steps, verdict):
    project.update()
    project.kernel(steps, factor=3)
    project.tests(twice_test().replace("2 * x", "3 * x"))
    project.gate().ends(verdict, fails=verdict == "regressed").says("unreplayable", "differs from the reference")


def test_a_baseline_that_needs_an_array_that_is_gone_is_unreplayable(project, device):
    project.kernel(extra=", const int* table")
    project.tests(twice_test(extra=", np.ones(7, 'i4')"))
    project.update()
    project.kernel()
    project.tests(twice_test())
    project.gate().ends("inconclusive").says("it needs the array `table`")


def test_a_baseline_that_crashes_is_unreplayable_not_crashed(project, device):
    project.update()
    project.kernel(20001)

    def break_it(entry):
        entry["launches"][0]["entry"] = "missing"

    project.edit_baselines(break_it)
    project.gate().ends("inconclusive").says("unreplayable")


def test_a_renamed_test_adopts_its_baseline_and_pruning_waits_for_the_update(project, device):
    project.update()
    project.tests(twice_test("test_renamed"))
    project.gate("test_it.py::test_renamed").ends("unchanged").says("adopted the baseline of test_it.py::test_twice")
    project.run("--gpuperf-prune").ends("unchanged")
    project.kernel(22000)
    project.gate().ends("regressed", fails=True)
    project.update("--gpuperf-prune")
    assert [path.name.split("-")[1] for path in project.baselines] == ["test_renamed"]


def test_a_test_does_not_adopt_from_one_that_still_exists(project, traces):
    project.update()
    project.tests(twice_test(), twice_test("test_copy"))
    project.gate("-k", "copy").ends("new")


@pytest.mark.parametrize("model", ["NVIDIA Trace 2", "NVIDIA Trace 1 MIG 1g.10gb"])
def test_other_hardware_is_new_and_can_race_the_stored_binaries(project, traces, model):
    project.update()
    traces.hardware = Hardware(model, "sm_90", 16)
    project.gate().ends("new").says("only for trace-1-132sm", "--gpuperf-update", "--gpuperf-against=trace-1-132sm")
    project.kernel(22000)
    project.gate("--gpuperf-against=trace-1-132sm").ends("regressed", fails=True)
    before = project.baselines
    project.update("--gpuperf-against=trace-1-132sm")
    assert before.items() < project.baselines.items()
    project.gate().ends("unchanged")
