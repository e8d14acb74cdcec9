"""How many of a launch's blocks an SM holds at once, by the rules of the toolkit's cuda_occupancy.h."""

import math
from dataclasses import dataclass

from pytest_gpuperf.model.steps import KernelLaunch
from pytest_gpuperf.model.targets import SM_REGISTERS, WARP, SmLimits, block_registers, target_of

# An SM's registers are split among its four schedulers, and a warp lives on one.
SCHEDULERS = 4


@dataclass(frozen=True)
class Occupancy:
    blocks: int
    share: float  # of the threads that an SM can hold
    limit: str

    def __str__(self) -> str:
        noun = "block" if self.blocks == 1 else "blocks"
        return f"{self.share:.0%} ({self.blocks} {noun} an SM, limited by {self.limit})"


def block_limits(sm: SmLimits, threads: int, registers: int, shared_bytes: int) -> dict[str, int]:
    """The blocks that each of an SM's resources has room for."""
    warps = math.ceil(threads / WARP)
    taken_bytes = math.ceil((shared_bytes + sm.reserved_bytes) / sm.shared_step_bytes) * sm.shared_step_bytes
    return {
        "threads": sm.threads // WARP // warps,
        "the number of blocks": sm.blocks,
        "registers": SM_REGISTERS // SCHEDULERS // block_registers(registers, WARP) * SCHEDULERS // warps,
        "shared memory": sm.shared_kb * 1024 // max(taken_bytes, 1),
    }


def occupancy(launch: KernelLaunch, arch: str) -> Occupancy | None:
    """None for an architecture whose limits are not known."""
    sm = target_of(arch).sm
    if sm is None:
        return None
    threads = math.prod(launch.call.block)
    limits = block_limits(sm, threads, launch.code.registers, launch.code.shared_bytes + launch.call.shared_mem)
    limit = min(limits, key=limits.__getitem__)
    warps = limits[limit] * math.ceil(threads / WARP)
    return Occupancy(limits[limit], warps * WARP / sm.threads, limit)
