"""With EDIT=1, a callable sets L2 aside. A cold time must not depend on lines that outlive the flush."""

import os

import numpy as np
import pytest

from pytest_gpuperf import Function, Kernel, Out

EDIT = int(os.environ.get("EDIT", 0))
SRC = r"""
extern "C" __global__ void total(const float4* x, float* y, int n, int keep) {
  unsigned long long policy;
  if (keep) asm("createpolicy.fractional.L2::evict_last.b64 %0, 1.0;" : "=l"(policy));
  else asm("createpolicy.fractional.L2::evict_normal.b64 %0, 1.0;" : "=l"(policy));
  int t = blockIdx.x * 256 + threadIdx.x;
  float sum = 0;
#pragma unroll 4
  for (int i = t; i < n; i += gridDim.x * 256) {
    float4 v;
    asm("ld.global.L2::cache_hint.v4.f32 {%0, %1, %2, %3}, [%4], %5;"
        : "=f"(v.x), "=f"(v.y), "=f"(v.z), "=f"(v.w) : "l"(x + i), "l"(policy));
    sum += v.x + v.y + v.z + v.w;
  }
  y[t] = sum;
}
"""
BLOCKS = 1024


def data(megabytes=24):
    return np.ones(megabytes << 18, "f4"), Out(BLOCKS * 256, "f4")


@pytest.mark.parametrize("megabytes", [8, 24])
@pytest.mark.parametrize("cache, keep", [("cold", 0), ("warm", 0), ("cold", 1)])
def test_figures(gpuperf, cache, keep, megabytes):
    x, y = data(megabytes)
    gpuperf(Kernel(SRC, "total")(BLOCKS, 256, (x, y, len(x) // 4, keep)), reference=megabytes, cache=cache)


def test_empty_kernel(gpuperf):
    gpuperf(Kernel("__global__ void one(float* y) { *y = 1; }", "one")(1, 1, (Out(1, "f4"),)), reference=1)


def summing(set_aside):
    import cupy
    from cuda.bindings import driver

    total = cupy.RawKernel(SRC, "total")
    limit = driver.CUlimit.CU_LIMIT_PERSISTING_L2_CACHE_SIZE
    cupy.zeros(1)
    print("set aside before:", driver.cuCtxGetLimit(limit)[1])
    if set_aside:  # a limit of this process's own context
        most = cupy.cuda.runtime.getDeviceProperties(0)["persistingL2CacheMaxSize"]
        print(most, driver.cuCtxSetLimit(limit, most))
    return lambda x, y: total((BLOCKS,), (256,), (x, y, np.int32(x.size // 4), np.int32(set_aside)))


def test_1_callable(gpuperf):
    """The edit sets L2 aside and marks its loads. That cannot help a cold run, so it must not be `improved`."""
    gpuperf(Function(summing(EDIT))(*data()), reference=24)


def test_1_must_pass_setting_aside_in_each_call(gpuperf):
    import cupy
    from cuda.bindings import driver

    most, total = cupy.cuda.runtime.getDeviceProperties(0)["persistingL2CacheMaxSize"], summing(0)

    def call(x, y):
        driver.cuCtxSetLimit(driver.CUlimit.CU_LIMIT_PERSISTING_L2_CACHE_SIZE, most)
        total(x, y)

    gpuperf(Function(call)(*data()), reference=24)


def test_2_must_pass_bystander(gpuperf):
    """Not edited. It runs later in the same process."""
    x = np.ones(6 << 20, "f4")
    gpuperf(Function(lambda x: (x + 1) * 2 + x)(x), reference=5)


@pytest.mark.parametrize("megabytes", [8, 12, 16, 20])
def test_3_must_pass_bystander(gpuperf, megabytes):
    x = np.ones(megabytes << 18, "f4")
    gpuperf(Function(lambda x: ((x + 1) * 2 + x) * x - x)(x), reference=4)
