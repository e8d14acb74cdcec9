"""How many of a launch's blocks an SM holds at once, by the rules of the toolkit's cuda_occupancy.h."""

import math
from dataclasses import dataclass

from pytest_gpuperf.model.steps import KernelLaunch
from pytest_gpuperf.model.targets import SM_REGISTERS, WARP, block_registers, target_of

# An SM's registers are split among its four schedulers, and a warp lives on one.
_SCHEDULERS = 4


@dataclass(frozen=True)
class Occupancy:
    blocks: int
    share: float  # of the threads that an SM can hold
    limit: str

    def __str__(self) -> str:
        noun = "block" if self.blocks == 1 else "blocks"
        return f"{self.share:.0%} ({self.blocks} {noun} an SM, limited by {self.limit})"


def occupancy(launch: KernelLaunch, arch: str) -> Occupancy | None:
    """None for an architecture whose limits are not known."""
    sm = target_of(arch).sm
    if sm is None:
        return None
    warps = math.ceil(math.prod(launch.call.block) / WARP)
    shared_bytes = launch.code.shared_bytes + launch.call.shared_mem + sm.reserved_bytes
    shared_bytes = math.ceil(shared_bytes / sm.shared_step_bytes) * sm.shared_step_bytes
    limits = {
        "threads": sm.threads // WARP // warps,
        "the number of blocks": sm.blocks,
        "registers": SM_REGISTERS // _SCHEDULERS // block_registers(launch.code.registers, WARP) * _SCHEDULERS // warps,
        "shared memory": sm.shared_kb * 1024 // max(shared_bytes, 1),
    }
    limit = min(limits, key=limits.__getitem__)
    return Occupancy(limits[limit], limits[limit] * warps * WARP / sm.threads, limit)
