import shutil

import pytest
from support.project import twice_test

from pytest_gpuperf.model.hardware import Hardware
from pytest_gpuperf.toolchain import nvcc

SPILLING = """
__global__ void __launch_bounds__(1024, 2) twice(const volatile float* x, float* y, int n) {
  float kept[COUNT], sum = SEED;
#pragma unroll
  for (int i = 0; i < COUNT; i++) kept[i] = x[i];
#pragma unroll
  for (int i = 0; i < COUNT; i++) sum += x[n] * kept[COUNT - 1 - i];
  y[threadIdx.x] = sum;
}
"""


def spill(project, count, seed=1):
    project.write("twice.cu", SPILLING.replace("COUNT", str(count)).replace("SEED", str(seed)))


def test_machine_code_is_gated_and_no_time_or_check_is_claimed(project):
    project.gate("--gpuperf-strict").ends("new", fails=True)
    assert project.update().tests[0]["hardware"] == "no-gpu-sm_90"
    run = project.gate().ends("unchanged")
    run.says("numerics were not checked")
    assert {(b["median_us"], b["speedup"], b["checked_on"]) for b in run.tests[0]["builds"]} == {(None, None, None)}
    project.kernel(21000)
    project.gate().ends("untimed")
    project.gate("--gpuperf-strict").ends("untimed", fails=True)


def test_a_comment_another_kernel_and_a_moved_checkout_change_nothing(project, tmp_path, monkeypatch):
    project.update()
    source = (project.path / "twice.cu").read_text().replace("work", "effort")
    project.write("twice.cu", f"// Doubles.\n__global__ void other(int* y) {{ *y = 1; }}\n{source}")
    monkeypatch.chdir(shutil.copytree(project.path, tmp_path / "moved here"))
    assert project.gate("--gpuperf-pipelines=optimized").ends("unchanged").build("optimized")["gating"]


def test_spills_that_grow_are_regressed(project):
    spill(project, 4)
    project.update()
    spill(project, 60)
    run = project.gate().ends("regressed", fails=True)
    run.says("spills grew", "spills: 0 bytes of stores and 0 of loads ->")
    assert run.build()["spill_bytes"] > 0


def test_old_spills_that_do_not_grow_pass(project):
    spill(project, 60, seed=2)
    assert project.update().build()["spill_bytes"] > 0
    project.gate().ends("unchanged")
    spill(project, 60, seed=3)
    project.gate().ends("untimed")


def test_spills_under_another_toolkit_are_shown_but_do_not_fail(project):
    project.tests(twice_test(), twice_test("test_more"))
    spill(project, 4)
    project.update()
    project.edit_baselines(lambda entry: entry.update(toolkit="13.1.7"))
    spill(project, 60)
    run = project.gate()
    assert (run.verdicts, run.status) == (["untimed"] * 2, 0)
    run.says(f"toolkit: 13.1.7 -> {run.build()['toolkit']}", f"-> {run.build()['spill_store_bytes']} bytes of stores")
    assert run.output.count('nvcc,nvvm]==13.1.*"') == 1


def test_a_gpus_baseline_serves_and_gives_the_architecture_and_the_sm_count(project, traces):
    traces.hardware = Hardware("NVIDIA Small", "sm_80", 7)
    project.tests(twice_test(after="assert gpuperf.device.sm_count == 7"))
    project.update()
    assert project.gate("--gpuperf-device=cpu").ends("unchanged").tests[0]["hardware"] == "no-gpu-sm_80"


def test_several_architectures_are_gated_in_one_run(project):
    project.update("--gpuperf-arch=sm_80,sm_90")
    run = project.gate()
    assert [(t["hardware"], t["verdict"]) for t in run.tests] == [(f"no-gpu-sm_{n}", "unchanged") for n in (80, 90)]


def test_a_test_whose_numerics_could_not_be_checked_is_not_shown_as_passed(project):
    run = project.run().ends("unchecked")
    assert run.outcomes == {"skipped": 1}


def test_reading_an_output_skips_the_test_and_the_baseline_is_still_recorded(project):
    project.tests(twice_test(after="assert result[y].sum() is None"))
    assert project.update().outcomes == {"skipped": 1}
    project.gate().ends("unchanged")


def test_a_missing_compiler_skips_with_the_install_command_or_fails_under_strict(project, monkeypatch):
    monkeypatch.setattr(nvcc, "locate", lambda name: None)
    run = project.gate()
    assert run.outcomes == {"skipped": 1}
    run.says("pip install", "cu13")
    assert project.gate("--gpuperf-strict").outcomes == {"failed": 1}


def test_a_missing_host_compiler_is_named(project, monkeypatch):
    monkeypatch.setenv("NVCC_CCBIN", str(project.path / "missing-g++"))
    project.gate().says("needs a host C++ compiler")


def test_a_broken_driver_is_a_usage_error_when_a_gpu_is_demanded(project):
    run = project.gate("--gpuperf-device=gpu")
    assert run.status == pytest.ExitCode.USAGE_ERROR
    run.says("no GPU can be used: this test hides it")
