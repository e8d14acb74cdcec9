"""The routes that `optimized` takes, its advice, and layouts as settings of a search."""

import json

import numpy as np
import pytest
from support.building import builder_of, builds_of, nvcc_output
from support.nests import SOURCE, by_rows, elementwise, flat, floats, product

from pytest_gpuperf import InOut, Kernel, Out
from pytest_gpuperf.errors import InputError, LiftError
from pytest_gpuperf.pipelines.captured import job_of
from pytest_gpuperf.pipelines.knobs import PIPELINE
from pytest_gpuperf.pipelines.optimized import Optimized
from pytest_gpuperf.pipelines.restructure import plan_for
from pytest_gpuperf.sass import planning
from pytest_gpuperf.sass.restructurer import Restructurer
from pytest_gpuperf.toolchain.compiler import Compiler

PIPELINES = ("vendor", "specialize", "optimized")
ROWS = by_rows("row_sums", 2048, 2048, block=256)
ROWS_TEST = f"""
def test_rows(gpuperf):
    x = gpuperf.rng.standard_normal((300, 2048), dtype=np.float32)
    launch = Kernel({str(SOURCE)!r}, "row_sums")(2, 256, (x, Out(300, "f4"), 300, 2048))
    gpuperf(launch, reference=x.sum(axis=1, dtype="f8"), atol=1e-3)
"""


def chosen(compiler, launch):
    choice = plan_for(builder_of(compiler, launch).job, 0, launch.kernel.name).choice
    return choice and choice.name


@pytest.mark.parametrize(
    ("launch", "start"),
    [
        (ROWS, "spread over"),
        (product(1024, 1024, 256), "stage"),
        (elementwise("scale", 1 << 23), ("merge", "interleave")),
        (by_rows("until_negative", 4096, 512, block=1024), "blocks of"),
    ],
    ids=["rows", "product", "stream", "idle SMs"],
)
def test_the_cost_model_chooses_what_a_kernel_engineer_would(compiler, launch, start):
    assert chosen(compiler, launch).startswith(start)


@pytest.mark.parametrize(
    "launch", [elementwise("scale", 1000), elementwise("swapped", 1 << 20)], ids=["short", "warps"]
)
def test_any_other_kernel_is_specialized(compiler, launch):
    builds = builds_of(compiler, launch, pipelines=PIPELINES)
    assert builds["optimized"].program == builds["specialize"].program


def test_a_loop_that_only_computes_stays_the_vendors(compiler):
    launch = flat("orbits", 1 << 20, floats(1 << 20), Out(1 << 20, "f4"), 1 << 20, block=256)
    builds = builds_of(compiler, launch, pipelines=PIPELINES)
    assert builds["optimized"].program == builds["vendor"].program
    assert builds["optimized"].fallback == "orbits: its loops mostly compute, and the cost model expects no gain"


def test_a_copy_through_a_structs_pointers_is_not_taken_for_arithmetic(compiler):
    rows = {"from": floats(2001, 317), "to": Out((2001, 317), "f4"), "sizes": [2001, 317]}
    assert (
        plan_for(builder_of(compiler, flat("copied_rows", 2001, rows, block=32)).job, 0, "copied_rows").why_not is None
    )


def test_a_kernel_that_is_left_alone_beside_others_gets_a_note_and_no_advice(compiler):
    orbits = flat("orbits", 1 << 20, floats(1 << 20), Out(1 << 20, "f4"), 1 << 20, block=256)
    build = builds_of(compiler, [orbits, ROWS, elementwise("swapped", 1024)], pipelines=PIPELINES)["optimized"]
    assert (build.fallback, [note.partition(":")[0] for note in build.notes]) == (None, ["orbits"])
    assert {line.partition(":")[0] for line in build.advice} == {"row_sums", "swapped"}


def test_a_fault_in_a_pass_is_reported_and_not_taken_for_a_refusal(empty_cache, monkeypatch):
    monkeypatch.setattr(planning, "in_child", lambda route, *arguments: route(*arguments))
    monkeypatch.setattr(Restructurer, "plan", lambda self: {}["slip"])
    build = builds_of(Compiler(None, empty_cache), ROWS, pipelines=PIPELINES)["optimized"]
    assert build.notes == (
        "row_sums: it was not restructured, as that failed: the lifter failed on it: KeyError('slip')",
    )


