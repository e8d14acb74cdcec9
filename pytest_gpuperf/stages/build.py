"""Compiles a request's launches under each pipeline."""

import math
from collections.abc import Mapping
from dataclasses import dataclass

from pytest_gpuperf.errors import InputError
from pytest_gpuperf.pipelines import OPTIMIZED, VENDOR, pipeline_named
from pytest_gpuperf.pipelines.protocol import Job, Site
from pytest_gpuperf.settings import Settings, is_amd
from pytest_gpuperf.stages.request import Request
from pytest_gpuperf.toolchain.compiler import Compiler
from pytest_gpuperf.toolchain.cubin import MAX_THREADS, REQNTID, read_cubin
from pytest_gpuperf.toolchain.toolkits import joined
from pytest_gpuperf.toolchain.tools import in_parallel
from pytest_gpuperf.toolchain.units import CubinUnit, TritonUnit
from pytest_gpuperf.verdicts import RecipeReport
from pytest_gpuperf.workload.binding import MAIN, Workload, bind
from pytest_gpuperf.workload.hardware import SM_REGISTERS, WARP, Hardware, block_registers
from pytest_gpuperf.workload.kernel import Launch
from pytest_gpuperf.workload.occupancy import occupancy
from pytest_gpuperf.workload.program import Program, Step


@dataclass(frozen=True)
class Plan:
    variant: str
    pipeline: str
    gating: bool

    @property
    def name(self) -> str:
        return self.pipeline if self.variant == MAIN else f"{self.variant}/{self.pipeline}"


@dataclass(frozen=True)
class Build(Plan):
    program: Program
    fallback: str | None
    toolkit: str | None  # None if all its cubins were built elsewhere
    recipe: RecipeReport | None = None
    is_exact: bool = False  # whether it must give the vendor build's very bits


def plan_builds(request: Request, settings: Settings, arch: str) -> list[Plan]:
    """The main launches under `vendor` come first. The other pipelines know only NVIDIA's code."""
    if is_amd(arch):
        return [Plan(variant, VENDOR, True) for variant in request.variants]
    plans = []
    for variant in request.variants:
        asked = [VENDOR, *settings.pipelines]
        if request.min_speedup and variant == MAIN:
            asked.append(OPTIMIZED)
        built = asked if settings.pipelines else [*asked, OPTIMIZED]
        plans += [Plan(variant, pipeline, pipeline in asked) for pipeline in dict.fromkeys(built)]
    return plans


def toolkit_of(job: Job, program: Program) -> str | None:
    given = {unit.cubin for unit in job.units if isinstance(unit, CubinUnit)}
    cuda = None if given.issuperset(code.cubin for code in program.codes) else job.compiler.nvcc.version
    return joined([cuda, *(unit.toolkit for unit in job.units if isinstance(unit, TritonUnit))])


def build_all(plans: list[Plan], jobs: Mapping[str, Job], settings: Settings) -> list[Build]:
    pipelines = {plan.pipeline: pipeline_named(plan.pipeline, settings.own_pipelines) for plan in plans}
    tasks = list(dict.fromkeys((plan.variant, pipelines[plan.pipeline]) for plan in plans))
    products = dict(zip(tasks, in_parallel(lambda task: task[1].build(jobs[task[0]]), tasks), strict=True))
    builds = []
    for plan in plans:
        product = products[plan.variant, pipelines[plan.pipeline]]
        made = product.program, product.fallback, product.toolkit or toolkit_of(jobs[plan.variant], product.program)
        builds.append(Build(plan.variant, plan.pipeline, plan.gating, *made, is_exact=product.is_exact))
    return builds


def vendor_build(launch: Launch, compiler: Compiler, hardware: Hardware) -> tuple[Workload, Program]:
    """One launch, outside any test."""
    kernel = launch.kernel
    unit = compiler.read(kernel.source, [kernel.name], hardware.arch)
    workload = bind({MAIN: [(launch, unit.kernels[kernel.name].parameters)]})
    job = Job(compiler, [unit], [Site(0, kernel.name, *workload.calls[MAIN])], workload.buffers, hardware.sm_count)
    return workload, pipeline_named(VENDOR).build(job).program


def check_launchable(program: Program, hardware: Hardware) -> None:
    """CUDA would refuse these launches too, but only with "invalid value", and only on a GPU."""
    if is_amd(hardware.arch):
        return
    for code in program.codes:
        cubin = read_cubin(code.cubin)
        if hardware.is_gpu and not cubin.runs_on(int(hardware.arch[3:])):
            raise InputError(
                f"the cubin of {code.kernel} is for sm_{cubin.sm}, but the GPU is {hardware.arch}: "
                f"build it with -arch={hardware.arch}"
            )
        bound, required = (cubin.block_attribute(code.entry, attribute) for attribute in (MAX_THREADS, REQNTID))
        limits = {f"its {code.registers} registers a thread": SM_REGISTERS // block_registers(code.registers, 1) * WARP}
        limits |= {"its __launch_bounds__": math.prod(bound)} if bound else {}
        for call in {step.call for step in program.steps if step.code.code_hash == code.code_hash}:
            if required and call.block != required:
                raise InputError(f"{code.kernel} was compiled for the block {required}, not {call.block}")
            for cause, most in limits.items():
                if math.prod(call.block) > most:
                    raise InputError(
                        f"the block {call.block} is too large for {code.kernel}: "
                        f"it has {math.prod(call.block)} threads, and {cause} allow at most {most}"
                    )
            if hardware.max_shared_bytes and code.shared_bytes + call.shared_mem > hardware.max_shared_bytes:
                raise InputError(
                    f"{code.kernel} asks for too much shared memory: {call.shared_mem} bytes of shared_mem and "
                    f"{code.shared_bytes} static, where {hardware.arch} has {hardware.max_shared_bytes} a block"
                )
            if call.cooperative:
                _check_resident(Step(code, call), hardware)


def _check_resident(step: Step, hardware: Hardware) -> None:
    held, blocks = occupancy(step, hardware.arch), math.prod(step.call.grid)
    if held and blocks > held.blocks * hardware.sm_count:
        raise InputError(
            f"the cooperative launch of {step.code.kernel} has {blocks} blocks, but only "
            f"{held.blocks * hardware.sm_count} can run at once: {held.blocks} on each of {hardware.sm_count} SMs, "
            f"limited by {held.limit}. Size the grid by gpuperf.device.sm_count"
        )
