"""The first stage: today's programs, the baseline that they face, and the results that are expected of them."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING

from pytest_gpuperf.baselines.format import Entry
from pytest_gpuperf.baselines.lookup import BaselineMatch
from pytest_gpuperf.devices.protocol import Device
from pytest_gpuperf.errors import CompileError, DeviceFaultError, GpuperfError, OwnPipelineError
from pytest_gpuperf.gate.baselines import Baselines, RecipeMatch
from pytest_gpuperf.gate.expect import Expectation, expectations
from pytest_gpuperf.gate.request import Request
from pytest_gpuperf.model.hardware import Hardware
from pytest_gpuperf.pipelines import VENDOR
from pytest_gpuperf.pipelines.protocol import Job
from pytest_gpuperf.settings import Settings
from pytest_gpuperf.subjects.builds import Build, BuildSpec, builds_wanted
from pytest_gpuperf.subjects.jobs import BuildContext
from pytest_gpuperf.subjects.programs import programs_of
from pytest_gpuperf.toolchain.compiler import Compiler
from pytest_gpuperf.verdicts import BuildReport, CallReport, Verdict
from pytest_gpuperf.workload.binding import MAIN, Workload

if TYPE_CHECKING:
    from pytest_gpuperf.subjects.recipes import Builder


@dataclass(frozen=True)
class Built:
    request: Request
    device: Device
    workload: Workload
    builds: Sequence[Build]  # the main subject's vendor build comes first
    compiled_variants: frozenset[str]  # those that other pipelines could build too
    job: Job | None  # of the main subject, if we compiled it
    expectations: Mapping[str, Expectation]
    baseline: BaselineMatch
    own_entries: Mapping[str, Entry]  # what an update starts from
    recipes: RecipeMatch | None = None


class NotBuiltError(Exception):
    def __init__(self, report: CallReport) -> None:
        self.report = report


def build(request: Request, device: Device, compiler: Compiler, baselines: Baselines, settings: Settings) -> Built:
    hardware = device.hardware
    specs = builds_wanted(request.subjects, settings, hardware.target, gates_optimized=bool(request.min_speedup))
    subjects, context = request.subjects, BuildContext(settings, compiler, hardware)
    try:
        programs = programs_of(subjects, specs, context, device)
    except (CompileError, DeviceFaultError) as error:
        raise NotBuiltError(_crashed(request, hardware, specs, error)) from None

    builds, job = programs.builds, programs.job
    baseline = baselines.find(request, builds[0].program, hardware)
    will_run = any(device.can_run(each.checked_program) for each in builds)
    built = Built(
        request=request,
        device=device,
        workload=programs.workload,
        builds=builds,
        compiled_variants=programs.compiled_variants,
        job=job,
        expectations=expectations(request, programs.workload, will_run=will_run),
        baseline=baseline,
        own_entries=baselines.own_entries(request, hardware, baseline),
    )
    if job is None:
        return built

    def builder() -> "Builder":
        from pytest_gpuperf.subjects.recipes import Builder

        return Builder(context, programs.workload, job, subjects.tunable, subjects.launches[MAIN])

    return with_stored_recipe(built, baselines, builder)


def with_stored_recipe(built: Built, baselines: Baselines, builder: Callable[[], "Builder"]) -> Built:
    """A builder imports every pipeline, so it is made only if the call has a recipe."""
    recipes = baselines.recipes(built.request, built.device.hardware, built.baseline)
    if recipes is None or recipes.for_call is None:
        return replace(built, recipes=recipes)
    from pytest_gpuperf.subjects.recipes import with_recipe

    builds = with_recipe(list(built.builds), recipes.for_call, recipes.path, built.request.test, builder())
    return replace(built, builds=builds, recipes=recipes)


def _crashed(request: Request, hardware: Hardware, specs: list[BuildSpec], error: GpuperfError) -> CallReport:
    if isinstance(error, DeviceFaultError):  # only the main subject has run
        specs = [BuildSpec(MAIN, VENDOR, True)]
    elif isinstance(error, OwnPipelineError):
        specs = [spec for spec in specs if spec.pipeline == error.pipeline]
    crashed = Verdict.CRASHED.value
    builds = tuple(BuildReport(spec.name, crashed, spec.gating, failed=spec.gating) for spec in specs)
    return CallReport(request.test, request.name, hardware.name, crashed, builds, (str(error),))
