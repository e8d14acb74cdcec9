"""Faults around asynchronous copies and barriers, which a GPU shows only now and then, are found on the CPU."""

import pytest
from support import DATA

pytestmark = pytest.mark.usefixtures("cpu")
VENDOR = "--gpuperf-pipelines=vendor"

SOURCE = """
#include <cuda.h>
#include <cuda/ptx>
#include <cuda_pipeline.h>
using namespace cuda::ptx;
#define T threadIdx.x
__device__ void wait(uint64_t* barrier, int parity) { while (!mbarrier_try_wait_parity(barrier, parity)); }

// Each reverses 256 floats. `fault` chooses what goes wrong.
__global__ void own_copies(const float* x, float* y, int fault) {
  __shared__ float tile[256];
  for (int half = 0; half < 2; half++) {
    __pipeline_memcpy_async(tile + 128 * half + T, x + 128 * half + T, 4);
    if (fault != 1 || !half) __pipeline_commit();
  }
  if (fault == 2) __pipeline_wait_prior(1);
  else if (fault != 3) __pipeline_wait_prior(0);
  if (fault != 4) __syncthreads();
  for (int i = T; i < 256; i += 128) y[i] = tile[255 - i];
}

#if __CUDA_ARCH__ >= 900
__global__ void engine(const float* x, float* y, int fault, const __grid_constant__ CUtensorMap map) {
  __shared__ __align__(128) float tile[288], out[256];
  __shared__ uint64_t full[2];
  if (T < 2 && fault != 20) mbarrier_init(full + T, 1);
  __syncthreads();
  if (T == 0) {
    const int at[] = {fault == 21 ? 129 : 128};
    mbarrier_arrive_expect_tx(sem_release, scope_cta, space_shared, full, fault == 1 ? 256 : fault == 22 ? 1024 : 512);
    for (int i = 0; i < 128; i += 64)
      cp_async_bulk(space_cluster, space_global, tile + i, x + i + (fault == 23), 256, full);
    mbarrier_arrive_expect_tx(sem_release, scope_cta, space_shared, full + 1, 512);
    float* target = tile + (fault == 24 ? 132 : fault == 25 ? 1024 : 128);
    cp_async_bulk_tensor(space_cluster, space_global, target, &map, at, full + 1);
    if (fault == 26) mbarrier_arrive(full, 2);
  }
  if (fault == 2) mbarrier_try_wait_parity(full, 0);
  else if (fault != 3) wait(full, fault == 4);
  if (fault != 5 && (fault != 6 || T < 96)) wait(full + 1, 0);
  for (int i = T; i < 256; i += 128) out[i] = tile[255 - i];
  fence_proxy_async();
  if (fault == 27) asm volatile("bar.sync 1, 160;");
  __syncthreads();
  if (T == 0) {
    cp_async_bulk(space_global, space_shared, y, out, 1024);
    if (fault != 7) cp_async_bulk_commit_group();
    if (fault != 8) cp_async_bulk_wait_group_read(n32_t<0>());
    *(volatile float*)out = 0;
  }
}

// The first lane waits for the others of its warp, which meet before they arrive.
__global__ void siblings(const float* x, float* y, int) {
  __shared__ float tile[256];
  __shared__ uint64_t done;
  if (T == 0) mbarrier_init(&done, 31);
  __syncthreads();
  if (T == 0) {
    wait(&done, 0);
    for (int i = 0; i < 256; i++) y[i] = tile[255 - i];
  } else if (T < 32) {
    for (int i = __popc(__activemask() & (1 << T) - 1); i < 256; i += 31) tile[i] = x[i];
    mbarrier_arrive(&done);
  }
}
#endif
"""


def run(project, kernel, faults, *arguments):
    project.write("k.cu", SOURCE)
    more = ", TensorMap(x, (128,))" if kernel == "engine" else ""
    project.tests(f"""
        from pytest_gpuperf import TensorMap

        @pytest.mark.parametrize("fault", {list(faults)})
        def test_k(gpuperf, fault):
            x = gpuperf.rng.random(256, dtype="f4")
            gpuperf(Kernel("k.cu", "{kernel}")(1, 128, (x, Out(256, "f4"), fault{more})), reference=x[::-1])
    """)
    return project.run(VENDOR, *arguments)


@pytest.mark.parametrize("arch", ["sm_80", "sm_90"])
def test_reading_a_threads_copy_before_its_commit_wait_or_barrier_is_wrong(project, arch):
    done = run(project, "own_copies", range(5), f"--gpuperf-arch={arch}")
    assert done.verdicts == ["passed", *["wrong"] * 4]
    done.says("a missing barrier, wait or store")


def test_using_the_copy_engines_memory_before_its_wait_is_wrong(project):
    assert run(project, "engine", range(9)).verdicts == ["passed", *["wrong"] * 8]


MISUSES = {
    20: "uses an mbarrier at byte 2176 of shared memory, where none is initialised",
    21: "copies a tile from column 129 on",
    22: "waits for ever",
    23: "CUDA_ERROR_MISALIGNED_ADDRESS",
    24: "byte 528 of shared memory, which is misaligned",
    25: "byte 4096 of shared memory, outside it",
    26: "arrives at an mbarrier",
    27: "BAR.SYNC.DEFER_BLOCKING 0x1, 0xa0`",
}


def test_a_misuse_is_named_and_located(project):
    done = run(project, "engine", MISUSES)
    assert done.verdicts == ["crashed"] * len(MISUSES)
    for test, phrase in zip(done.tests, MISUSES.values(), strict=True):
        assert phrase in " ".join(test["builds"][0]["notes"])


def test_a_lane_can_wait_for_the_rest_of_its_warp(project):
    run(project, "siblings", [0]).ends("passed")


@pytest.mark.parametrize("arch", ["sm_75", "sm_90", "sm_120"])
def test_a_grid_can_sync_only_in_a_cooperative_launch(project, arch):
    project.tests(f"""
        @pytest.mark.parametrize("cooperative", [True, False])
        def test_k(gpuperf, cooperative):
            twice = Kernel({str(DATA / "grid_sync.cu")!r}, "twice")
            gpuperf(twice(40, 64, (Out(80, "i4"),), cooperative=cooperative), reference=np.ones(80, "i4"))
    """)
    done = project.run("--gpuperf-pipelines=vendor,lift", f"--gpuperf-arch={arch}")
    assert done.verdicts == ["passed", "crashed"]
    assert [(build["checked_arch"], build["fallback"]) for build in done.tests[0]["builds"]] == [(None, None)] * 2
