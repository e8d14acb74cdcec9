import json

import numpy as np
import pytest
from support import DATA, OTHER_ARCHS

TRAPS = {
    "handoff": """
        seen = Out(128, np.float32)
        result = gpuperf(kernel(1, 128, (InOut(np.zeros(1, np.float32)), seen)))
        assert (result[seen] == 1).all()
    """,
    "overlap": """
        x = gpuperf.rng.standard_normal(1000, dtype=np.float32)
        both = InOut(x)
        gpuperf(kernel(4, 256, (both, both, 1000)), reference=(x + 1) * 2 + 1)
    """,
    "grows_in_place": """
        x = 1 + gpuperf.rng.random(1 << 20, dtype=np.float32)
        gpuperf(kernel(4096, 256, (InOut(x), x.size)))
    """,
    "atomic_sum": """
        x = gpuperf.rng.random(65536, dtype=np.float32)
        gpuperf(kernel(256, 256, (x, InOut(np.zeros(1, np.float32)), x.size)), reference=x.sum(dtype="f8"))
    """,
    "ops::affine<float, 4>": """
        x = gpuperf.rng.standard_normal(1000, dtype=np.float32)
        gpuperf(kernel(1, 256, (x, Out(1000, np.float32), 1000, 2, 0.5)), reference=2 * x + 0.5)
    """,
}


def gate_trap(project, name, *args):
    project.tests(f"kernel = Kernel({str(DATA / 'traps.cu')!r}, {name!r})\ndef test_trap(gpuperf):{TRAPS[name]}")
    return project.gate("--gpuperf-pipelines=vendor,optimized,specialize,lift,lift-unoptimized", *args).ends("new")


@pytest.mark.parametrize("name", TRAPS)
def test_correct_kernels_pass_under_every_pipeline(project, checked_on, name):
    builds = gate_trap(project, name).tests[0]["builds"]
    assert [(b["gating"], b["fallback"], b["checked_on"]) for b in builds] == [(True, None, checked_on)] * 5
    assert name == "atomic_sum" or [build["ulps_from_vendor"] for build in builds] == [0] * 5


@pytest.mark.nightly
@pytest.mark.parametrize("arch", OTHER_ARCHS)
@pytest.mark.parametrize("name", TRAPS)
def test_correct_kernels_pass_on_the_cpu_for_other_architectures(project, cpu, name, arch):
    builds = gate_trap(project, name, f"--gpuperf-arch={arch}").tests[0]["builds"]
    assert [(build["fallback"], build["checked_on"]) for build in builds] == [(None, "cpu")] * 5


@pytest.mark.gpu
def test_an_atomic_sum_is_reported_as_not_repeatable(project, gpu):
    gate_trap(project, "atomic_sum").says("not bitwise repeatable")


@pytest.mark.gpu
def test_early_and_late_samples_of_an_in_place_kernel_take_the_same_time(project, gpu):
    project.loads_other_plugins = True
    gate_trap(project, "grows_in_place", "--benchmark-json=samples.json")
    samples = json.loads((project.path / "samples.json").read_text())["benchmarks"][0]["stats"]["data"]
    assert np.median(samples[-6:]) == pytest.approx(np.median(samples[:6]), rel=0.1)