def test_a_crash_of_the_restructurer_is_reported_and_not_cached(empty_cache, monkeypatch):
    def killed(*arguments):
        raise LiftError("the lifter ended with status -9")

    compiler = Compiler(None, empty_cache)
    with monkeypatch.context() as patch:
        patch.setattr(planning, "in_child", killed)
        builds = builds_of(compiler, ROWS, pipelines=PIPELINES)
    assert builds["optimized"].program == builds["specialize"].program
    assert builds["optimized"].notes == (
        "row_sums: it was not restructured, as that failed: the lifter ended with status -9",
    )
    assert chosen(compiler, ROWS).startswith("spread")


def test_source_cubin_and_captured_code_get_the_same_build(compiler, tmp_path):
    (tmp_path / "nests.cu").write_bytes(SOURCE.read_bytes())
    cubin = nvcc_output(compiler, tmp_path / "nests.cu", "cubin")
    built = builds_of(compiler, ROWS, pipelines=PIPELINES)
    bare = builds_of(compiler, by_rows("row_sums", 2048, 2048, block=256, source=cubin), pipelines=PIPELINES)
    captured = Optimized().build(job_of(built["vendor"].program, compiler, 132))
    builds = built["optimized"], bare["optimized"], captured
    assert {(each.program.code_hash, each.fallback, each.is_exact) for each in builds} == {
        (built["optimized"].program.code_hash, None, True)
    }
    assert built["optimized"].program.launches[0].call.grid[0] > built["vendor"].program.launches[0].call.grid[0]


def test_kernels_of_one_file_each_take_their_own_route(compiler):
    builds = builds_of(compiler, [ROWS, elementwise("swapped", 1024)], pipelines=PIPELINES)
    specialized, optimized = ([step.code.code_hash for step in builds[name].program.launches] for name in PIPELINES[1:])
    assert [one == other for one, other in zip(specialized, optimized, strict=True)] == [False, True]
    assert not builds["optimized"].is_exact


def test_a_kernel_that_is_launched_in_two_shapes_keeps_its_layout(compiler):
    job = builder_of(compiler, [ROWS, by_rows("row_sums", 1024, 2048)]).job
    assert plan_for(job, 0, "row_sums").why_not == "its launches differ in their grid or block"


def test_narrow_loads_that_only_lifting_widens_are_lifted(compiler, tmp_path):
    (tmp_path / "nests.cu").write_bytes(SOURCE.read_bytes())
    cubin = nvcc_output(compiler, tmp_path / "nests.cu", "cubin")
    launch = flat("byte_sums", 1024, np.ones(16 * 1024, "u1"), Out(1024, "i4"), 1024, source=cubin)
    builds = builds_of(compiler, launch, pipelines=("vendor", "lift", "optimized"))
    assert builds["optimized"].program == builds["lift"].program != builds["vendor"].program
    assert builds["optimized"].advice[0].startswith("byte_sums: joined narrow loads")


def test_the_advice_names_the_arrays_that_may_alias(compiler):
    builds = builds_of(compiler, by_rows("sums_in_memory", 2048, 2048), pipelines=PIPELINES)
    for name in PIPELINES[1:]:
        assert any("`y` may alias `x`: add `__restrict__`" in line for line in builds[name].advice), name
    assert builds["optimized"].advice[0].startswith("sums_in_memory: spread each thread's loops over")


def test_the_advice_names_every_sum_and_the_sizes(compiler):
    launch = flat("two_sums", 2048, floats(2048, 2048), InOut(floats(2048)), InOut(floats(2048) + 1), 2048, 2048)
    advice = "\n".join(builds_of(compiler, launch, pipelines=PIPELINES)["optimized"].advice)
    assert "kept the sums for `sums` and `squares` in registers" in advice
    assert "built in `n` and `cols`" in advice


def test_a_load_that_had_to_wait_for_a_store_gets_advice(compiler):
    launch = flat("two_updates", 1 << 22, InOut(floats(1 << 22)), InOut(floats(1 << 22) + 1), 1 << 22)
    advice = builds_of(compiler, launch, pipelines=PIPELINES)["optimized"].advice
    assert "two_updates: let loads move ahead of stores. `x` and `y` may alias each other: add `__restrict__`" in advice


def test_no_restrict_is_advised_where_an_alias_costs_nothing(compiler):
    builds = builds_of(compiler, ROWS, pipelines=PIPELINES)
    assert "row_sums: built in `n` and `cols`" in builds["specialize"].advice[0]
    assert "__restrict__" not in " ".join([*builds["specialize"].advice, *builds["optimized"].advice])


