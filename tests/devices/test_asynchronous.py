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

__global__ void producer(const float* x, float* y, int fault) {
  __shared__ float tile[256];
  for (int i = 0; T == 0 && i < 256; i++) __pipeline_memcpy_async(tile + i, x + i, 4);
  __pipeline_commit();
  for (int half = 0; half < 2; half++) {
    if (half >= fault) __pipeline_wait_prior(0);
    __syncthreads();
    y[255 - 128 * half - T] = tile[128 * half + T];
  }
}

__global__ void sleeper(const float* x, float* y, int) {
  const auto start = get_sreg_globaltimer();
  int naps = 0;
  for (; get_sreg_globaltimer() - start < 100000; naps++) __nanosleep(1000);
  for (int i = T; naps <= 100 && i < 256; i += 128) y[i] = x[255 - i];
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
  if (fault == 28 && T == 0) *(volatile uint64_t*)full = 0;
  if (fault == 10 && __syncthreads_or(1) && T == 127) *(volatile float*)tile = 0;
  if (fault == 2) mbarrier_try_wait_parity(full, 0);
  else if (fault != 3) wait(full, fault == 4);
  if (fault != 5 && (fault != 6 || T < 96) && (fault != 12 || T < 32)) wait(full + 1, 0);
  else for (int i = 0; i < 20; i++) asm volatile("bar.sync %0, 32;" ::"r"(T / 32 + 2));  // which takes its time
  for (int i = 0; fault == 9 && i < 21000; i++) wait(full, 0);
  for (int i = T; i < 256; i += 128) out[i] = tile[255 - i];
  fence_proxy_async();
  if (fault == 27) asm volatile("bar.sync 1, 160;");
  if (fault != 11) __syncthreads();
  if (T == 0) {
    cp_async_bulk(space_global, space_shared, y, out, 1024);
    if (fault != 7) cp_async_bulk_commit_group();
    if (fault != 8) cp_async_bulk_wait_group_read(n32_t<0>());
    *(volatile float*)out = 0;
  }
}

// One stage, which the last warp fills for the first.
__global__ void ring(const float* x, float* y, int fault) {
  __shared__ __align__(16) float stage[32];
  __shared__ uint64_t full, empty;
  if (T == 0) mbarrier_init(&full, 1), mbarrier_init(&empty, 32);
  __syncthreads();
  for (int turn = 0; turn < 8; turn++) {
    if (T == 96) {
      wait(&empty, turn % 2 ^ 1);
      mbarrier_arrive_expect_tx(sem_release, scope_cta, space_shared, &full, 128);
      cp_async_bulk(space_cluster, space_global, stage, x + 32 * turn, 128, &full);
    } else if (T < 32) {
      wait(&full, turn % 2);
      if (fault) mbarrier_arrive(&empty);
      y[255 - 32 * turn - T] = stage[T];
      if (!fault) mbarrier_arrive(&empty);
    }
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
    assert run(project, "engine", [*range(9), 10, 11, 12]).verdicts == ["passed", *["wrong"] * 11]


def test_releasing_a_stage_before_reading_it_is_wrong(project):
    assert run(project, "ring", range(2)).verdicts == ["passed", "wrong"]


MISUSES = {
    20: "uses an mbarrier at byte 2176 of shared memory, where none is initialised",
    21: "copies a tile from column 129 on",
    22: "waits for ever at the mbarrier at byte 2176 of shared memory, which lacks 0 of 1 arrivals and 512 bytes",
    23: "CUDA_ERROR_MISALIGNED_ADDRESS",
    24: "byte 528 of shared memory, which is misaligned",
    25: "byte 4096 of shared memory, outside it",
    26: "arrives at an mbarrier",
    28: "which a store or a copy has overwritten",
    27: "BAR.SYNC.DEFER_BLOCKING 0x1, 0xa0`",
}


def test_a_misuse_is_named_and_located(project):
    done = run(project, "engine", MISUSES)
    assert done.verdicts == ["crashed"] * len(MISUSES)
    for test, phrase in zip(done.tests, MISUSES.values(), strict=True):
        assert phrase in " ".join(test["builds"][0]["notes"])


@pytest.mark.nightly
def test_waits_that_pass_at_once_are_no_deadlock(project):
    run(project, "engine", [9], "--gpuperf-cpu-budget=60").ends("passed")


def test_one_threads_many_copies_all_wait(project):
    assert run(project, "producer", range(2)).verdicts == ["passed", "wrong"]


def test_blocks_with_barriers_for_a_part_can_wait_for_each_other(project):
    project.write(
        "k.cu",
        """__global__ void k(volatile unsigned* count, int* y) {
          if (threadIdx.x < 32) asm volatile("bar.sync 1, 32;");
          if (threadIdx.x == 0) atomicAdd((unsigned*)count, 1);
          while (__syncthreads_or(*count < gridDim.x));
          y[blockIdx.x] = *count;
        }""",
    )
    project.tests("""
        def test_k(gpuperf):
            gpuperf(Kernel("k.cu", "k")(5, 64, (Scratch(1, "u4", fill=0), Out(5, "i4"))), reference=np.full(5, 5))
    """)
    project.run(VENDOR).ends("passed")


def test_time_passes_while_a_thread_sleeps(project):
    run(project, "sleeper", [0]).ends("passed")


def test_a_lane_can_wait_for_the_rest_of_its_warp(project):
    run(project, "siblings", [0]).ends("passed")


@pytest.mark.parametrize(
    "arch", ["sm_90", *(pytest.param(a, marks=pytest.mark.nightly) for a in ("sm_75", "sm_100", "sm_120"))]
)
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
