import sys

import hypothesis

# pytester forgets the modules that a run inside this process imports, and NumPy's cannot load twice.
import ml_dtypes  # noqa: F401
import numpy.random
import numpy.testing  # noqa: F401
import pytest
from support.project import Project, twice_test
from support.trace_device import TraceDevice, fit_and_tag
from support.trace_worker import CONFTEST

import pytest_gpuperf.plugin.export
import pytest_gpuperf.plugin.fixture
import pytest_gpuperf.plugin.tuning
import pytest_gpuperf.report.formats
import pytest_gpuperf.report.html
import pytest_gpuperf.sass.stages  # noqa: F401
from pytest_gpuperf.devices import gpu as gpu_module
from pytest_gpuperf.devices import process
from pytest_gpuperf.devices.cpu import device as cpu_module
from pytest_gpuperf.errors import LiftError, NoGpuError
from pytest_gpuperf.sass import require_lifter
from pytest_gpuperf.toolchain.compiler import Compiler
from pytest_gpuperf.toolchain.nvcc import find_nvcc

find_nvcc(None)
# The same examples in every run.
hypothesis.settings.register_profile("seeded", derandomize=True, database=None, deadline=None)
hypothesis.settings.load_profile("seeded")


@pytest.fixture(scope="session", autouse=True)
def cache_home(tmp_path_factory):
    """One compile cache for all tests, apart from the user's."""
    with pytest.MonkeyPatch.context() as patch:
        folder = tmp_path_factory.mktemp("cache")
        patch.setenv("XDG_CACHE_HOME", str(folder))
        yield folder


@pytest.fixture
def compiler(cache_home):
    return Compiler(None, cache_home / "pytest-gpuperf")


@pytest.fixture(scope="session")
def real_gpu():
    try:
        device = gpu_module.open_gpu()
    except NoGpuError as error:
        pytest.skip(f"needs a GPU: {error}")
    yield device
    device.close()


@pytest.fixture(autouse=True)
def _skip_gpu_tests_without_one(request):
    if request.node.get_closest_marker("gpu"):
        request.getfixturevalue("real_gpu")


class _Lent:
    """One worker serves all the runs inside this process."""

    def __init__(self, device):
        self._device = device

    def __getattr__(self, name):
        return getattr(self._device, name)

    def close(self, at_once=False):
        pass


@pytest.fixture
def project(pytester, monkeypatch):
    """It has one kernel and one test of it. It has nothing to run them on until a fixture below gives it that."""

    def no_gpu(*arguments):
        raise NoGpuError("this test hides it")

    def no_cpu():
        raise LiftError("this test hides it")

    monkeypatch.setattr(gpu_module, "open_gpu", no_gpu)
    monkeypatch.setattr(process, "start_worker", no_gpu)
    monkeypatch.setattr(cpu_module, "require_lifter", no_cpu)
    # Bytecode is found by size and second, which an edit in a test may not change.
    monkeypatch.setattr(sys, "dont_write_bytecode", True)
    monkeypatch.setenv("PYTHONDONTWRITEBYTECODE", "1")
    monkeypatch.setenv("COLUMNS", "200")
    monkeypatch.delenv("PYTEST_XDIST_WORKER", raising=False)  # pytest-benchmark would turn itself off
    project = Project(pytester)
    project.kernel()
    project.tests(twice_test())
    return project


@pytest.fixture
def traces(project, monkeypatch):
    device = TraceDevice()
    monkeypatch.setattr("pytest_gpuperf.pipelines.lift.first_that_fit", fit_and_tag)
    monkeypatch.setattr(gpu_module, "open_gpu", lambda *arguments: device)
    return device


@pytest.fixture
def gpu(project, real_gpu, monkeypatch):
    device = _Lent(real_gpu)
    monkeypatch.setattr(gpu_module, "open_gpu", lambda *arguments: device)
    return device


@pytest.fixture
def cpu(project, monkeypatch):
    monkeypatch.setattr(cpu_module, "require_lifter", require_lifter)


@pytest.fixture(params=["cpu", pytest.param("gpu", marks=pytest.mark.gpu)])
def checked_on(request):
    """Runs a test on the CPU, and again on a GPU if there is one."""
    request.getfixturevalue(request.param)
    return request.param


@pytest.fixture(params=["traces", pytest.param("gpu", marks=pytest.mark.gpu)])
def device(request):
    """Runs a test on recorded noise, and again on a GPU if there is one."""
    return request.getfixturevalue(request.param)


@pytest.fixture
def only_macros(monkeypatch):
    """A space that a few trials exhaust."""
    monkeypatch.setattr("pytest_gpuperf.subjects.recipes.knobs_of", lambda job, **choices: [])


@pytest.fixture(params=["stand-in", pytest.param("gpu", marks=pytest.mark.gpu)])
def worker(request, project):
    """For runs in a process of their own: a worker that replays recorded noise, and again a GPU's."""
    if request.param == "stand-in":
        request.getfixturevalue("trace_worker")
    return request.param


@pytest.fixture
def trace_worker(project):
    project.write("conftest.py", CONFTEST)
    project.write("pytest.ini", "[pytest]\ngpuperf_lock_dir = locks\n")
