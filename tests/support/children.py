"""Gives the pytest runs that the plugin starts the same stand-in device as the test that causes them."""

import os
from pathlib import Path

DEVICE_VARIABLE, LOG_VARIABLE = "STAND_IN_DEVICE", "STAND_IN_LOG"
CONFTEST = f"""
import sys
if "support.project" not in sys.modules:  # as it is in a run inside the test's own process
    sys.path.insert(0, {str(Path(__file__).parent.parent)!r})
    from support.children import install
    install()
"""


def install():
    from pytest_gpuperf.devices import gpu, process
    from pytest_gpuperf.errors import NoGpuError

    def no_gpu(*arguments):
        raise NoGpuError("this test hides it")

    kind = os.environ[DEVICE_VARIABLE]
    log("started")
    if kind == "gpu":
        return
    process.start_worker = no_gpu
    if kind == "none":
        from pytest_gpuperf.plugin.session import Session

        gpu.open_gpu, Session._open_cpu = no_gpu, lambda session: None
    else:
        gpu.open_gpu = lambda settings, *arguments: stand_in(kind, settings)


def stand_in(kind, settings):
    from pytest_gpuperf.toolchain.compiler import Compiler
    from support import library
    from support.simulated_gpu import SimulatedGpu
    from support.trace_device import TraceDevice

    if kind == "simulated":
        library.driver = library.Driver(Compiler(None, settings.cache_dir))
        return SimulatedGpu(library.driver)
    device = TraceDevice()
    device.sampled = lambda programs: log("timed")
    return device


def log(event):
    with Path(os.environ[LOG_VARIABLE]).open("a") as file:
        file.write(f"{os.getpid()} {event}\n")
