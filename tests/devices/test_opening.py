"""A machine with a driver whose GPU cannot be opened, and one with only the driver's library."""

import subprocess

import pytest

from pytest_gpuperf.devices.opening import why_not_open
from pytest_gpuperf.errors import UnusableGpuError

# Every function but the one for the version returns ERROR.
DRIVER = """
#include <string.h>
static int fail() { return ERROR; }
extern "C" {
int cuInit(unsigned) { return ERROR; }
int cuDriverGetVersion(int* version) { *version = VERSION; return 0; }
int cuGetProcAddress_v2(const char* name, void** function, int, unsigned long, int* status) {
  *function = (void*)fail;
  if (!strcmp(name, "cuDriverGetVersion")) *function = (void*)cuDriverGetVersion;
  if (!strcmp(name, "cuGetProcAddress")) *function = (void*)cuGetProcAddress_v2;
  if (status) *status = 0;
  return 0;
}
}
"""


@pytest.fixture
def driver(project, monkeypatch):
    def install(version, error):
        source = project.write("driver/driver.cpp", DRIVER)
        flags = "-shared", "-fPIC", f"-DVERSION={version}", f"-DERROR={error}"
        subprocess.run(["g++", *flags, source, "-o", source.with_name("libcuda.so.1")], check=True)
        monkeypatch.setenv("LD_LIBRARY_PATH", str(source.parent), prepend=":")

    return install


def test_an_old_driver_is_named_with_its_remedy_and_fails_under_strict(project, driver):
    driver(version=11000, error=0)
    said = "the GPU cannot be opened", "cudaErrorInsufficientDriver", "Upgrade the NVIDIA driver"
    project.run("--gpuperf-pipelines=vendor", subprocess=True).ends("passed").says(*said)
    run = project.run("--gpuperf-strict", subprocess=True)
    assert run.status == 1
    run.says(*said, "--gpuperf-device=cpu")


def test_a_driver_with_no_card_is_a_machine_with_no_gpu(project, driver):
    driver(version=13000, error=100)
    project.run("--gpuperf-pipelines=vendor", "--gpuperf-strict", subprocess=True).ends("passed")


@pytest.mark.parametrize(
    ("message", "remedy"),
    [
        ("cudaErrorDevicesUnavailable: CUDA-capable device(s) is/are busy or unavailable", "exclusive mode"),
        ("CUDA_ERROR_DEVICE_UNAVAILABLE", "exclusive mode"),
        ("cudaErrorSystemDriverMismatch: system has unsupported display driver", "reboot"),
        ("cudaErrorMemoryAllocation: out of memory", "memory is full"),
        ("cudaErrorUnknown: unknown error", "nvidia-smi"),
        ("No module named 'cupy': install pytest-gpuperf[cu13]", "install pytest-gpuperf[cu13]"),
    ],
)
def test_each_cause_has_its_remedy(message, remedy):
    error = why_not_open(message)
    assert isinstance(error, UnusableGpuError)
    assert remedy in str(error).splitlines()[-1]
