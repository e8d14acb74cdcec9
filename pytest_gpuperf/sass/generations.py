"""What differs between the architectures that the lifter reads, beyond the instructions that each has."""

from collections.abc import Mapping
from dataclasses import dataclass, replace

from pytest_gpuperf.errors import LiftError


@dataclass(frozen=True)
class ClusterWords:
    """Where constant bank 0 describes a cluster. The first three have a word for each axis."""

    sizes_at: int
    reciprocals_at: int  # of the sizes, as floats
    counts_at: int  # of the clusters in the grid
    blocks_at: int
    is_launched_at: int  # 1 in a launch with clusters


@dataclass(frozen=True)
class Generation:
    # Offsets in constant bank 0, where the driver describes the launch.
    registers: Mapping[int, str]  # PTX's special registers
    windows: Mapping[int, str]  # the generic address at which a space starts
    stack_pointer_at: int
    clusters: ClusterWords | None = None
    cache_policy_at: int | None = None  # of the accesses to global memory that ask for none
    lists_whole_warps: bool = False  # whether the cubin tells which `.sync` instructions are for all lanes
    has_generic_reductions: bool = False  # else RED is for global memory
    scopes_weak_accesses: bool = False  # whether an access that is not .STRONG shows a scope too, which means nothing
    hints_at_like_addresses: bool = False  # whether .U may say that all lanes' addresses are alike


def _sizes(block_at: int, grid_at: int) -> dict[int, str]:
    starts = {"ntid": block_at, "nctaid": grid_at}
    return {start + 4 * index: f"{name}.{axis}" for name, start in starts.items() for index, axis in enumerate("xyz")}


def _workspace(at: int) -> dict[int, str]:
    """The high and the low word of the address at which a cooperative launch's blocks meet."""
    return {at: "envreg1", at + 4: "envreg2"}


_AMPERE = Generation(
    registers=_sizes(0x0, 0xC) | _workspace(0x8C) | {0x2C: "dynamic_smem_size"},
    windows={0x18: "shared", 0x20: "local"},
    stack_pointer_at=0x28,
)
_TURING = replace(_AMPERE, scopes_weak_accesses=True, hints_at_like_addresses=True)
_HOPPER = Generation(
    registers=_sizes(0x0, 0xC) | _workspace(0x44) | {0x2C: "dynamic_smem_size"},
    windows={0x18: "shared", 0x20: "local", 0x198: "parameter"},
    stack_pointer_at=0x28,
    clusters=ClusterWords(0x144, 0x150, 0x15C, 0x188, 0x140),
    cache_policy_at=0x208,
    lists_whole_warps=True,
    has_generic_reductions=True,
)
_BLACKWELL = replace(
    _HOPPER,
    registers=_sizes(0x360, 0x370) | _workspace(0x254) | {0x2AC: "dynamic_smem_size"},
    windows={0x2F8: "local", 0x348: "parameter"},
    stack_pointer_at=0x37C,
    clusters=ClusterWords(0x2A0, 0x2B0, 0x2C0, 0x2CC, 0x36C),
    cache_policy_at=0x358,
)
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
