import re
import threading

import numpy as np
import pytest
from support import DATA
from support.building import builder_of, builds_of
from support.nests import emulated

from pytest_gpuperf import InOut, Kernel, Out, Scratch
from pytest_gpuperf.pipelines.read_only import may_write_through, with_read_only_loads
from pytest_gpuperf.toolchain.compiler import Compiler
from pytest_gpuperf.toolchain.nvcc import Nvcc

X = np.zeros(1024, "f4")
BODY = "{ int i = blockIdx.x * blockDim.x + threadIdx.x; for (int j = 0; j < n; j++) y[i] += x[i * n + j]; }"


@pytest.fixture
def specialized_ptx(compiler, monkeypatch):
    def build(launches):
        seen, rewritten = [], Compiler.rewritten
        monkeypatch.setattr(Compiler, "rewritten", lambda *args: seen.append(rewritten(*args)) or seen[-1])
        assert builds_of(compiler, launches)["specialize"].fallback is None
        return "".join(seen[0].ptx.code(signature.entry) for signature in seen[0].kernels.values())

    return build


@pytest.mark.parametrize(
    ("name", "source"),
    [
        ("k", "__global__ void k(const float* x, float* y, int n) BODY\nint main() { k<<<1, 1>>>(0, 0, 0); }"),
        ("k<float>", "template <class T> __global__ void k(const T* x, T* y, int n) BODY"),
        ("k", "namespace { __global__ void k(const float* x, float* y, int n) BODY }"),
        ("k", "__global__ void __launch_bounds__(128, 2) k(const float* x, float* y, int n) BODY"),
        ("k", "__global__ void __maxnreg__(40) k(const float* x, float* y, int n) BODY"),
        ("k", "__global__ void k(const float*, float*, int);\n__global__ void k(const float* x, float* y, int n) BODY"),
        ("k", "static void __global__ k(const float* const __restrict__ x, float y[],\n const int n = 3) BODY"),
        ("k", "using P = float*;\n#define K(name) __global__ void name(P x, P y, unsigned n) BODY\nK(k) K(other)"),
        ("k", "__global__ void k(const float* x, float* y, decltype(*(int*)0 + 1) n) BODY"),
        (
            "k(const float*, float*, int)",
            "__global__ void k(int a, float* b, int c) {}\n__global__ void k(const float* x, float* y, int n) BODY",
        ),
        (
            "k<const float*>",
            "struct Ones { __device__ float operator[](int) const { return 1; } };\n"
            "template <class In> __global__ void k(In x, float* y, int n) BODY\n"
            "int main() { k<<<1, 1>>>(Ones(), 0, 0); }",
        ),
        (
            "k<float>",
            "template <class T> __global__ void k(const T* a, T* b, int c) {}\n"
            "template <> __global__ void k<float>(const float* x, float* y, int n) BODY",
        ),
    ],
)
def test_real_files_get_their_facts_with_no_edit(specialized_ptx, tmp_path, name, source):
    path = tmp_path / "k.cu"
    path.write_text(text := source.replace("BODY", BODY))
    ptx = specialized_ptx(Kernel(path, name)(4, 32, (X, InOut(X), 8)))
    assert not re.search(r"ld\.param.*_param_2|%ntid", ptx)
    assert (ptx.count("ld.global.v4"), ptx.count("st.global")) == (2, 1)
    assert path.read_text() == text


def test_only_what_all_launches_share_is_folded(specialized_ptx, tmp_path):
    (tmp_path / "k.cu").write_text("__global__ void k(int* y, int a, int b) { y[blockDim.x] = a + b; }")
    kernel, y = Kernel(tmp_path / "k.cu", "k"), InOut(np.zeros(99, "i4"))
    ptx = specialized_ptx([kernel(1, 32, (y, 1, 2)), kernel(1, 64, (y, 1, 3))])
    assert re.findall(r"ld\.param.*_param_(\d)", ptx) == ["0", "2"]
    assert "%ntid.x" in ptx


def test_instantiations_of_one_template_share_their_facts(specialized_ptx, tmp_path):
    (tmp_path / "k.cu").write_text("template <int N> __global__ void k(int* y, int a) { y[N] = a; }")
    y = Out(2, "i4")
    ptx = specialized_ptx([Kernel(tmp_path / "k.cu", f"k<{n}>")(1, 1, (y, n)) for n in (0, 1)])
    assert len(re.findall(r"ld\.param.*_param_1", ptx)) == 2


def test_a_value_handed_over_across_a_barrier_is_loaded_again(specialized_ptx):
    ptx = specialized_ptx(Kernel(DATA / "traps.cu", "handoff")(1, 128, (InOut(X[:1]), Out(128, "f4"))))
    assert "ld.global.f32" in ptx.rpartition("bar.sync")[2]


EITHER_SPACE = """
__global__ void k(const float* x, float* y, float* z, const int* is_own, int n) {
  int i = threadIdx.x;
  float sum = 0;
  SPACE float own[4 * 32];
  float* sums = is_own[i] ? own + 4 * i : y + 4 * i;
  for (int j = 0; j < 4; j++) own[4 * i + j] = 0;
  for (int j = 0; j < n; j++) {
    sums[j % 4] += x[j];
    sum += y[4 * i] + own[4 * i + 1];
  }
  z[i] = sum;
}
"""


