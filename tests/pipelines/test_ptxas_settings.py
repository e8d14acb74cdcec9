"""The settings `name_prefix` and `spills`."""

import json
from contextlib import closing
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
from support.building import builder_of
from support.project import twice_test

from pytest_gpuperf import Kernel, Out
from pytest_gpuperf.devices.cpu.device import Cpu
from pytest_gpuperf.errors import CompileError, InputError
from pytest_gpuperf.pipelines.hints import prefixed_symbol
from pytest_gpuperf.pipelines.knobs import PIPELINE, Knob
from pytest_gpuperf.toolchain.cubin import read_cubin
from pytest_gpuperf.toolchain.names import demangle
from pytest_gpuperf.toolchain.ptx import PtxModule

MATMUL_TILED = Path(__file__).parents[2] / "kernels/tuned/matmul_tiled.cu"
# Forty values stay live through a loop, which 32 registers cannot hold.
CHURN = """
  unsigned held[40];
  _Pragma("unroll") for (int j = 0; j < 40; j++) held[j] = words[j * 128 + threadIdx.x];
  _Pragma("unroll 1") for (int pass = 0; pass < 3; pass++)
    _Pragma("unroll") for (int j = 0; j < 40; j++) held[j] = held[j] * held[(j + 7) % 40] + 1;
  unsigned sum = 0;
  _Pragma("unroll") for (int j = 0; j < 40; j++) sum += held[j];
"""
SOURCE = f"""
#include <cassert>
#define KERNEL(name) __global__ void name(const unsigned* words, unsigned* y, int n)
KERNEL(churn) {{
  __shared__ unsigned first[128];
  first[threadIdx.x] = words[threadIdx.x];
  {CHURN}
  __syncthreads();
  y[threadIdx.x] = sum + first[127 - threadIdx.x];
}}
__device__ __noinline__ unsigned square(unsigned n) {{ return n * n; }}
__device__ __noinline__ unsigned paths(unsigned n) {{ return n < 2 ? 1 : paths(n - 1) + paths(n - 2); }}
KERNEL(calls) {{ *y = square(*words); }}
KERNEL(recurses) {{ *y = paths(*words); }}
KERNEL(asserts) {{ assert(n == 128); }}
KERNEL(dynamic) {{ extern __shared__ unsigned tile[]; tile[*words] = 1; *y = tile[0]; }}
KERNEL(asks) {{ asm volatile(".pragma \\"enable_smem_spilling\\";"); }}
namespace my_cutlass {{ KERNEL(named) {{}} }}
"""
WORDS = np.random.default_rng(0).integers(0, 2**32, (40, 128), "u4")
PREFIX, SPILLS, CAP = {"churn.name_prefix": "cutlass_"}, {"churn.spills": "shared"}, {"churn.max_registers": 32}
each_pipeline = pytest.mark.parametrize("pipeline", [{}, {PIPELINE: "lift"}], ids=["specialize", "lift"])


@pytest.fixture
def builder(compiler):
    def make(name="churn", *, source=SOURCE, options=(), arch="sm_90", **launch):
        kernel = Kernel(source, name, options=options)
        return builder_of(compiler, kernel(1, 128, (WORDS, Out(128, "u4"), 128), **launch), arch)

    return make


def code_of(builder, settings):
    (code,) = builder.build(settings).program.codes
    return code


def offered(builder):
    tweaks = {knob.name.partition(".")[2] for knob in builder.knobs(fast_math=False, lifting=False)}
    return tweaks & {"name_prefix", "spills"}


def churned():
    held = WORDS.copy()
    for step in range(3 * 40):
        held[step % 40] = held[step % 40] * held[(step + 7) % 40] + 1
    return held.sum(0, dtype="u4") + WORDS[0, ::-1]


def check_results(bench, builder, pipeline):
    for settings in (PREFIX, CAP | SPILLS, CAP | SPILLS | PREFIX, CAP | SPILLS | {"churn.launch_bounds": False}):
        program = builder.build(pipeline | settings).program
        result = bench.observe(program).outputs["y"][0]
        np.testing.assert_array_equal(result.view("u4"), churned(), str(settings))


@each_pipeline
def test_a_prefix_changes_the_machine_code_and_not_the_kernels_name(compiler, pipeline):
    a = np.ones((128, 128), "f4")
    matmul = Kernel(MATMUL_TILED, "matmul_tiled")
    builder = builder_of(compiler, matmul(1, 256, (a, a.copy(), Out(a.shape, "f4"), 128, 128)))
    plain = code_of(builder, pipeline)
    renamed = code_of(builder, pipeline | {"matmul_tiled.name_prefix": "cutlass_"})
    assert renamed.code_hash != plain.code_hash
    assert renamed.kernel == "matmul_tiled"
    assert read_cubin(renamed.cubin).entries == [renamed.entry]
    assert demangle(renamed.entry) == f"cutlass_{demangle(plain.entry)}"


