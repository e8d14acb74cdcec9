import json
import shutil

import pytest
from support.triton_project import IMPORTS, steps_of, triton_test, twice_triton

from pytest_gpuperf.baselines.document import unpack

BOTH = "--gpuperf-arch=sm_90,gfx942"
# All the rows are loaded before any is used, so a thread holds ROWS * BLOCK / threads values.
SPILLING = f"""{IMPORTS}
@triton.jit
def twice(x, y, n, steps, BLOCK: tl.constexpr):
    at = tl.arange(0, ROWS)[:, None] * BLOCK + tl.arange(0, BLOCK)[None, :]
    kept = tl.load(x + at, mask=at < n)
    for _ in range(steps):
        kept = kept * kept + 0.25
    tl.store(y + at, kept, mask=at < n)
"""


def binaries_in(baseline):
    return unpack(json.loads(baseline)["binaries"]).values()


def test_right_and_wrong_results_are_told_apart(project, checked_on):
    project.tests(twice_triton(), triton_test())
    assert project.run().ends("passed").build()["checked_on"] == checked_on
    project.tests(twice_triton(3), triton_test())
    project.run().ends("wrong", fails=True).says("`y` differs from the reference")


def test_a_missing_mask_is_a_stray_write(project, checked_on):
    project.tests(twice_triton(spoil="tl.store(y + at, 2 * value)"), triton_test())
    project.run().ends("wrong", fails=True).says("past the end of `y`")


def test_a_list_of_arrays_is_a_table_of_their_addresses(project, checked_on):
    kernel = f"""{IMPORTS}
@triton.jit
def grouped(xs, ys, BLOCK: tl.constexpr):
    x = tl.load(xs + tl.program_id(0)).to(tl.pointer_type(tl.float32))
    y = tl.load(ys + tl.program_id(0)).to(tl.pointer_type(tl.float32))
    at = tl.arange(0, BLOCK)
    tl.store(y + at, 2 * tl.load(x + at))
"""
    test = """
        @pytest.mark.parametrize("size", [128, 127])
        def test_it(gpuperf, size):
            xs, ys = list(gpuperf.rng.random((3, 128), dtype=np.float32)), [Out(size, "f4") for _ in range(3)]
            expected = {y: 2 * x[:size] for x, y in zip(xs, ys)}
            gpuperf(Kernel(grouped)(3, args=(xs, ys), BLOCK=128), reference=expected)
    """
    project.tests(kernel, test)
    run = project.run()
    assert (run.verdicts, run.build()["checked_on"]) == (["passed", "wrong"], checked_on)
    run.says("a write 0 bytes past the end of `ys[0]`")


def test_a_slowdown_of_5_percent_is_regressed_against_the_stored_binary(project, device, monkeypatch):
    monkeypatch.setattr("support.trace_device.read_tag", lambda step: (steps_of(step), 2))
    project.tests(twice_triton(), triton_test(steps=20000))
    project.update()
    project.gate("--gpuperf-strict").ends("unchanged")
    project.tests(twice_triton(), triton_test(steps=21000))
    project.gate().ends("regressed", fails=True).says("against the stored binary")


@pytest.mark.parametrize("arch", ["sm_90", "gfx942"])
def test_an_edit_that_spills_is_regressed_with_no_gpu(project, arch):
    project.tests(SPILLING.replace("ROWS", "8"), triton_test(grid="1", launch="BLOCK=1024, num_warps=16"))
    recorded = project.update(f"--gpuperf-arch={arch}")
    assert (recorded.tests[0]["hardware"], recorded.build()["spill_bytes"]) == (f"no-gpu-{arch}", 0)
    project.gate(f"--gpuperf-arch={arch}").ends("unchanged")
    project.tests(SPILLING.replace("ROWS", "128"), triton_test(grid="1", launch="BLOCK=1024, num_warps=16"))
    run = project.gate(f"--gpuperf-arch={arch}").ends("regressed", fails=True)
    run.says("spills grew with the same toolkit", "spills: 0 bytes of stores", "instructions: ")
    assert run.build()["spill_bytes"] > 0
    run.says(f"registers: {recorded.build()['registers']} -> {run.build()['registers']}")


def test_a_name_a_comment_and_a_moved_checkout_change_nothing(project, cpu, tmp_path, monkeypatch):
    project.tests(twice_triton(), triton_test())
    project.update(BOTH)
    binaries = [binary for data in project.baselines.values() for binary in binaries_in(data)]
    assert [str(project.path).encode() in binary for binary in binaries] == [False, False]
    name = "double_each_element_of_the_input_array"
    project.tests("# Doubles.\n\n", twice_triton(name=name), triton_test(name=name))
    monkeypatch.chdir(shutil.copytree(project.path, tmp_path / "moved here"))
    assert project.gate("--gpuperf-strict").verdicts == ["unchanged", "unchanged"]


