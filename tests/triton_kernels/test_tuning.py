import json

import pytest
from support.triton_project import triton_test, twice_triton

CONFIGS = "@triton.autotune([triton.Config({'BLOCK': b}, num_warps=4) for b in (256, 512, 1024)], key=['n'])"


@pytest.fixture
def fastest(project, traces, monkeypatch):
    """On the stand-in, each of four blocks and eight warps saves a quarter of the time."""

    def tag(step):
        return 20000 - 5000 * (step.call.grid[0] == 4) - 5000 * (step.call.block[0] == 256), 2

    monkeypatch.setattr("support.trace_device.read_tag", tag)
    monkeypatch.setattr("pytest_gpuperf.pipelines.knobs._lifting_units", lambda job: [])


def test_the_search_finds_a_configuration_and_warps_and_the_recipe_then_gates(project, fastest):
    project.tests(twice_triton(decorator=CONFIGS), triton_test(launch=""))
    run = project.tune("--gpuperf-tune-budget=24trials", "--gpuperf-update")
    assert run.search["settings"] == {"twice.config": "BLOCK=1024 num_warps=4 num_stages=3", "twice.num_warps": 8}
    optimized = project.gate("--gpuperf-strict").ends("unchanged").build("optimized")
    assert (optimized["gating"], optimized["fallback"]) == (True, None)
    assert optimized["speedup"] == pytest.approx(2, rel=0.05)

    project.tests(twice_triton(decorator=CONFIGS.replace("256, 512, 1024", "1024, 256")), triton_test(launch=""))
    assert project.gate("--gpuperf-strict").ends("improved").build("optimized")["verdict"] == "unchanged"

    project.tests(twice_triton(decorator=CONFIGS.replace(", 1024", "")), triton_test(launch=""))
    project.gate().ends("regressed", fails=True).says("no longer applies: it sets twice.config = BLOCK=1024")


def test_a_tunable_varies_constants(project, fastest):
    test = triton_test(launch="BLOCK=BLOCK, num_warps=8").replace(
        "Kernel(twice)", "Tunable(lambda BLOCK: Kernel(twice)"
    )
    project.tests(twice_triton(), test.replace(", reference", ", {'BLOCK': [256, 1024]}), reference"))
    project.tune("--gpuperf-tune-budget=4trials")
    assert json.loads(project.recipe_path.read_text())["recipes"][""]["settings"] == {"BLOCK": 1024}
