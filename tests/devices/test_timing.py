import re

import pytest

pytestmark = [pytest.mark.gpu, pytest.mark.usefixtures("gpu")]

# It sleeps before each launch, once for longer than the hold lasts.
SLOW_HOST = """
import time
from pytest_gpuperf.devices.cuda.launcher import Launcher
launch, count = Launcher.__call__, iter(range(10**9))
def slowly(self, stream):
    if next(count) == 20:
        open("stalled", "w").close()
        time.sleep(1.5)
    time.sleep(0.003)
    launch(self, stream)
Launcher.__call__ = slowly
"""
NO_FIXED_ADDRESSES = """
from cuda.bindings import driver
def refuse(*arguments):
    open("refused", "w").close()
    return driver.CUresult.CUDA_ERROR_NOT_SUPPORTED, None
driver.cuMemAddressReserve = refuse
"""


def patch_the_worker(project, code):
    project.write("patched_worker.py", f"{code}\nfrom pytest_gpuperf.devices.cuda.worker import main\nmain()")
    project.write("conftest.py", "from pytest_gpuperf.devices import process\nprocess.WORKER_MODULE = 'patched_worker'")


def test_a_host_that_stalls_between_launches_does_not_move_the_times(project):
    project.kernel(2000)
    project.tests("""
        def test_two(gpuperf):
            x, between, twice = np.ones(4096, "f4"), Scratch(4096, "f4"), Kernel("twice.cu", "twice")
            gpuperf([twice(16, 256, (x, between, 4096)), twice(16, 256, (between, Out(4096, "f4"), 4096))])
    """)
    steady_us = project.gate().ends("new").build()["median_us"]
    patch_the_worker(project, SLOW_HOST)
    run = project.gate(subprocess=True).ends("new")
    assert (project.path / "stalled").exists()
    assert run.build()["median_us"] == pytest.approx(steady_us, rel=0.05)


@pytest.mark.parametrize("variable", ["CUDA_MODULE_LOADING=LAZY", "CUDA_LAUNCH_BLOCKING=1"])
def test_the_stream_hold_does_not_deadlock(project, monkeypatch, variable):
    monkeypatch.setenv(*variable.split("="))
    assert project.gate(subprocess=True).ends("new").build()["median_us"] < 2000


@pytest.mark.alone
def test_cuda_may_be_initialised_already(project):
    project.write("conftest.py", "import cupy\nkept = cupy.cuda.alloc(1024)")
    assert project.run("--gpuperf-update", subprocess=True).ends("new").build()["checked_on"] == "gpu"


def test_a_warm_cache_is_faster_than_a_cold_one(project):
    project.kernel(0)
    project.tests("""
        def test_both(gpuperf):
            x = np.ones(1 << 21, "f4")
            launch = Kernel("twice.cu", "twice")(x.size // 256, 256, (x, Out(x.size, "f4"), x.size))
            gpuperf(launch, name="cold"), gpuperf(launch, name="warm", cache="warm")
    """)
    run = project.gate()
    assert run.build(test=1)["median_us"] < 0.95 * run.build(test=0)["median_us"]


def test_a_driver_that_sees_no_card_is_a_usage_error_when_one_is_demanded(project, monkeypatch):
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "")
    run = project.gate("--gpuperf-device=gpu", subprocess=True)
    assert run.status == pytest.ExitCode.USAGE_ERROR
    run.says("no CUDA-capable device")


def test_a_const_pointer_that_is_written_through_is_not_taken_for_read_only(project):
    project.write(
        "liar.cu",
        """
        __global__ void liar(const float* shared, float* seen) {
          float before = shared[0];
          __syncthreads();
          if (threadIdx.x == 0) *const_cast<float*>(shared) = before + 1;
          __syncthreads();
          seen[threadIdx.x] = shared[0];
        }
        """,
    )
    project.tests("""
        def test_liar(gpuperf):
            gpuperf(Kernel("liar.cu", "liar")(1, 128, (InOut(np.zeros(1, "f4")), Out(128, "f4"))))
    """)
    assert project.gate("--gpuperf-pipelines=vendor,specialize").ends("new").build("specialize")["fallback"] is None


def test_buffers_get_the_same_addresses_in_every_process(project):
    project.write("where.cu", "__global__ void where(size_t* y) { *y = (size_t)y; }")
    project.tests("""
        def test_where(gpuperf):
            y = Out(1, "u8")
            print("address", gpuperf(Kernel("where.cu", "where")(1, 1, (y,)))[y][0])
    """)
    here, elsewhere = (re.search(r"address (\d+)", project.run(subprocess=new).output)[1] for new in (False, True))
    assert here == elsewhere


def test_a_card_that_cannot_choose_addresses_still_runs(project):
    patch_the_worker(project, NO_FIXED_ADDRESSES)
    assert project.gate(subprocess=True).ends("new").build()["checked_on"] == "gpu"
    assert (project.path / "refused").exists()
