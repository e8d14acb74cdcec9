"""Which hardware a run builds for, and the device that each goes to."""

from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING

from pytest_gpuperf.devices.protocol import Device
from pytest_gpuperf.devices.without_gpu import CompileOnly, CpuDevice
from pytest_gpuperf.model.hardware import Hardware
from pytest_gpuperf.model.targets import DEFAULT_ARCH, target_of
from pytest_gpuperf.settings import Settings

if TYPE_CHECKING:
    from pytest_gpuperf.devices.cpu.device import Cpu


def choose_devices(
    settings: Settings, stored: Mapping[str, Hardware], gpu: Device | None, cpu: "Cpu | None"
) -> list[Device]:
    """`stored` is the hardware that has baselines. A test reads the outputs of the first device."""
    if gpu:
        others = [CompileOnly(Hardware.without_gpu(arch)) for arch in settings.arch if _never_runs(arch)]
        return [gpu, *others]
    devices: list[Device] = []
    for hardware in _hardware_to_compile_for(settings, stored):
        if cpu and not _never_runs(hardware.arch):
            devices.append(CpuDevice(hardware, cpu))
        else:
            devices.append(CompileOnly(hardware))
    return devices


def _never_runs(arch: str) -> bool:
    return target_of(arch).why_not_run is not None


def _hardware_to_compile_for(settings: Settings, stored: Mapping[str, Hardware]) -> list[Hardware]:
    known = sorted(stored.values(), key=lambda hardware: hardware.is_gpu)
    if settings.against and settings.against in stored:
        known = [stored[settings.against]]
    archs = list(settings.arch) or _archs_with_baselines(known, is_gating=settings.gating)
    chosen = []
    for arch in sorted(archs, key=_never_runs):
        # A launch that is sized to the card must come out as it did for the baseline.
        sm_count = next((hardware.sm_count for hardware in known if hardware.arch == arch), None)
        chosen.append(Hardware.without_gpu(arch, sm_count))
    return chosen


def _archs_with_baselines(known: Sequence[Hardware], *, is_gating: bool) -> list[str]:
    archs = sorted({hardware.arch for hardware in known if is_gating or not _never_runs(hardware.arch)})
    if all(map(_never_runs, archs)):  # which alone would check no result, and skip all CUDA
        archs.append(DEFAULT_ARCH)
    return archs
