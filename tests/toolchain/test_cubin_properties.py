"""The cubin reader, on files that users' own builds may have damaged."""

from contextlib import suppress

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from support.building import nvcc_output

from pytest_gpuperf import Kernel
from pytest_gpuperf.errors import InputError
from pytest_gpuperf.toolchain.compiler import Compiler

SOURCE = """
#include <cassert>
__constant__ float table[4] = {1, 2, 3, 4};
__device__ int count;
extern "C" __global__ void __launch_bounds__(128) k(float* y, int n) {
  __shared__ float tile[128];
  assert(n > 0);
  tile[threadIdx.x] = table[n] + count++;
  __syncthreads();
  y[threadIdx.x] = tile[n];
}
"""


@pytest.fixture(scope="module")
def read(tmp_path_factory):
    folder = tmp_path_factory.mktemp("cubins")
    compiler = Compiler(None, folder)
    (folder / "k.cu").write_text(SOURCE)

    def code_of(data):
        (folder / "given.cubin").write_bytes(data)
        return compiler.assemble(compiler.read(Kernel(folder / "given.cubin", "k").source, ["k"], "sm_90"))["k"]

    code_of.whole = nvcc_output(compiler, folder / "k.cu", "cubin").read_bytes()
    return code_of


@given(data=st.data())
def test_a_cubin_cut_anywhere_is_refused(read, data):
    with pytest.raises(InputError, match="cubin"):
        read(read.whole[: data.draw(st.integers(0, len(read.whole) - 1))])


@settings(max_examples=1500)
@given(st.randoms(use_true_random=True), st.lists(st.binary(min_size=1, max_size=8), min_size=1, max_size=4))
def test_overwritten_bytes_give_a_kernel_or_a_plain_refusal(read, random, patches):
    damaged = bytearray(read.whole)
    for patch in patches:
        at = random.randrange(len(damaged) - len(patch))
        damaged[at : at + len(patch)] = patch
    with suppress(InputError):
        assert read(bytes(damaged)).entry == "k"


@given(st.binary(max_size=300))
def test_other_bytes_after_the_header_are_refused(read, rest):
    with pytest.raises(InputError):
        read(read.whole[:64] + rest)


@given(st.binary(max_size=100))
def test_bytes_after_the_end_change_nothing(read, padding):
    code = read(read.whole + padding)
    assert (code.code_hash, code.shared_bytes) == (read(read.whole).code_hash, 512)
