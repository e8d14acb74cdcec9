"""Cubins that CUDA 12.9 built, whose ELF format differs from 13's, are gated like any other."""

import pytest
from support import DATA


@pytest.fixture
def build(project):
    project.tests("""
        def test_gemm(gpuperf):
            n = 256
            a, b = gpuperf.rng.standard_normal((2, n, n), dtype="f4")
            arguments = a, b, Out((n, n), "f4"), np.int32(n)
            gpuperf(Kernel("gemm.cubin", "gemm")((n // 32, n // 8), (32, 8), arguments), reference=a.astype("f8") @ b)
    """)
    return lambda name: project.write("gemm.cubin", (DATA / "cuda-12.9" / f"{name}.cubin").read_bytes())


def test_results_are_checked_and_the_code_lifts(project, checked_on, build):
    build("right")
    lifted = project.run("--gpuperf-pipelines=lift").ends("passed").build("lift")
    assert (lifted["checked_on"], lifted["fallback"], lifted["ulps_from_vendor"]) == (checked_on, None, 0)
    build("wrong")
    project.run("--gpuperf-pipelines=vendor").ends("wrong", fails=True)


@pytest.mark.gpu
@pytest.mark.alone
def test_a_slowdown_is_gated(project, gpu, build):
    build("right")
    project.update()
    project.gate("--gpuperf-strict").ends("unchanged")
    build("slower")
    project.gate().ends("regressed", fails=True)
