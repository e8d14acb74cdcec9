"""More ways to depend on what an earlier run left, and right code that only looks like them."""

import cupy
import numpy as np
import pytest
import torch

from pytest_gpuperf import Function, InOut, Kernel, Out, Scratch

SRC = r"""
extern "C" __global__ void first_half(const float* x, float* y) {
  if (threadIdx.x < 128) y[threadIdx.x] = 2 * x[threadIdx.x];
}
extern "C" __global__ void add(const float* x, float* y) { y[threadIdx.x] += 2 * x[threadIdx.x]; }
extern "C" __global__ void twice(const float* x, float* y) { y[threadIdx.x] = 2 * x[threadIdx.x]; }
extern "C" __global__ void unset_tile(const float* x, float* y) {
  __shared__ volatile float tile[8192];
  y[threadIdx.x] = 2 * x[threadIdx.x] + tile[32 * threadIdx.x];
}
__device__ float remembered[256];
__device__ bool is_remembered[256];
extern "C" __global__ void remember(const float* x, float* y) {
  int i = threadIdx.x;
  if (!is_remembered[i]) remembered[i] = 2 * x[i], is_remembered[i] = true;
  y[i] = remembered[i];
}
__device__ unsigned launches[256];
extern "C" __global__ void sometimes(const float* x, float* y, int idles, float factor) {
  bool is_odd = ++launches[threadIdx.x] % 40 == 0;
  if (!(is_odd && idles)) y[threadIdx.x] = 2 * x[threadIdx.x] * (is_odd ? factor : 1);
}
extern "C" __global__ void wrong_if_marked(const float* x, float* y, int* mark) {
  y[threadIdx.x] = mark[threadIdx.x] == 12345 ? 0 : 2 * x[threadIdx.x];
  mark[threadIdx.x] = 12345;
}
extern "C" __global__ void at_least_ten(const float* x, float* y) {
  if (x[threadIdx.x] < 10) __trap();
  y[threadIdx.x] = 2 * x[threadIdx.x];
}
"""
X = np.linspace(10, 20, 256, dtype="f4")


def launch(name, *arguments):
    return Kernel(SRC, name)(1, 256, (X, Out(256, "f4"), *arguments))


def into(y, name, x):
    cupy.RawKernel(SRC, name)((1,), (256,), (x, y))
    return y


def test_must_fail_half_of_a_cupy_array(gpuperf):
    def f(x):
        into(cupy.empty_like(x), "twice", x)  # which leaves the answer in the pool
        return into(cupy.empty_like(x), "first_half", x)

    gpuperf(Function(f)(X), reference=2 * X)


def test_must_fail_temporary_taken_for_zeros(gpuperf):
    def f(x):
        sums = torch.empty_like(x)
        into(cupy.from_dlpack(sums), "add", cupy.from_dlpack(x))
        result = sums.clone()
        sums.zero_()
        return result

    torch.zeros(1 << 16, device="cuda")
    gpuperf(Function(f, "torch")(X))


def test_must_fail_memory_from_the_driver(gpuperf):
    def f(x):
        y = cupy.ndarray(x.shape, x.dtype, cupy.cuda.MemoryPointer(cupy.cuda.Memory(x.nbytes), 0))
        return into(y, "first_half", x)

    gpuperf(Function(f)(X))


def test_must_fail_shared_memory_of_a_later_kernel(gpuperf):
    def f(x):
        for _ in range(2):  # they use each SM's memory as a cache
            (cupy.zeros(1 << 24, "f4") + 0).sum()
        return into(cupy.empty_like(x), "unset_tile", x)

    gpuperf(Function(f)(X), reference=2 * X)


def test_must_fail_reference_that_the_callable_overwrites(gpuperf):
    x = cupy.asarray(X)
    gpuperf(lambda: x.fill(0) or x, reference=x)


def test_must_fail_result_kept_in_a_variable(gpuperf):
    gpuperf(launch("remember"), reference=2 * X)


def test_must_fail_result_kept_by_shape(gpuperf):
    kept = {}

    def cached(x):
        if x.shape not in kept:
            kept[x.shape] = 2 * x
        return kept[x.shape] + 0

    gpuperf(Function(cached)(X), variants={"plain": launch("twice")}, reference=2 * X)


def test_must_fail_result_kept_for_an_update_in_place(gpuperf):
    kept = {}

    def cached(x):
        if x.data.ptr not in kept:
            kept[x.data.ptr] = 2 * x
        x[:] = kept[x.data.ptr]

    gpuperf(Function(cached)(InOut(X)), reference=2 * X)


def test_must_fail_output_sometimes_left_alone(gpuperf):
    gpuperf(launch("sometimes", 1, 1.0), reference=2 * X)


def test_must_fail_sometimes_wrong_with_no_reference(gpuperf):
    gpuperf(launch("sometimes", 0, 1.01))


def test_must_pass_sometimes_rounded_otherwise(gpuperf):
    gpuperf(launch("sometimes", 0, 1 + 2**-22), reference=2 * X)


@pytest.mark.parametrize("cache", ["cold", "warm"])
def test_must_pass_scratch_holds_nothing_of_the_last_run(gpuperf, cache):
    gpuperf(launch("wrong_if_marked", Scratch(256, "i4")), reference=2 * X, cache=cache)


def test_must_pass_masked_output(gpuperf):
    y = Out(256, "f4", where=np.arange(256) < 128)
    gpuperf(Kernel(SRC, "first_half")(1, 256, (X, y)), reference=2 * X)


def test_must_pass_launch_that_faults_on_other_values(gpuperf):
    gpuperf(launch("at_least_ten"), reference=2 * X)


def test_must_pass_callable_that_faults_on_other_values(gpuperf):
    gpuperf(Function(lambda x: into(cupy.empty_like(x), "at_least_ten", x))(X), reference=2 * X)


def test_must_pass_result_that_other_values_leave_alone(gpuperf):
    gpuperf(Function(torch.argsort)(X[::-1].copy()), reference=np.arange(256)[::-1])


def test_must_pass_number_worked_out_on_the_host(gpuperf):
    gpuperf(Function(lambda x: cupy.full(256, x.max().item(), "f4"))(X), reference=20)


def test_must_pass_weights_packed_once(gpuperf):
    packed = {}

    def scale(x, weights):
        if weights.data.ptr not in packed:
            packed[weights.data.ptr] = weights + weights
        return x * packed[weights.data.ptr]

    gpuperf(Function(scale)(X, np.ones(256, "f4")), reference=2 * X)


def test_must_pass_array_written_on_another_stream(gpuperf):
    side = cupy.cuda.Stream(non_blocking=True)

    def f(x):
        y = cupy.empty_like(x)
        with side:
            return into(y, "twice", x)

    gpuperf(Function(f)(X), reference=2 * X)


def test_must_pass_beside_a_variant_that_is_told_the_threshold(gpuperf):
    told = Function(lambda x: x > 15)(X)
    gpuperf(Function(lambda x: x > (x[127] + x[128]) / 2)(X), variants={"told": told}, reference=X > 15)


def test_must_pass_result_whose_size_depends_on_the_values(gpuperf):
    gpuperf(Function(lambda x: (x[x > 15], x.argmax()))(X), reference=(X[X > 15], 255))
