import re

import pytest

from pytest_gpuperf.toolchain import sass, tools

SHARED = "__shared__ float tile[12000]; tile[threadIdx.x] = work; __syncthreads(); if (tile[n] > 1e30f) y[i] = 0;"


def test_a_regression_shows_resources_occupancy_and_instruction_mix(project, traces):
    project.update()
    project.kernel(22000, spoil=SHARED)
    run = project.gate().ends("regressed", fails=True)
    run.says(
        "shared memory: 0 bytes -> 48000 bytes",
        "occupancy: 100% (8 blocks an SM, limited by threads) -> 50% (4 blocks an SM, limited by shared memory)",
        "spills: 0 bytes of stores and 0 of loads, as before",
        "BAR 0 -> 1",
        "--gpuperf-sass",
    )
    assert re.search(r"registers: \d+", run.output)
    assert "BAR.SYNC" not in run.output


def test_the_machine_code_is_shown_on_request_also_with_no_gpu(project):
    project.update()
    project.kernel(spoil=SHARED)
    run = project.gate("--gpuperf-sass", "--gpuperf-md=report.md").ends("untimed")
    assert re.search(r"^\+ +BAR\.SYNC", run.output, re.MULTILINE)
    assert "BAR.SYNC" in (project.path / "report.md").read_text()


def test_without_nvdisasm_the_verdict_stands_and_the_install_command_is_given(project, traces, monkeypatch):
    project.update()
    project.kernel(22000)
    monkeypatch.setattr(tools.OptionalTool, "find", lambda tool: None)
    project.gate("--gpuperf-sass").ends("regressed", fails=True).says('pip install "nvidia-cuda-nvdisasm"')


def test_renumbered_registers_do_not_bury_the_change():
    old = ["k:", *(f"  FADD R{n}, R{n + 1}, UR4" for n in range(20)), "  @P0 BRA `(.L0)", "  EXIT"]
    new = [
        "k:",
        *(f"  FADD R{n + 2}, R{n}.reuse, UR6" for n in range(20)),
        "  @P1 BRA `(.L1)",
        "  MUFU.EX2 R0, R1",
        "  EXIT",
    ]
    assert [line for line in sass.diff(old, new) if line[0] in "+-"] == ["+  MUFU.EX2 R0, R1"]


@pytest.mark.parametrize(("new", "shown"), [("  MOV R2, R1", "+  MOV R2, R1"), ("  MOV R0, R1", "are the same")])
def test_renumbering_is_shown_when_it_is_all_there_is(new, shown):
    assert shown in "\n".join(sass.diff(["  MOV R0, R1"], [new]))


def test_the_mix_tells_wide_loads_from_narrow_ones():
    old, new = ["  LDG.E.128.CONSTANT R0, [R2]", "  EXIT"], [*["  @!P0 LDG.E R0, [R2]"] * 4, ".L0:", "  EXIT"]
    assert sass.mix_change(old, new) == "instructions: 2 -> 5 (LDG 0 -> 4, LDG.128 1 -> 0)"


def test_lost_vectorization_is_not_crowded_out_of_the_mix():
    arithmetic = [f"  OP{number} R0, R1" for number in range(10)] * 9
    mix = sass.mix_change(["  LDG.E.128 R0, [R2]"], [*["  LDG.E R0, [R2]"] * 4, *arithmetic])
    assert "(LDG 0 -> 4, LDG.128 1 -> 0, OP0 0 -> 9," in mix
