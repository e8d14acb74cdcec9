"""CUB's device-wide algorithms, as nvcc instantiates their kernels."""

import pytest
from support.building import nvcc_output

from pytest_gpuperf.model.facts import LaunchFacts
from pytest_gpuperf.sass.routes import lifted_ptx
from pytest_gpuperf.toolchain.cubin import read_cubin

SOURCE = """
#include <cub/cub.cuh>
struct Less { __device__ bool operator()(int a, int b) const { return a < b; } };
struct Axpy { __device__ float operator()(float a, float b) const { return 2 * a + b; } };
void all(void* memory, size_t& bytes, int* keys, int* sorted, float* x, float* y, int n) {
  cub::DeviceRadixSort::SortPairs(memory, bytes, keys, sorted, x, y, n);
  cub::DeviceMergeSort::SortKeys(memory, bytes, keys, n, Less{});
  cub::DeviceScan::InclusiveSum(memory, bytes, keys, sorted, n);
  cub::DeviceReduce::Sum(memory, bytes, x, y, n);
  cub::DeviceTransform::Transform(cuda::std::make_tuple(x, y), y, n, Axpy{});
}
"""
KERNELS = ("RadixSortOnesweep", "MergeSortMerge", "DeviceScanKernel", "DeviceReduceKernel", "transform_kernel")


@pytest.mark.nightly
@pytest.mark.parametrize("arch", ["sm_80", "sm_90", "sm_100", "sm_120"])
def test_every_kernel_lifts_and_assembles_again(compiler, tmp_path, arch):
    (tmp_path / "all.cu").write_text(SOURCE)
    cubin = nvcc_output(compiler, tmp_path / "all.cu", "cubin", arch=arch).read_bytes()
    entries = read_cubin(cubin).entries
    assert all(any(name in entry for entry in entries) for name in KERNELS)
    for entry in entries:
        (tmp_path / "lifted.ptx").write_text(lifted_ptx(cubin, {entry: LaunchFacts()}, compiler.cache_dir))
        rebuilt = nvcc_output(compiler, tmp_path / "lifted.ptx", "cubin", arch=arch).read_bytes()
        assert read_cubin(rebuilt).entries == [entry]
