"""What a search may vary, and what each setting does to the build."""

import numpy as np
import pytest
from support.building import builder_of

from pytest_gpuperf import Kernel, Out
from pytest_gpuperf.errors import CompileError, InputError
from pytest_gpuperf.toolchain import sass
from pytest_gpuperf.toolchain.nvcc import Nvcc
from pytest_gpuperf.toolchain.tools import Leash, run_tool

SOURCE = """
__device__ float step(float sum, float a, float b) { return sum + a * b; }
__global__ void mix(const float* a, const float* b, float* c, int n, int passes) {
  int col = blockIdx.x * blockDim.x + threadIdx.x, row = blockIdx.y * blockDim.y + threadIdx.y;
  float sum = 0;
  for (int pass = 0; pass < passes; pass++)
    for (int k = 0; k < n; k++) sum = step(sum, a[row * n + k], b[k * n + col]);
  c[row * n + col] = __fdividef(sum, n);
}
__global__ void marked(const float* a, float* c, int n) {
#pragma unroll 2
  for (int k = 0; k < n; k++) __stcs(c + k, __ldcs(a + k));
}
__global__ void shapes(const float* a, float* c, int n) {
  int k = 0;
  do c[k] = a[k]; while (++k < n);
  if (n) while (k--) c[k] += 1; else for (;;) break;
  for (float v : {1.f, 2.f}) c[0] += v;
  switch (n) { case 1: for (k = 0; k < 2; k++) c[k] *= 2; }
}
__global__ void guarded(const float* a, float* c, int n) {
  for (int k = 0; k < n; k++) do { c[k] = a[k]; } while (0);
}
"""
A = np.ones((512, 512), "f4")


@pytest.fixture
def builder(compiler, tmp_path):
    (tmp_path / "k.cu").write_text("#include <initializer_list>" + SOURCE)

    def make(name="mix", **options):
        kernel, out = Kernel(tmp_path / "k.cu", name, **options), Out(A.shape, "f4")
        arguments = (A, A.copy(), out, 512, 5) if name == "mix" else (A, out, 512)
        return builder_of(compiler, kernel((16, 64), (32, 8), arguments))

    return make


def names(builder, *, fast_math=False):
    return {knob.name for knob in builder.knobs(fast_math=fast_math)}


@pytest.mark.parametrize(
    ("settings", "sign"),
    [
        ({"mix.loads": "evict_first"}, "LDG.E.EF"),
        ({"mix.prefetch_bytes": 256}, "LTC256B"),
        ({"mix.stores": "cs"}, "STG.E.EF"),
        ({"mix.inline": "never"}, "CALL"),
        ({"nvcc --ftz": "true"}, ".FTZ"),
    ],
)
def test_a_setting_shows_in_the_machine_code(builder, tmp_path, settings, sign):
    plain, tweaked = (str(sass.listing(builder().build(s).program, tmp_path)) for s in ({}, settings))
    assert sign in tweaked
    assert sign not in plain


def test_the_others_change_it_too(builder):
    each = [{f"mix.{fact}": False} for fact in ("scalars", "geometry", "launch_bounds", "alignment", "no_alias")]
    each += [{"mix.unroll": 1}, {"mix.unroll": 2}, {"mix.unroll_outer": 2}, {"ptxas --opt-level": 1}]
    own = builder()
    assert len({own.build(settings).program.key for settings in ({}, *each)}) == 1 + len(each)
    assert own.build({"mix.max_registers": 32}).program.codes[0].registers <= 32
    assert own.build({"mix.blocks_per_sm": 8}).program.codes[0].registers <= 32
    assert own.build({"mix.merge_x": 2, "mix.merge_y": 4}).program.steps[0].call.grid == (8, 16, 1)
    with pytest.raises(InputError, match="cannot be merged"):
        own.build({"mix.merge_x": 3})


def test_every_kind_of_loop_takes_a_pragma(builder):
    own = builder("shapes")
    assert own.build({"shapes.unroll": 1}).program.key != own.build({"shapes.unroll": 16}).program.key


def test_a_macros_do_while_0_is_no_loop(builder):
    assert {name for name in names(builder("guarded")) if "unroll" in name} == {"guarded.unroll"}


def test_what_the_author_has_chosen_is_left_alone(builder):
    assert not names(builder("marked")) & {"marked.unroll", "marked.loads", "marked.stores", "marked.inline"}
    chosen = {"mix.max_registers", "ptxas --opt-level"}
    assert chosen <= names(builder())
    assert not chosen & names(builder(options="-maxrregcount=64 -Xptxas=--opt-level=2"))


def test_fast_math_is_tried_only_on_request(builder):
    own = builder()
    assert not any(knob.changes_numerics for knob in own.knobs(fast_math=False))
    assert "nvcc --use_fast_math" in names(own, fast_math=True)


def test_options_that_the_toolkit_lacks_are_not_tried(builder, monkeypatch):
    monkeypatch.setattr(Nvcc, "options_of", lambda nvcc, tool: frozenset(["--opt-level"]))
    assert {name for name in names(builder(), fast_math=True) if " " in name} == {
        "ptxas --opt-level",
        "gpuperf --pipeline",
    }


def test_a_compile_that_does_not_end_is_stopped(tmp_path):
    with Leash(0.2).held(), pytest.raises(CompileError, match="did not finish"):
        run_tool(["sh", "-c", "sleep 30 & wait"], tmp_path)
