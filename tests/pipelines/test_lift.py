import json
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
from support import DATA
from support.building import builder_of, builds_of, nvcc_output

from pytest_gpuperf import InOut, Kernel, Out
from pytest_gpuperf.errors import InputError
from pytest_gpuperf.model.facts import Constant, common_facts, facts_of
from pytest_gpuperf.pipelines import lift
from pytest_gpuperf.pipelines.knobs import PIPELINE
from pytest_gpuperf.toolchain.sass import listing

MATMUL = Path(__file__).parents[2] / "kernels" / "textbook" / "matmul.cu"
PIPELINES = ("vendor", "lift", "lift-unoptimized")
MATMUL_TEST = """
def test_matmul(gpuperf):
    a, b = gpuperf.rng.standard_normal((2, N, N), dtype=np.float32)
    launch = Kernel("matmul.cubin", "matmul")((N // 32, N // 8), (32, 8), (a, b, Out((N, N), "f4"), N, N, N))
    gpuperf(launch, reference=lambda: a.astype("f8") @ b)
"""


@pytest.fixture
def cubin(compiler, project):
    """With no source beside it."""
    source = project.write("matmul.cu", MATMUL.read_bytes())
    path = nvcc_output(compiler, source, "cubin")
    source.unlink()
    return path


def matmul(path, n=2048):
    a, b = np.zeros((n, n), np.float32), np.zeros((n, n), np.float32)
    return Kernel(path, "matmul")((n // 32, n // 8), (32, 8), (a, b, Out((n, n), np.float32), n, n, n))


def loads(build, compiler):
    words = (word for line in listing(build.program, compiler.cache_dir) for word in line.split())
    return {word for word in words if word.startswith("LDG")}


def test_a_bare_cubin_gets_the_build_that_its_source_does(compiler, cubin):
    bare, built = (builds_of(compiler, matmul(path), pipelines=PIPELINES) for path in (cubin, MATMUL))
    assert bare["lift"].program.fingerprint == built["lift"].program.fingerprint
    assert (bare["lift"].fallback, bare["vendor"].toolkit, bare["lift"].toolkit) == (None, None, compiler.nvcc.version)
    assert "LDG.E.128.CONSTANT" in loads(bare["lift"], compiler)
    assert bare["lift"].program.steps[0].call.grid != bare["vendor"].program.steps[0].call.grid
    assert loads(bare["lift-unoptimized"], compiler) == loads(bare["vendor"], compiler) == {"LDG.E"}


def test_what_does_not_lift_falls_back_and_names_the_instruction(compiler):
    launch = Kernel(DATA / "faults.cu", "stalls")(4, 256, (np.ones(1000, "f4"), Out(1000, "f4"), 1000))
    builds = builds_of(compiler, launch, pipelines=PIPELINES)
    assert builds["lift"].program == builds["vendor"].program
    assert builds["lift"].fallback.startswith("faults.cu: stalls cannot be lifted: `CS2R R")
    assert "SR_CLOCKLO` at 0x00" in builds["lift"].fallback


def test_parameters_that_share_a_buffer_in_any_launch_are_not_apart(compiler):
    a, b, kernel = InOut(np.ones(64, "f4")), InOut(np.ones(64, "f4")), Kernel(DATA / "traps.cu", "overlap")
    job = builder_of(compiler, [kernel(1, 64, (a, b, 64)), kernel(2, 64, (a, a, 64))]).job
    each = [facts_of(site.call, job.buffers) for site in job.sites]
    apart, both = common_facts(each[:1]), common_facts(each)
    assert [[pointer.group for pointer in facts.pointers] for facts in (apart, both)] == [[0, 1], [0, 0]]
    assert (both.grid, both.block, both.constants) == (None, (64, 1, 1), (Constant(2, (64).to_bytes(4, "little")),))


def test_kernels_of_one_file_still_share_its_variables(project, checked_on):
    project.write(
        "k.cu",
        "__device__ int kept;\n__global__ void put(int n) { kept = n; }\n__global__ void get(int* y) { *y = kept; }",
    )
    project.tests("""
        def test_it(gpuperf):
            gpuperf([Kernel("k.cu", "put")(1, 1, (7,)), Kernel("k.cu", "get")(1, 1, (Out(1, "i4"),))], reference=7)
    """)
    assert project.run("--gpuperf-pipelines=lift").ends("passed").build("lift")["fallback"] is None


def test_a_lifted_cubin_is_bit_identical(project, checked_on, cubin):
    project.tests("N = 256", MATMUL_TEST)
    build = project.run("--gpuperf-pipelines=lift").ends("passed").build("lift")
    assert (build["fallback"], build["ulps_from_vendor"], build["checked_on"]) == (None, 0, checked_on)


def test_a_lifted_build_that_is_only_close_is_not_used(project, checked_on, cubin, monkeypatch):
    lifted_ptx = lift.lifted_ptx
    monkeypatch.setattr(lift, "lifted_ptx", lambda *given: lifted_ptx(*given).replace("fma.rn.", "fma.rz."))
    project.tests("N = 64", MATMUL_TEST)
    run = project.run("--gpuperf-pipelines=lift").ends("passed")
    assert run.build("lift")["code_hash"] == run.build()["code_hash"]
    run.says("fell back", "not bit-identical")


def test_the_search_may_choose_lift_where_it_works(compiler, cubin):
    for path in (cubin, MATMUL):
        builder = builder_of(compiler, matmul(path))
        knobs = {knob.name: knob.choices for knob in builder.knobs(fast_math=False)}
        assert knobs[PIPELINE] == ("specialize", "lift")
        assert {"matmul.merge_y", "matmul.alignment", "matmul.blocks_per_sm"} <= knobs.keys()
        plain, tweaked = (
            builder.build({PIPELINE: "lift"} | more).program for more in ({}, {"matmul.alignment": False})
        )
        assert plain == builds_of(compiler, matmul(path), pipelines=PIPELINES)["lift"].program != tweaked


def test_a_recipe_for_lift_stops_applying_once_the_kernel_does_not_lift(compiler):
    builder = builder_of(compiler, Kernel(DATA / "faults.cu", "stalls")(1, 4, (np.ones(4, "f4"), Out(4, "f4"), 4)))
    assert PIPELINE not in {knob.name for knob in builder.knobs(fast_math=False)}
    with pytest.raises(InputError, match="gpuperf --pipeline = lift, and the kernels do not lift"):
        builder.applicable({PIPELINE: "lift"})
    with pytest.raises(InputError, match="reads a clock"):
        replace(lift.Lift(), falls_back=False).build(builder.job)


@pytest.mark.gpu
@pytest.mark.alone
def test_a_bare_cubin_is_tuned_gated_and_exported(project, gpu, cubin):
    project.tests("N = 2048", MATMUL_TEST)
    search = project.tune("--gpuperf-tune-budget=12trials").search
    assert (search["settings"][PIPELINE], search["speedup"] > 2) == ("lift", True)
    project.update()
    optimized = project.gate("--gpuperf-export=out").ends("unchanged").build("optimized")
    assert (optimized["recipe"]["is_applied"], optimized["recipe"]["outdated"]) == (True, None)
    assert optimized["code_hash"] in json.dumps(json.loads((project.path / "out" / "manifest.json").read_text()))
