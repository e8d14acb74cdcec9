"""How many of a launch's blocks an SM holds at once, by the rules of the toolkit's cuda_occupancy.h."""

import math
from dataclasses import dataclass

from pytest_gpuperf.workload.hardware import SM_LIMITS, SM_REGISTERS, WARP, block_registers
from pytest_gpuperf.workload.program import Step

# An SM's registers are split among its four schedulers, and a warp lives on one.
_SCHEDULERS = 4


@dataclass(frozen=True)
class Occupancy:
    blocks: int
    share: float  # of the threads that an SM can hold
    limit: str

    def __str__(self) -> str:
        return f"{self.share:.0%} ({self.blocks} block{'s' * (self.blocks != 1)} an SM, limited by {self.limit})"


def occupancy(step: Step, arch: str) -> Occupancy | None:
    """None for an architecture whose limits are not known."""
    sm = SM_LIMITS.get(arch)
    if sm is None:
        return None
    warps = math.ceil(math.prod(step.call.block) / WARP)
    shared_bytes = step.code.shared_bytes + step.call.shared_mem + sm.reserved_bytes
    shared_bytes = math.ceil(shared_bytes / sm.shared_step_bytes) * sm.shared_step_bytes
    limits = {
        "threads": sm.threads // WARP // warps,
        "the number of blocks": sm.blocks,
        "registers": SM_REGISTERS // _SCHEDULERS // block_registers(step.code.registers, WARP) * _SCHEDULERS // warps,
        "shared memory": sm.shared_kb * 1024 // max(shared_bytes, 1),
    }
    limit = min(limits, key=limits.__getitem__)
    return Occupancy(limits[limit], limits[limit] * warps * WARP / sm.threads, limit)
