"""What baselines are kept apart by."""

import math
import re
from dataclasses import dataclass

from pytest_gpuperf.settings import AMD_ARCH, is_amd

NO_GPU = "no-gpu"
DEFAULT_ARCH = "sm_90"  # with no card and no baseline to ask
SM_REGISTERS, WARP = 65536, 32
AMD_WAVE, _AMD_SHARED_BYTES = 64, 65536
# With no card and no baseline to ask, launches are sized for each architecture's best-known card.
_USUAL_SM_COUNTS = {"sm_75": 40, "sm_80": 108, "sm_86": 82, "sm_89": 128, "sm_100": 148, "sm_120": 170, AMD_ARCH: 304}
_H100_SM_COUNT = 132


@dataclass(frozen=True)
class SmLimits:
    threads: int
    blocks: int
    shared_kb: int
    reserved_bytes: int = 1024  # of shared memory, which the system takes for each block
    shared_step_bytes: int = 128


# For other architectures, CUDA's own refusal of a launch has to do, and occupancy is unknown.
SM_LIMITS = {
    "sm_75": SmLimits(1024, 16, 64, 0, 256),
    "sm_80": SmLimits(2048, 32, 164),
    "sm_86": SmLimits(1536, 16, 100),
    "sm_87": SmLimits(1536, 16, 164),
    "sm_89": SmLimits(1536, 24, 100),
    "sm_90": SmLimits(2048, 32, 228),
    "sm_100": SmLimits(2048, 32, 228),
    "sm_120": SmLimits(1536, 24, 100),
}


def block_registers(per_thread: int, threads: int) -> int:
    """Registers are handed out to whole warps, eight a thread at a time."""
    return math.ceil(max(per_thread, 1) / 8) * 8 * math.ceil(threads / WARP) * WARP


@dataclass(frozen=True)
class Hardware:
    model: str  # as CUDA reports it, which for a MIG slice includes the profile
    arch: str
    sm_count: int

    @classmethod
    def without_gpu(cls, arch: str, sm_count: int | None = None) -> "Hardware":
        return cls(NO_GPU, arch, sm_count or _USUAL_SM_COUNTS.get(arch, _H100_SM_COUNT))

    @property
    def is_gpu(self) -> bool:
        return self.model != NO_GPU

    @property
    def name(self) -> str:
        if not self.is_gpu:
            return f"{NO_GPU}-{self.arch}"
        words = re.findall(r"[a-z0-9.]+", self.model.lower().removeprefix("nvidia"))
        return "-".join([*words, f"{self.sm_count}sm"])

    @property
    def max_shared_bytes(self) -> int | None:
        if is_amd(self.arch):
            return _AMD_SHARED_BYTES
        sm = SM_LIMITS.get(self.arch)
        return sm.shared_kb * 1024 - sm.reserved_bytes if sm else None
