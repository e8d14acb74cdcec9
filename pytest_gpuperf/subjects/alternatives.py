"""The programs that may run in a build's place once it ships: @triton.autotune picks a configuration only then."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass

from pytest_gpuperf.errors import CompileError, InputError
from pytest_gpuperf.model.program import Program
from pytest_gpuperf.pipelines.protocol import Job
from pytest_gpuperf.pipelines.vendor import Vendor
from pytest_gpuperf.subjects.jobs import BuildContext
from pytest_gpuperf.subjects.limits import check_launchable
from pytest_gpuperf.toolchain.tools import in_parallel
from pytest_gpuperf.toolchain.triton.reader import is_skipped_by_autotune
from pytest_gpuperf.toolchain.units import TritonUnit
from pytest_gpuperf.workload.binding import Workload
from pytest_gpuperf.workload.kernel import Launch
from pytest_gpuperf.workload.triton_call import CONFIG


@dataclass(frozen=True)
class Alternative:
    """It must be right, but is neither timed nor stored."""

    label: str
    program: Program | None
    why_not_built: str | None = None


def alternatives_of(
    launches: Sequence[Launch], job: Job, workload: Workload, context: BuildContext
) -> tuple[Alternative, ...]:
    """One for each configuration of each kernel, with the other kernels as they are in `job`.

    Raises CompileError for one that would stop Triton's autotuner too.
    """
    offering: dict[tuple[str, str], set[Launch]] = defaultdict(set)  # by kernel and configuration
    for launch, site in zip(launches, job.sites, strict=True):
        unit = job.units[site.unit]
        if isinstance(unit, TritonUnit) and len(unit.configs) > 1:
            for config in unit.configs:
                offering[site.kernel, config].add(launch)

    def build(choice: tuple[str, str]) -> Alternative:
        kernel, config = choice
        label = f"{kernel} with @triton.autotune's configuration {config}"
        configured = [each.choosing({CONFIG: config}) if each in offering[choice] else each for each in launches]
        try:
            program = Vendor().build(context.job_on(workload, configured)).program
            check_launchable(program, context.hardware)
        except (CompileError, InputError) as error:
            if isinstance(error, CompileError) and not is_skipped_by_autotune(error):
                raise CompileError(f"{label}: {error}") from None
            return Alternative(label, None, str(error))
        if any(launch.triton and launch.triton.grid is None for launch in offering[choice]):
            label += ", on a grid that is the same for every configuration"
        return Alternative(label, program)

    return tuple(in_parallel(build, list(offering)))