def test_changed_code_is_untimed_and_its_instructions_are_compared(project):
    project.tests(twice_triton(), triton_test())
    project.update(BOTH)
    project.tests(twice_triton(3), triton_test())
    run = project.gate("--gpuperf-sass")
    assert [(t["hardware"], t["verdict"]) for t in run.tests] == [
        ("no-gpu-sm_90", "untimed"),
        ("no-gpu-gfx942", "untimed"),
    ]
    run.says("FMUL", "+  v_mul_f32")


def test_another_triton_is_named_once_with_the_command_that_pins_it(project):
    project.tests(twice_triton(), triton_test())
    assert project.update(BOTH).build()["toolkit"].startswith("Triton 3.")
    project.edit_baselines(lambda entry: entry.update(toolkit="Triton 3.5.1"))
    assert project.gate().output.count('pip install "triton==3.5.1"') == 1


def test_triton_and_cuda_are_variants_of_each_other(project, checked_on):
    project.kernel(16)
    cuda = "Kernel('twice.cu', 'twice')(16, 256, (x, y, 4000))"
    project.tests(twice_triton(), triton_test(call=f"variants={{'cuda': {cuda}}}"))
    run = project.run(BOTH, "--gpuperf-pipelines=vendor")
    assert (run.status, run.outcomes) == (0, {"passed": 1})
    assert run.build("cuda/vendor")["ulps_from_vendor"] == 0
    amd = run.tests[1]
    assert (amd["hardware"], [(b["name"], b["checked_on"]) for b in amd["builds"]]) == (
        "no-gpu-gfx942",
        [("vendor", None)],
    )


def test_code_for_amd_is_never_shown_as_checked(project, cpu):
    project.tests(twice_triton(3), triton_test())
    run = project.run("--gpuperf-arch=gfx942").ends("unchecked")
    assert run.outcomes == {"skipped": 1}
    run.says("never run or timed")


def test_amds_baselines_do_not_keep_a_run_from_checking(project, cpu):
    project.tests(twice_triton(3), triton_test())
    project.update("--gpuperf-arch=gfx942")
    project.run().ends("wrong", fails=True)
    assert project.gate().verdicts == ["wrong", "unchanged"]


def test_other_hardwares_baselines_leave_amds_code_with_its_own(project):
    project.tests(twice_triton(), triton_test())
    project.update(BOTH)
    assert project.gate(BOTH, "--gpuperf-against=no-gpu-sm_90").verdicts == ["unchanged", "unchanged"]


def test_a_pipeline_gets_tritons_ptx_without_the_checkouts_paths(project):
    project.tests(twice_triton(), triton_test())
    project.write("pytest.ini", "[pytest]\ngpuperf_pipeline_commands = same = cp {ptx} {output}\n")
    assert project.update("--gpuperf-pipelines=same").build("same")["fallback"] is None
    (data,) = project.baselines.values()
    assert [str(project.path).encode() in binary for binary in binaries_in(data)] == [False, False]


def test_cuda_is_skipped_for_amd_and_later_calls_are_still_gated(project):
    assert project.gate("--gpuperf-arch=gfx942").outcomes == {"skipped": 1}
    first = "gpuperf(Kernel('twice.cu', 'twice')(16, 256, (x, y, 4000)), name='cuda')\n    gpuperf("
    project.tests(twice_triton(), triton_test().replace("gpuperf(", first))
    assert project.gate("--gpuperf-arch=gfx942").ends("new").outcomes == {"passed": 1}


def test_lift_takes_tritons_machine_code(project, checked_on):
    project.tests(twice_triton(), triton_test())
    run = project.run("--gpuperf-pipelines=lift,specialize").ends("passed")
    assert (run.build("lift")["fallback"], run.build("lift")["ulps_from_vendor"]) == (None, 0)
    assert "Triton specializes its kernels itself" in run.build("specialize")["fallback"]


def test_an_export_names_the_triton_tests_that_it_leaves_out(project):
    project.tests(twice_triton(), triton_test(), name="test_triton.py")
    run = project.run("--gpuperf-export=fast")
    assert run.status == 0
    run.says("test_triton.py::test_twice is not exported: it launches a Triton kernel", "Exported 1 kernel")


def test_a_cooperative_grid_is_launched_as_one(project, checked_on):
    options = 'constants={"BLOCK": 1024}, launch_cooperative_grid=True'
    launch = f'Kernel(twice)(4, args=(x, Out(4096, "f4"), 4096, 4), {options})'
    body = f"def test_it(gpuperf):\n    x = np.ones(4096, 'f4')\n    gpuperf({launch}, reference=2 * x)\n"
    project.tests(twice_triton(), body)
    assert project.update().build()["checked_on"] == checked_on
    assert all(b'"cooperative": true' in data for data in project.baselines.values())


def test_code_for_amd_needs_none_of_the_cpus_tools_under_strict(project):
    project.tests(twice_triton(), triton_test())
    project.update("--gpuperf-arch=gfx942")
    project.gate("--gpuperf-strict", "--gpuperf-arch=gfx942").ends("unchanged")
