"""The first stage: today's programs, the baseline that they face, and the results that are expected of them."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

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
from pytest_gpuperf.subjects.builds import Build, Plan, plan_builds
from pytest_gpuperf.subjects.jobs import BuildContext
from pytest_gpuperf.subjects.programs import programs_of
from pytest_gpuperf.subjects.recipes import with_recipe
from pytest_gpuperf.toolchain.compiler import Compiler
from pytest_gpuperf.verdicts import BuildReport, CallReport, Verdict
from pytest_gpuperf.workload.binding import MAIN, Workload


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
    recipe: RecipeMatch | None


class NotBuiltError(Exception):
    def __init__(self, report: CallReport) -> None:
        self.report = report


def build(request: Request, device: Device, compiler: Compiler, baselines: Baselines, settings: Settings) -> Built:
    hardware = device.hardware
    plans = plan_builds(request.subjects, settings, hardware.target, gates_optimized=bool(request.min_speedup))
    try:
        programs = programs_of(request.subjects, plans, BuildContext(settings, compiler, hardware), device)
    except (CompileError, DeviceFaultError) as error:
        raise NotBuiltError(_crashed(request, hardware, plans, error)) from None

    builds, builder = programs.builds, programs.builder
    baseline = baselines.find(request, builds[0].program, hardware)
    tuned = baselines.recipe(request, hardware, baseline) if builder else None
    if builder and tuned and tuned.recipe:
        builds = with_recipe(builds, tuned.recipe, tuned.path, request.test, builder)

    will_run = any(device.can_run(each.program) for each in builds)
    return Built(
        request,
        device,
        programs.workload,
        builds,
        programs.compiled_variants,
        builder.job if builder else None,
        expectations(request, programs.workload, will_run=will_run),
        baseline,
        baselines.own_entries(request, hardware, baseline),
        tuned,
    )


def _crashed(request: Request, hardware: Hardware, plans: list[Plan], error: GpuperfError) -> CallReport:
    if isinstance(error, DeviceFaultError):  # only the main subject has run
        plans = [Plan(MAIN, VENDOR, True)]
    elif isinstance(error, OwnPipelineError):
        plans = [plan for plan in plans if plan.pipeline == error.pipeline]
    crashed = Verdict.CRASHED.value
    builds = tuple(BuildReport(plan.name, crashed, plan.gating, failed=plan.gating) for plan in plans)
    return CallReport(request.test, request.name, hardware.name, crashed, builds, (str(error),))
