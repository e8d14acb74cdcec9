"""What differs between the architectures that the lifter reads, beyond the instructions that each has."""

from collections.abc import Mapping
from dataclasses import dataclass, replace

from pytest_gpuperf.errors import LiftError


@dataclass(frozen=True)
class Generation:
    # Offsets in constant bank 0, where the driver describes the launch.
    registers: Mapping[int, str]  # PTX's special registers
    windows: Mapping[int, str]  # the generic address at which a space starts
    stack_pointer_at: int
    reserves_shared_memory: bool = False  # then a kernel's own starts after the system's
    lists_whole_warps: bool = False  # whether the cubin tells which `.sync` instructions are for all lanes
    has_generic_reductions: bool = False  # else RED is for global memory
    scopes_weak_accesses: bool = False  # whether an access that is not .STRONG shows a scope too, which means nothing


def _sizes(block_at: int, grid_at: int) -> dict[int, str]:
    starts = {"ntid": block_at, "nctaid": grid_at}
    return {start + 4 * index: f"{name}.{axis}" for name, start in starts.items() for index, axis in enumerate("xyz")}


_AMPERE = Generation(_sizes(0x0, 0xC) | {0x2C: "dynamic_smem_size"}, {0x18: "shared", 0x20: "local"}, 0x28)
_TURING = replace(_AMPERE, scopes_weak_accesses=True)
_HOPPER = replace(_AMPERE, reserves_shared_memory=True, lists_whole_warps=True, has_generic_reductions=True)
_BLACKWELL = replace(_HOPPER, registers=_sizes(0x360, 0x370), windows={0x2F8: "local"}, stack_pointer_at=0x37C)
GENERATIONS = {
    75: _TURING,
    **dict.fromkeys((80, 86, 87, 89), _AMPERE),
    90: _HOPPER,
    **dict.fromkeys((100, 103, 120, 121), _BLACKWELL),
}


def generation_of(sm: int) -> Generation:
    if sm not in GENERATIONS:
        raise LiftError(f"it is for sm_{sm}, and only sm_{', sm_'.join(map(str, GENERATIONS))} are understood")
    return GENERATIONS[sm]
