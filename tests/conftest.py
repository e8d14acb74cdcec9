import gc
import pkgutil
import shutil
import sys
from functools import lru_cache
from importlib import import_module

import hypothesis

# pytester forgets the modules that a run inside this process imports, and NumPy's cannot load twice.
import ml_dtypes  # noqa: F401
import numpy.random
import numpy.testing  # noqa: F401
import pytest
from support import library
from support.caches import KEPT, in_the_same_cache, link_compiled_code, preprocessing_once
from support.history import History
from support.project import Project, twice_test
from support.simulated_gpu import SimulatedGpu
from support.trace_device import TraceDevice, fit_and_tag, no_plan
from support.trace_worker import CONFTEST
from support.turns import turn

import pytest_gpuperf
from pytest_gpuperf import cli
from pytest_gpuperf.devices import gpu as gpu_module
from pytest_gpuperf.devices import process
from pytest_gpuperf.devices.cpu import device as cpu_module
from pytest_gpuperf.errors import LiftError, NoGpuError
from pytest_gpuperf.pipelines import optimized, restructure
from pytest_gpuperf.sass import require_lifter
from pytest_gpuperf.sass.planning import plan_of
from pytest_gpuperf.sass.screening import narrow_load_share
from pytest_gpuperf.toolchain import compiler as compiler_module
from pytest_gpuperf.toolchain.compiler import Compiler
from pytest_gpuperf.toolchain.nvcc import Nvcc, find_nvcc

# These run a command, or need CuPy or Triton.
NOT_PRELOADED = ("pytest_gpuperf.__main__", "pytest_gpuperf.devices.cuda.", "pytest_gpuperf.toolchain.triton.")
RUN_NVCC_OR_RECALL = preprocessing_once(Nvcc.run)
FIND_DEFINITIONS_OR_RECALL = lru_cache(maxsize=64)(compiler_module.find_definitions)


def preload_the_plugin():
    """Each run inside this process would import it again, with Optuna and xDSL."""
    for module in pkgutil.walk_packages(pytest_gpuperf.__path__, "pytest_gpuperf."):
        if not module.name.startswith(NOT_PRELOADED):
            import_module(module.name)


preload_the_plugin()
find_nvcc(None)
# The same examples in every run.
hypothesis.settings.register_profile("seeded", derandomize=True, database=None, deadline=None)
hypothesis.settings.load_profile("seeded")


def is_alone(item):
    return item.get_closest_marker("alone") is not None


def pytest_collection_modifyitems(items):
    """At the end, the tests that run alone have few others to wait for."""
    items.sort(key=is_alone)


def pytest_collection_finish():
    """The collector would go through all the imported modules again and again."""
    gc.freeze()


@pytest.hookimpl(wrapper=True)
def pytest_runtest_protocol(item):
    with turn(KEPT, is_alone=is_alone(item)):
        return (yield)


@pytest.fixture(scope="session", autouse=True)
def cache_home(tmp_path_factory):
    """One cache for all tests, apart from the user's. Its compiled code is kept for the next run."""
    with pytest.MonkeyPatch.context() as patch:
        folder = tmp_path_factory.mktemp("cache")
        link_compiled_code(folder / "pytest-gpuperf")
        patch.setenv("XDG_CACHE_HOME", str(folder))
        yield folder


@pytest.fixture
def empty_cache(tmp_path_factory, monkeypatch):
    """For a test whose compiler must really run, or makes what no other test may get."""
    folder = tmp_path_factory.mktemp("empty-cache")
    monkeypatch.setenv("XDG_CACHE_HOME", str(folder))
    return folder / "pytest-gpuperf"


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
def project(pytester, monkeypatch, cache_home):
    """It has one kernel and one test of it. It has nothing to run them on until a fixture below gives it that."""

    def no_gpu(*arguments):
        raise NoGpuError("this test hides it")

    def no_cpu():
        raise LiftError("this test hides it")

    monkeypatch.setattr(gpu_module, "open_gpu", no_gpu)
    monkeypatch.setattr(process, "start_worker", no_gpu)
    monkeypatch.setattr(cpu_module, "require_lifter", no_cpu)
    monkeypatch.setattr(Nvcc, "run", RUN_NVCC_OR_RECALL)
    monkeypatch.setattr(compiler_module, "find_definitions", FIND_DEFINITIONS_OR_RECALL)
    monkeypatch.setattr(Compiler, "caching_in", in_the_same_cache)
    # The kernel's delay loop and its tag must stay as they are.
    monkeypatch.setattr(restructure, "plan_of", no_plan)
    monkeypatch.setattr(optimized, "narrow_load_share", lambda code, cache_dir: 0)
    # No search may go on from the trials of whichever test ran before.
    shutil.rmtree(cache_home / "pytest-gpuperf" / "studies", ignore_errors=True)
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
def history(project, monkeypatch, tmp_path):
    return History(project, monkeypatch, tmp_path)


@pytest.fixture
def gpuperf_command(project, capsys):
    def run(*arguments, status=0):
        capsys.readouterr()
        returned, printed = cli.main(arguments), "".join(capsys.readouterr())
        assert returned == status, printed
        return printed

    return run


@pytest.fixture
def restructuring(project, monkeypatch):
    monkeypatch.setattr(restructure, "plan_of", plan_of)
    monkeypatch.setattr(optimized, "narrow_load_share", narrow_load_share)


@pytest.fixture
def traces(project, monkeypatch):
    device = TraceDevice()
    monkeypatch.setattr("pytest_gpuperf.pipelines.lift.first_that_fit", fit_and_tag)
    monkeypatch.setattr(gpu_module, "open_gpu", lambda *arguments: device)
    return device


@pytest.fixture
def simulated(project, compiler, monkeypatch):
    """A GPU on which `support.library` runs."""
    device = SimulatedGpu(library.Driver(compiler))
    monkeypatch.setattr(library, "driver", device.driver)
    monkeypatch.setattr(library, "hidden", None)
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
