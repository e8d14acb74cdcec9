"""The doctor's real check: compile a small kernel, run it, and compare its result."""

import tempfile
from contextlib import closing
from dataclasses import replace
from pathlib import Path

import numpy as np

from pytest_gpuperf.devices.cpu.device import open_cpu
from pytest_gpuperf.devices.protocol import GpuDevice
from pytest_gpuperf.errors import GpuperfError, LiftError
from pytest_gpuperf.model.hardware import Hardware
from pytest_gpuperf.model.observation import Observation
from pytest_gpuperf.model.program import Program
from pytest_gpuperf.model.targets import DEFAULT_ARCH
from pytest_gpuperf.settings import Settings
from pytest_gpuperf.subjects.builds import vendor_build
from pytest_gpuperf.toolchain.compiler import Compiler
from pytest_gpuperf.workload.arrays import Out
from pytest_gpuperf.workload.binding import Workload
from pytest_gpuperf.workload.kernel import Kernel

_BLOCK = 256
_INPUT = np.arange(4 * _BLOCK, dtype=np.float32)
# A user's own budget may be too short for any kernel, which says nothing against the installation.
_CPU_BUDGET_S = 10.0


class NoDeviceError(GpuperfError):
    """There is nothing to run the kernel on."""


def _build(compiler: Compiler, hardware: Hardware) -> tuple[Workload, Program]:
    scale = Kernel("noise.cu", "scale", defines={"EDITION": 1})
    arguments = _INPUT, Out(_INPUT.size, np.float32), _INPUT.size
    launch = scale(_INPUT.size // _BLOCK, _BLOCK, arguments)
    return vendor_build(launch, compiler, hardware)


def _compare(seen: Observation) -> None:
    expected = 2 * _INPUT
    for output in seen.outputs["y"]:
        result = output.view(np.float32)
        wrong = np.flatnonzero(result != expected)
        if wrong.size:
            first = wrong[0]
            raise GpuperfError(f"y[{first}] is {result[first]:g}, but should be {expected[first]:g}")


def on_gpu(compiler: Compiler, device: GpuDevice, settings: Settings) -> None:
    workload, program = _build(compiler, device.hardware)
    with device.bench(workload.contents, settings.timeout_s) as bench:
        _compare(bench.observe(program))


def on_cpu(compiler: Compiler, settings: Settings) -> None:
    # The user's cache would answer with an earlier result, and nothing would run.
    with tempfile.TemporaryDirectory(prefix="gpuperf-") as empty_cache:
        try:
            cpu = open_cpu(replace(settings, cache_dir=Path(empty_cache), cpu_budget_s=_CPU_BUDGET_S))
        except LiftError as error:
            raise NoDeviceError(str(error)) from None
        workload, program = _build(compiler, Hardware.without_gpu(DEFAULT_ARCH))
        with closing(cpu), cpu.bench(workload.contents) as bench:
            _compare(bench.observe(program))
