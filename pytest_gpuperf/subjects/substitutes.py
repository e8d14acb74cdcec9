"""Where the CPU cannot run a target's code, the same launches built for another target are checked in its place."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

from pytest_gpuperf.devices.protocol import Device
from pytest_gpuperf.errors import CompileError, InputError
from pytest_gpuperf.model.hardware import Hardware
from pytest_gpuperf.model.program import Program
from pytest_gpuperf.pipelines.protocol import Job
from pytest_gpuperf.pipelines.vendor import Vendor
from pytest_gpuperf.subjects.alternatives import Alternative, alternatives_of
from pytest_gpuperf.subjects.jobs import BuildContext
from pytest_gpuperf.subjects.limits import check_launchable
from pytest_gpuperf.toolchain.preprocess import users_spans
from pytest_gpuperf.toolchain.units import NvrtcUnit, SourceUnit, Unit
from pytest_gpuperf.workload.binding import Workload
from pytest_gpuperf.workload.kernel import Launch

# The lifter knows these best. The first has more of what later code needs, and the second less that may be refused.
_ARCHS = ("sm_90", "sm_80")


@dataclass(frozen=True)
class Substitute:
    arch: str
    program: Program
    note: str
    doubt: str | None  # why a failure of it may say nothing of the target's own code


def substitute_for(
    launches: Sequence[Launch], job: Job, reason: str, workload: Workload, context: BuildContext, device: Device
) -> tuple[Substitute, tuple[Alternative, ...]] | None:
    """With its own alternatives. `reason` is why the code of `job` does not lift."""
    own = context.hardware
    for arch in (arch for arch in _ARCHS if arch != own.arch):
        other = replace(context, hardware=Hardware.without_gpu(arch, own.sm_count))
        try:
            other_job = other.job_on(workload, launches)
            program = Vendor().build(other_job).program
            check_launchable(program, other.hardware)
            if not device.can_run(program):
                continue
            alternatives = alternatives_of(launches, other_job, workload, other)
        except (CompileError, InputError):  # the source is not for that target
            continue
        note = f"its {arch} build was checked instead, which cannot show a fault in code for {own.arch} alone. {reason}"
        doubt = None
        if list(map(_users_code, job.units)) != list(map(_users_code, other_job.units)):
            doubt = f"{reason}. Its {arch} build fails, but is made of other lines, which may be only a stub"
        return Substitute(arch, program, note, doubt), alternatives
    return None


def _users_code(unit: Unit) -> object:
    """As far as `#if __CUDA_ARCH__` can change it. NVRTC does not show its lines, so they count as changed."""
    if isinstance(unit, SourceUnit):
        return [unit.source.text[start:end].split() for start, end in users_spans(unit.source.text)]
    return unit.flags if isinstance(unit, NvrtcUnit) else None
