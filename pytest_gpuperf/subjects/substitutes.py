"""Where the CPU cannot run a target's code, the same launches built for another target are checked in its place."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

from pytest_gpuperf.devices.protocol import Device
from pytest_gpuperf.devices.without_gpu import CpuDevice
from pytest_gpuperf.errors import CompileError, InputError
from pytest_gpuperf.model.hardware import Hardware
from pytest_gpuperf.model.program import Program
from pytest_gpuperf.pipelines.vendor import Vendor
from pytest_gpuperf.sass.screening import writes_memory
from pytest_gpuperf.subjects.alternatives import Alternative, alternatives_of
from pytest_gpuperf.subjects.jobs import BuildContext
from pytest_gpuperf.subjects.limits import check_launchable
from pytest_gpuperf.workload.binding import Workload
from pytest_gpuperf.workload.kernel import Launch

# The lifter knows these best. The first has more of what later code needs, and the second less that may be refused.
_ARCHS = ("sm_90", "sm_80")


@dataclass(frozen=True)
class Substitute:
    arch: str
    program: Program
    alternatives: tuple[Alternative, ...]
    note: str


def substitute_for(
    program: Program, launches: Sequence[Launch], workload: Workload, context: BuildContext, device: Device
) -> Substitute | None:
    if not isinstance(device, CpuDevice):
        return None
    reason, own = device.cpu.why_not_lifted(program), context.hardware
    if reason is None:
        return None
    for arch in (arch for arch in _ARCHS if arch != own.arch):
        other = replace(context, hardware=Hardware.without_gpu(arch, own.sm_count))
        try:
            job = other.job_on(workload, launches)
            built = Vendor().build(job).program
            check_launchable(built, other.hardware)
            if not device.can_run(built) or _has_a_stub(built, context):
                continue
            alternatives = alternatives_of(launches, job, workload, other)
        except (CompileError, InputError):  # the source is not for that target
            continue
        note = f"its {arch} build was checked instead, which cannot show a fault in code for {own.arch} alone. {reason}"
        return Substitute(arch, built, alternatives, note)
    return None


def _has_a_stub(program: Program, context: BuildContext) -> bool:
    """Under `#if __CUDA_ARCH__`, a kernel may be empty for other targets, or only trap. That says nothing of it."""
    return not all(writes_memory(launch.code, context.compiler.cache_dir) for launch in program.launches)
