"""Pipelines for a program that was captured from a callable, and so has only machine code."""

from pathlib import Path

from pytest_gpuperf.model.program import Program
from pytest_gpuperf.model.steps import Code, KernelLaunch
from pytest_gpuperf.pipelines.protocol import Job, Site
from pytest_gpuperf.toolchain.compiler import Compiler
from pytest_gpuperf.toolchain.units import CapturedUnit, Signature, Unit
from pytest_gpuperf.workload.launches import BoundLaunch
from pytest_gpuperf.workload.parameters import Parameter


def job_of(program: Program, compiler: Compiler, sm_count: int) -> Job:
    """Each kernel is a unit of its own, so that one can be rebuilt though another cannot."""
    units: list[Unit] = []
    unit_of: dict[Code, int] = {}
    sites = []
    for launch in program.launches:
        if launch.code not in unit_of:
            unit_of[launch.code] = len(units)
            units.append(_unit(launch))
        sites.append(Site(unit_of[launch.code], launch.code.kernel, BoundLaunch(launch.call)))
    buffers = {buffer.name: buffer for buffer in program.buffers}
    return Job(compiler, units, sites, buffers, sm_count, captured=program)


def _unit(launch: KernelLaunch) -> CapturedUnit:
    code = launch.code
    parameters = tuple(Parameter(argument.name, len(argument.data)) for argument in launch.call.arguments)
    kernels = {code.kernel: Signature(code.entry, parameters)}
    return CapturedUnit(Path(code.kernel), kernels, code.cubin, code)
