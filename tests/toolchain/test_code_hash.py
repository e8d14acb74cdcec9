import pytest
from support import REPOSITORY
from support.building import nvcc_output, vendor_code

from pytest_gpuperf import Kernel

SOURCE = """
#include <cassert>
#include <cstdio>
__constant__ float weights[4] = {1, 2, 3, 4};
__device__ int offset = 5;
__device__ __noinline__ float callee(float value) { return value * value + 1; }
namespace {
__global__ void __launch_bounds__(256) subject(const float* x, float* y, int n) {
  __shared__ float staged[64];
  int index = threadIdx.x;
  staged[index] = x[index];
  __syncthreads();
  assert(index < n);
  y[index] = callee(staged[63 - index]) * weights[index % 4] + offset;
  assert(y[index] > 0);
  if (n == 3) printf("three\\n");
}
}
void host() { subject<<<1, 1>>>(0, 0, 0); }
"""
OTHER_KERNEL = "__device__ int other[9] = {7};\n__global__ void first(int* y) { assert(y); *y = other[*y]++; }\n"

SAME = {
    "a comment above an assert": ("  int index", "  // Why.\n\n\n  int index"),
    "a variable's name": ("index", "position"),
    "a callee's name": ("callee", "square"),
    "another kernel": ("__constant__", OTHER_KERNEL + "__constant__"),
}
DIFFERENT = {
    "a __constant__ initialiser": ("{1, 2, 3, 4}", "{1, 2, 3, 5}"),
    "a __device__ initialiser": ("offset = 5", "offset = 6"),
    "a callee": ("value + 1", "value + 2"),
    "the static shared size": ("staged[64]", "staged[128]"),
    "the launch bounds": ("(256)", "(128)"),
    "an assert's condition": ("y[index] > 0", "y[index] > 1"),
    "a printed text": ("three", "drei!"),
}


def code_hash(compiler, folder, source, kind, arch="sm_90"):
    folder.mkdir()
    path = folder / f"{folder.name}.cu"
    path.write_text(source)
    path = nvcc_output(compiler, path, kind, arch=arch) if kind != "cu" else path
    return vendor_code(compiler, Kernel(path, "subject"), arch).code_hash


@pytest.mark.parametrize("kind", ["cu", "cubin"])
@pytest.mark.parametrize("edit", SAME | DIFFERENT)
def test_only_edits_that_change_the_kernel_change_the_hash(compiler, tmp_path, edit, kind):
    before = code_hash(compiler, tmp_path / "before", SOURCE, kind)
    after = code_hash(compiler, tmp_path / "elsewhere", SOURCE.replace(*(SAME | DIFFERENT)[edit]), kind)
    assert (before == after) == (edit in SAME)


@pytest.mark.parametrize("arch", ["sm_75", "sm_80", "sm_89", "sm_100", "sm_120"])
def test_lines_and_slots_are_left_out_on_other_architectures(compiler, tmp_path, arch):
    before = code_hash(compiler, tmp_path / "before", SOURCE, "cubin", arch)
    moved = SOURCE.replace(*SAME["another kernel"])
    assert code_hash(compiler, tmp_path / "moved", moved, "cubin", arch) == before
    assert code_hash(compiler, tmp_path / "other", moved.replace("offset = 5", "offset = 6"), "cubin", arch) != before


def test_another_kernels_constants_do_not_move_this_ones(compiler, tmp_path):
    more = "__constant__ int first[3] = {1};\n__global__ void other(int* y) { *y = first[*y]; }\n" + SOURCE
    assert code_hash(compiler, tmp_path / "a", SOURCE, "cu") == code_hash(compiler, tmp_path / "b", more, "cu")


def test_a_function_reached_through_a_pointer_counts(compiler, tmp_path):
    source = """
        __device__ float one(float v) { return v + 1; }
        __device__ float two(float v) { return v * 2; }
        __device__ float (*table[])(float) = {one, two};
        __global__ void subject(float* y, int which) { *y = table[which](*y); }
    """
    edited = source.replace("v * 2", "v * 3")
    assert code_hash(compiler, tmp_path / "a", source, "cu") != code_hash(compiler, tmp_path / "b", edited, "cu")


@pytest.mark.parametrize(
    ("file", "name"),
    [("textbook/attention.cu", "softmax"), ("tuned/matmul_tensor_core.cu", "matmul_tensor_core"), (None, "subject")],
)
def test_the_vendor_build_is_what_a_plain_nvcc_command_gives(compiler, tmp_path, file, name):
    path = tmp_path / "direct.cu"
    path.write_text(f'#include "{REPOSITORY / "kernels" / file}"' if file else SOURCE)
    staged = vendor_code(compiler, Kernel(path, name))
    assert staged.code_hash == vendor_code(compiler, Kernel(nvcc_output(compiler, path, "cubin"), name)).code_hash


def test_which_variables_two_launches_share_counts(compiler, tmp_path):
    def reading(variable):
        (tmp_path / "k.cu").write_text(f"""
            __device__ float a[8], b[8];
            __global__ void put() {{ a[threadIdx.x] = 1; }}
            __global__ void get(float* y) {{ *y = {variable}[threadIdx.x]; }}
        """)
        unit = compiler.read(Kernel(tmp_path / "k.cu", "put").source, ["put", "get"], "sm_90")
        return compiler.assemble(unit)["get"].code_hash

    assert reading("a") != reading("b")
