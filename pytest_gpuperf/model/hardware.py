"""What baselines are kept apart by."""

import re
from dataclasses import dataclass

from pytest_gpuperf.model.targets import Target, target_of

NO_GPU = "no-gpu"


@dataclass(frozen=True)
class Hardware:
    model: str  # as CUDA reports it, which for a MIG slice includes the profile
    arch: str
    sm_count: int

    @classmethod
    def without_gpu(cls, arch: str, sm_count: int | None = None) -> "Hardware":
        return cls(NO_GPU, arch, sm_count or target_of(arch).usual_sm_count)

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
    def target(self) -> Target:
        return target_of(self.arch)