@pytest.mark.parametrize("space", ["", "__shared__"])
def test_a_store_through_a_pointer_to_either_kind_of_memory_is_seen(compiler, tmp_path, space):
    (tmp_path / "k.cu").write_text(EITHER_SPACE.replace("SPACE", space))
    arguments = np.ones(151, "f4"), InOut(X[:128]), Out(32, "f4"), np.arange(32, dtype="i4") % 2, 151
    launch = Kernel(tmp_path / "k.cu", "k")(1, 32, arguments)
    programs = [build.program for build in builds_of(compiler, launch).values()]
    vendor, specialized = emulated(compiler, builder_of(compiler, launch).workload.contents, programs)
    assert programs[0] != programs[1]
    assert specialized == vendor


def test_one_buffer_given_twice_is_not_promised_to_be_apart(specialized_ptx):
    both, overlap = InOut(X), Kernel(DATA / "traps.cu", "overlap")
    assert specialized_ptx(overlap(4, 256, (both, both, 1000))).count("ld.global") == 3


@pytest.mark.parametrize(
    ("address", "marked"),
    [
        ("add.s64 %rd9, %rd1, %rd5;", True),
        ("selp.b64 %rd9, %rd1, %rd1, %p1;", True),
        ("mov.u64 %rd9, %rd1;\nadd.s64 %rd9, %rd9, 4;", True),
        ("add.s64 %rd9, %rd2, %rd5;", False),
        ("selp.b64 %rd9, %rd1, %rd2, %p1;", False),
        ("mov.u64 %rd9, %rd1;\n@%p1 mov.u64 %rd9, %rd2;", False),
        ("sub.s64 %rd6, %rd2, %rd1;\nadd.s64 %rd9, %rd1, %rd6;", False),
        ("ld.global.u64 %rd9, [%rd2];", False),
    ],
)
def test_a_load_is_marked_only_if_it_must_be_from_a_read_only_buffer(address, marked):
    body = f"ld.param.u64 %rd1, [k_param_0];\nld.param.u64 %rd2, [k_param_1];\n{address}\nld.global.f32 %f1, [%rd9+4];"
    assert ("ld.global.nc.f32" in with_read_only_loads(body, "k", {0, 1}, {0})) == marked


def test_a_users_register_limit_stands(compiler, tmp_path):
    (tmp_path / "k.cu").write_text(f"__global__ void k(const float* x, float* y, int n) {BODY}")
    launch = Kernel(tmp_path / "k.cu", "k", options="-maxrregcount=24")(1, 32, (X, InOut(X), 512))
    assert builds_of(compiler, launch)["specialize"].program.registers <= 24


def test_a_copy_that_does_not_compile_falls_back_and_says_why(compiler, tmp_path):
    (tmp_path / "k.cu").write_text("__global__ void k(int* y, int n, decltype(n) m) { *y = n + m; }")
    builds = builds_of(compiler, Kernel(tmp_path / "k.cu", "k")(1, 1, (Out(1, "i4"), 1, 2)))
    assert builds["specialize"].program == builds["vendor"].program
    assert 'identifier "n" is undefined' in builds["specialize"].fallback


def test_independent_files_compile_at_the_same_time(compiler, tmp_path, monkeypatch):
    meeting, run = threading.Barrier(2, timeout=30), Nvcc.run

    def run_together(self, words, folder):
        if words[0] == "-E":
            meeting.wait()
        return run(self, words, folder)

    monkeypatch.setattr(Nvcc, "run", run_together)
    launches = []
    for name, array in (("a.cu", Scratch(1, "i4")), ("b.cu", Out(1, "i4"))):
        (tmp_path / name).write_text("__global__ void k(int* y) { *y = 1; }")
        launches.append(Kernel(tmp_path / name, "k")(1, 1, (array,)))
    assert len(builds_of(compiler, launches)["vendor"].program.steps) == 2


def test_a_buffer_whose_address_another_launch_stored_is_not_promised_to_be_apart(specialized_ptx, tmp_path):
    (tmp_path / "k.cu").write_text("""
        __global__ void setup(float** table, float* y) { table[0] = y; }
        __global__ void use(float** table, float* y, float* z) { y[0] = 1; table[0][0] = 2; z[0] = y[0]; }
    """)
    table, y, z = Scratch(1, "u8"), Out(1, "f4"), Out(1, "f4")
    setup, use = Kernel(tmp_path / "k.cu", "setup"), Kernel(tmp_path / "k.cu", "use")
    assert re.search(r"ld\.global\.[fu]32", specialized_ptx([setup(1, 1, (table, y)), use(1, 1, (table, y, z))]))


@pytest.mark.parametrize(
    ("code", "writes"),
    [
        ("ld.global.f32 %f1, [%rd1];", False),
        ("add.s64 %rd2, %rd1, 4;\nst.global.f32 [%rd2], %f1;", True),
        ("{.reg .u64 t; cvta.to.global.u64 t,%rd1; st.global.f32 [t],%f1;}", True),
        ("st.param.b64 [param0], %rd1;", True),
    ],
)
def test_writes_through_a_const_pointer_are_seen(code, writes):
    assert may_write_through(f"ld.param.u64 %rd1, [k_param_0];\n{code}", "k", 0) == writes
