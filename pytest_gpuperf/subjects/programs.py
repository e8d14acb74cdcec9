"""From subjects of any kind to their builds."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

from pytest_gpuperf.devices.protocol import Device
from pytest_gpuperf.pipelines import VENDOR
from pytest_gpuperf.pipelines.protocol import Job
from pytest_gpuperf.subjects.alternatives import alternatives_of
from pytest_gpuperf.subjects.builds import Build, BuildSpec, build_all
from pytest_gpuperf.subjects.callables import callable_builds, returned_outputs
from pytest_gpuperf.subjects.captured import workload_of
from pytest_gpuperf.subjects.given import Subjects
from pytest_gpuperf.subjects.jobs import BuildContext
from pytest_gpuperf.subjects.limits import check_launchable
from pytest_gpuperf.subjects.substitutes import substitute_for
from pytest_gpuperf.workload.binding import MAIN, Workload
from pytest_gpuperf.workload.kernel import Launch


@dataclass(frozen=True)
class Programs:
    workload: Workload
    builds: list[Build]  # in the order of the variants, and so with the main subject's vendor build first
    compiled_variants: frozenset[str]  # those that other pipelines could build too
    job: Job | None  # of the main subject, if we compile it


def programs_of(subjects: Subjects, specs: list[BuildSpec], context: BuildContext, device: Device) -> Programs:
    """Raises CompileError, or DeviceFaultError from the run that was to show a callable's outputs."""
    if subjects.captured:
        vendor = Build(MAIN, VENDOR, True, subjects.captured.program, fallback=None, toolkit=None)
        return Programs(workload_of(subjects.captured), [vendor], frozenset(), None)
    settings = context.settings
    returned = returned_outputs(subjects, device, settings.timeout_s)
    workload, jobs = context.jobs(subjects.launches, device.memory_bytes, subjects.callables, returned)
    builds = build_all(specs, jobs, settings)
    for index, build in enumerate(builds):
        if build.pipeline == VENDOR or build.pipeline in settings.own_pipelines:
            check_launchable(build.program, context.hardware)
        if build.pipeline == VENDOR and device.checks_on:
            launches, job = subjects.launches[build.variant], jobs[build.variant]
            builds[index] = _with_other_checks(build, launches, job, workload, context, device)
    builds += callable_builds(subjects, workload)
    builds.sort(key=lambda build: subjects.variants.index(build.variant))
    return Programs(workload, builds, frozenset(jobs), jobs.get(MAIN))


def _with_other_checks(
    build: Build, launches: Sequence[Launch], job: Job, workload: Workload, context: BuildContext, device: Device
) -> Build:
    build = replace(build, alternatives=alternatives_of(launches, job, workload, context))
    reason = device.why_not_lifted(build.program)
    if reason and (found := substitute_for(launches, job, reason, workload, context, device)):
        substitute, alternatives = found
        return replace(build, substitute=substitute, alternatives=alternatives)
    return build
