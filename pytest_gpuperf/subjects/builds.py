"""Compiles launches under each pipeline."""

from collections.abc import Mapping
from dataclasses import dataclass

from pytest_gpuperf.model.hardware import Hardware
from pytest_gpuperf.model.program import Program
from pytest_gpuperf.model.targets import Target
from pytest_gpuperf.pipelines import OPTIMIZED, VENDOR, pipeline_named
from pytest_gpuperf.pipelines.protocol import Job, Site
from pytest_gpuperf.settings import Settings
from pytest_gpuperf.subjects.alternatives import Alternative
from pytest_gpuperf.subjects.given import Subjects
from pytest_gpuperf.subjects.jobs import typed
from pytest_gpuperf.subjects.substitutes import Substitute
from pytest_gpuperf.subjects.symbols import unset_constants
from pytest_gpuperf.toolchain.compiler import Compiler
from pytest_gpuperf.toolchain.toolkits import joined
from pytest_gpuperf.toolchain.tools import in_parallel
from pytest_gpuperf.toolchain.units import CubinUnit, TritonUnit
from pytest_gpuperf.verdicts import RecipeReport
from pytest_gpuperf.workload.binding import MAIN, Workload, bind
from pytest_gpuperf.workload.kernel import Launch


@dataclass(frozen=True)
class BuildSpec:
    variant: str
    pipeline: str
    gating: bool

    @property
    def name(self) -> str:
        return self.pipeline if self.variant == MAIN else f"{self.variant}/{self.pipeline}"


@dataclass(frozen=True)
class Build(BuildSpec):
    program: Program
    fallback: str | None
    toolkit: str | None  # None if all its cubins were built elsewhere
    recipe: RecipeReport | None = None
    is_exact: bool = False  # whether it must give the vendor build's very bits
    warnings: tuple[str, ...] = ()
    alternatives: tuple[Alternative, ...] = ()
    substitute: Substitute | None = None  # what is checked in its place
    notes: tuple[str, ...] = ()
    advice: tuple[str, ...] = ()  # for when it proves faster than the vendor's
    peak_bytes: int | None = None  # the most that its callable had allocated at once
    host_us: float | None = None  # how long its callable takes to return
    waits: bool | None = None  # whether its callable waits for the GPU
    called: Program | None = None  # the callable itself, if it was captured or launches nothing
    unused_replay: Program | None = None  # if it was captured, but is gated on its own times

    @property
    def checked_program(self) -> Program:
        return self.substitute.program if self.substitute else self.program


def builds_wanted(
    subjects: Subjects, settings: Settings, target: Target, *, gates_optimized: bool = False
) -> list[BuildSpec]:
    """The main launches under `vendor` come first. `gates_optimized` is for those alone."""
    if not target.has_cubins:
        return [BuildSpec(variant, VENDOR, True) for variant in subjects.launches]
    specs = []
    for variant in subjects.launches:
        gating = [VENDOR, *settings.pipelines]
        if gates_optimized and variant == MAIN:
            gating.append(OPTIMIZED)
        advisory = [] if settings.pipelines else [OPTIMIZED]
        specs += [BuildSpec(variant, pipeline, pipeline in gating) for pipeline in dict.fromkeys(gating + advisory)]
    return specs


def toolkit_of(job: Job, program: Program) -> str | None:
    given = {unit.cubin for unit in job.units if isinstance(unit, CubinUnit)}
    cuda = None if given.issuperset(code.cubin for code in program.codes) else job.compiler.nvcc.version
    return joined([cuda, *(unit.toolkit for unit in job.units if isinstance(unit, TritonUnit))])


def build_all(specs: list[BuildSpec], jobs: Mapping[str, Job], settings: Settings) -> list[Build]:
    pipelines = {spec.pipeline: pipeline_named(spec.pipeline, settings.own_pipelines) for spec in specs}
    tasks = list(dict.fromkeys((spec.variant, pipelines[spec.pipeline]) for spec in specs))
    products = dict(zip(tasks, in_parallel(lambda task: task[1].build(jobs[task[0]]), tasks), strict=True))
    builds = []
    for spec in specs:
        job, product = jobs[spec.variant], products[spec.variant, pipelines[spec.pipeline]]
        build = Build(
            spec.variant,
            spec.pipeline,
            spec.gating,
            product.program,
            product.fallback,
            toolkit=product.toolkit or toolkit_of(job, product.program),
            is_exact=product.is_exact,
            notes=product.left_alone,
            advice=product.advice,
            warnings=tuple(unset_constants(job)) if spec.pipeline == VENDOR else (),
        )
        builds.append(build)
    return builds


def vendor_build(launch: Launch, compiler: Compiler, hardware: Hardware) -> tuple[Workload, Program]:
    """One plain launch, outside any test."""
    kernel = launch.kernel
    unit = compiler.read(kernel.source, [kernel.name], hardware.arch)
    workload = bind({MAIN: [typed(launch, unit)]})
    site = Site(0, kernel.name, *workload.launches[MAIN])
    job = Job(compiler, [unit], [site], workload.buffers, hardware.sm_count)
    return workload, pipeline_named(VENDOR).build(job).program