@pytest.mark.parametrize("symbol", ["scale", "_Z5scalePfi", "_ZN3ops5scaleEPNS_4TileES1_", "_ZL5scalePf"])
def test_a_prefixed_symbol_still_demangles(symbol):
    renamed = demangle(prefixed_symbol(symbol, "cutlass_"))
    assert renamed.startswith("cutlass_")
    assert renamed.replace("cutlass_", "") == demangle(symbol)


def test_renaming_spares_an_instruction_of_the_same_name():
    ptx = PtxModule(".entry add(.param .u32 add_0) { add.u32 %r1, %r1, 1; }")
    renamed = ptx.with_entry_renamed("add", "cutlass_add")
    assert renamed.text("cutlass_add") == ".entry cutlass_add(.param .u32 add_0) { add.u32 %r1, %r1, 1; }"


@each_pipeline
def test_spills_move_to_shared_memory_and_count_there(builder, pipeline):
    local = code_of(builder(), pipeline | CAP)
    shared = code_of(builder(), pipeline | CAP | SPILLS)
    assert shared.shared_bytes > local.shared_bytes == 128 * 4
    assert shared.local_bytes < local.local_bytes


@each_pipeline
def test_the_results_are_right_on_the_cpu(builder, compiler, pipeline):
    own = builder()
    with closing(Cpu(compiler.cache_dir, 20, 20)) as cpu, cpu.bench(own.workload.contents) as bench:
        check_results(bench, own, pipeline)


@pytest.mark.gpu
@each_pipeline
def test_the_results_are_right_on_a_gpu(builder, real_gpu, pipeline):
    own = builder(arch=real_gpu.hardware.arch)
    assert code_of(own, pipeline | CAP | SPILLS).shared_bytes > 128 * 4
    with real_gpu.bench(own.workload.contents, 20) as bench:
        check_results(bench, own, pipeline)


@pytest.mark.parametrize(
    ("name", "given", "expected"),
    [
        ("churn", {}, {"name_prefix", "spills"}),
        ("calls", {}, {"name_prefix", "spills"}),
        ("named", {}, {"spills"}),
        ("recurses", {}, {"name_prefix"}),
        ("asserts", {}, {"name_prefix"}),
        ("dynamic", {}, {"name_prefix"}),
        ("asks", {}, {"name_prefix"}),
        ("calls", {"shared_mem": 64}, {"name_prefix"}),
        ("calls", {"cooperative": True}, {"name_prefix"}),
    ],
)
def test_they_are_offered_only_where_they_apply(builder, name, given, expected):
    own = builder(name, **given)
    assert offered(own) == expected
    choices = {"name_prefix": "cutlass_", "spills": "shared"}
    own.build({f"{name}.{tweak}": choices[tweak] for tweak in expected})


@pytest.mark.parametrize("options", ["-G", "-Xptxas -g", "-Ofc=max"])
def test_functions_that_are_compiled_one_by_one_cannot_spill_to_shared_memory(builder, options):
    source = "__global__ void churn(const unsigned* words, unsigned* y, int n) { *y = *words; }"
    own = builder(source=source, options=options)
    assert offered(own) == {"name_prefix"}
    assert "cutlass_" in code_of(own, PREFIX).entry
    with pytest.raises(CompileError, match="per-function"):
        own.build(SPILLS)


def test_cuda_12_cannot_spill_to_shared_memory(builder, compiler, monkeypatch):
    own = builder()
    monkeypatch.setattr(compiler, "_nvcc", replace(compiler.nvcc, version="12.9.86"))
    assert offered(own) == {"name_prefix"}


def test_lifted_code_never_spills_over_dynamic_shared_memory(builder):
    with pytest.raises(InputError, match="dynamic shared memory"):
        builder(shared_mem=64).build({PIPELINE: "lift"} | SPILLS)


def test_a_renamed_winner_is_stored_replayed_and_exported(project, traces, monkeypatch):
    knobs = [Knob("twice.name_prefix", ("auto", "cutlass_"))]
    monkeypatch.setattr("pytest_gpuperf.subjects.recipes.knobs_of", lambda job, **choices: knobs)
    churn = f"const unsigned* words = (const unsigned*)x; {CHURN} if (sum == 1) y[i] = 0;"
    project.kernel(spoil=churn)
    project.tests(twice_test(n=8192))

    def halved_if_renamed(program, times_us):
        is_renamed = program.codes[0].entry == "cutlass_twice"
        return times_us / 2 if is_renamed else times_us

    traces.slowed = halved_if_renamed
    run = project.tune("--gpuperf-update", "--gpuperf-export=fast")
    assert run.search["settings"] == {"twice.name_prefix": "cutlass_"}
    assert "cutlass_twice" not in run.output

    manifest = json.loads((project.path / "fast/manifest.json").read_text())
    (tuned,) = manifest["kernels"]["twice"]["architectures"]["sm_90"]["tuned"]
    cubin = (project.path / "fast" / tuned["runs"]["cubin"]).read_bytes()
    assert read_cubin(cubin).entries == [tuned["runs"]["entry"]] == ["cutlass_twice"]
    assert '"cutlass_twice"' in (project.path / "fast/kernels.hpp").read_text()

    project.kernel(40000, spoil=churn)
    run = project.gate().ends("regressed", fails=True)
    assert "cutlass_twice" not in run.output