def test_a_recipe_builds_the_layout_that_it_names_and_one_with_none_is_specialized(compiler):
    builder, builds = builder_of(compiler, ROWS), builds_of(compiler, ROWS, pipelines=PIPELINES)
    assert builder.build({}).program == builds["specialize"].program
    for layout in ("predicted", chosen(compiler, ROWS)):
        assert builder.build(builder.applicable({"row_sums.layout": layout})).program == builds["optimized"].program
    (launch,) = builder.build({"row_sums.layout": "blocks of 32"}).program.launches
    assert (launch.call.grid, launch.call.block) == ((64, 1, 1), (32, 1, 1))
    with pytest.raises(InputError, match="The nearest: `blocks of 32`"):
        builder.applicable({"row_sums.layout": "block of 32"})


def test_a_search_tries_different_designs_first_and_no_idle_settings(compiler):
    builder = builder_of(compiler, product(1024, 1024, 256))
    proposals, layout = builder.proposals, {"product.layout": "predicted"}
    first = [settings["product.layout"] for settings in proposals.other_layouts()]
    assert {"stage", "merge"} <= {name.split()[0] for name in first}
    assert len({name.split(" for ")[-1].split(" in ")[0] for name in first[:6]}) >= 4
    names = {knob.name for knob in proposals.narrowed(builder.knobs(fast_math=False))}
    assert ("product.layout" in names, "product.merge_x" in names) == (True, False)
    assert builder.allows(layout | {"product.loads": "evict_last", "ptxas --opt-level": 2})
    for idle in ({"product.unroll": 4}, {"product.no_alias": False}, {PIPELINE: "lift"}, {"nvcc --ftz": "true"}):
        assert (builder.allows(idle), builder.allows(layout | idle)) == (True, False)


def test_merges_that_cannot_be_built_are_not_proposed(compiler):
    source = """
    __device__ float term(float a, float b) { return a * b; }
    __global__ void dot(const float* a, const float* b, float* c, int n) {
      int col = blockIdx.x * blockDim.x + threadIdx.x, row = blockIdx.y * blockDim.y + threadIdx.y;
      float sum = 0;
      for (int k = 0; k < n; k++) sum += term(a[row * n + k], b[k * n + col]);
      c[row * n + col] = sum;
    }"""
    arguments = floats(512, 512), floats(512, 512), Out((512, 512), "f4"), 512
    builder = builder_of(compiler, Kernel(source, "dot")((16, 64), (32, 8), arguments))
    small, large = {"dot.merge_x": 2, "dot.merge_y": 2}, {"dot.merge_x": 16, "dot.merge_y": 16}
    assert builder.allows(small | {"dot.unroll": 2})
    for settings in (large | {"dot.unroll": 128}, small | {"dot.inline": "never"}):
        assert not builder.allows(settings)
        with pytest.raises(InputError, match="cannot be merged"):
            builder.build(settings)


def test_a_restructured_build_is_checked_and_gated(project, checked_on, restructuring):
    project.tests(ROWS_TEST)
    project.update("--gpuperf-pipelines=vendor,optimized")
    run = project.gate("--gpuperf-pipelines=vendor,optimized").ends("unchanged")
    optimized = run.build("optimized")
    assert (optimized["fallback"], optimized["ulps_from_vendor"], optimized["checked_on"]) == (None, 0, checked_on)
    assert optimized["code_hash"] != run.build()["code_hash"]


@pytest.mark.parametrize(
    ("factor", "advice"),
    [(0.5, "twice: built in `n`"), (1.0, None), (1.2, "it is slower than vendor: ship the vendor's")],
)
def test_the_race_decides_what_is_advised(project, traces, factor, advice):
    vendor_hash = project.run().build()["code_hash"]
    traces.slowed = lambda program, times_us: times_us * (1 if program.code_hash == vendor_hash else factor)
    run = project.run("--gpuperf-update")
    assert [line[: len(advice)] for line in run.build("optimized")["advice"][:1]] == ([advice] if advice else [])
    assert (advice or "new") in run.output


@pytest.mark.gpu
def test_a_search_finds_a_layout_and_its_export_has_the_new_launch(project, gpu, restructuring):
    project.tests(ROWS_TEST)
    run = project.tune("--gpuperf-tune-budget=12trials", f"--gpuperf-export={project.path / 'shipped'}")
    assert "row_sums.layout" in run.search["settings"]
    assert (run.build("optimized")["ulps_from_vendor"], bool(run.build("optimized")["advice"])) == (0, True)
    manifest = json.loads((project.path / "shipped" / "manifest.json").read_text())
    (tuned,) = manifest["kernels"]["row_sums"]["architectures"][gpu.hardware.arch]["tuned"]
    assert tuned["assumes"]["block"] == [256, 1, 1] != tuned["runs"]["block"]
