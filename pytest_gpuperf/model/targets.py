"""One table of facts for each architecture. Code elsewhere asks a `Target`, and never tests an architecture's name."""

import math
import re
from dataclasses import dataclass, replace

DEFAULT_ARCH = "sm_90"  # with no card and no baseline to ask
CUDA, TRITON = "CUDA", "Triton"  # the languages that kernels are written in
SM_REGISTERS, WARP = 65536, 32
# Every card with clusters runs this many blocks in one. A kernel must ask for more.
PORTABLE_CLUSTER_BLOCKS = 8
RANK_SHIFT = 24  # a shared address has its block's rank in the cluster from this bit on
_FIRST_WITH_CLUSTERS = 90


@dataclass(frozen=True)
class SmLimits:
    threads: int
    blocks: int
    shared_kb: int
    reserved_bytes: int = 1024  # of shared memory, which the system takes for each block
    shared_step_bytes: int = 128


@dataclass(frozen=True)
class Target:
    arch: str
    usual_sm_count: int = 132  # of its best-known card, for sizing launches with no card and no baseline to ask
    sm: SmLimits | None = None  # if unknown, so is occupancy, and CUDA's own refusal of a launch has to do
    block_shared_bytes: int | None = None
    cluster_blocks: int = 1  # the most in a cluster
    has_tma: bool = False
    tensor_memory_columns: int | None = None
    prefetch_sizes_bytes: tuple[int, ...] = (64, 128, 256)  # that a load may ask the L2 cache for
    maker: str = "NVIDIA"
    warp_threads: int = WARP
    languages: tuple[str, ...] = (CUDA, TRITON)
    triton_backend: str = "cuda"
    has_cubins: bool = True  # which every pipeline but the vendor's needs, as do the lifter and the launch checks
    why_not_run: str | None = None  # if no device can run its code


_HOPPER_OR_LATER = Target("", cluster_blocks=16, has_tma=True)
_B200 = Target("sm_100", 148, SmLimits(2048, 32, 228), 232_448, 16, has_tma=True, tensor_memory_columns=512)
_RTX_5090 = Target("sm_120", 170, SmLimits(1536, 24, 100), 101_376, cluster_blocks=8, has_tma=True)
# Where an entry has 132 SMs but is not sm_90, that is the default, which stored launches may have been sized by.
_KNOWN = (
    Target("sm_75", 40, SmLimits(1024, 16, 64, 0, 256), 65_536, prefetch_sizes_bytes=(64, 128)),
    Target("sm_80", 108, SmLimits(2048, 32, 164), 166_912),
    Target("sm_86", 82, SmLimits(1536, 16, 100), 101_376),
    Target("sm_87", 132, SmLimits(1536, 16, 164), 166_912),
    Target("sm_88", 132, SmLimits(1536, 16, 100), 101_376),
    Target("sm_89", 128, SmLimits(1536, 24, 100), 101_376),
    Target("sm_90", 132, SmLimits(2048, 32, 228), 232_448, cluster_blocks=16, has_tma=True),
    _B200,
    replace(_B200, arch="sm_103", usual_sm_count=132),
    replace(_B200, arch="sm_110", usual_sm_count=132, sm=SmLimits(1536, 24, 228)),
    _RTX_5090,
    replace(_RTX_5090, arch="sm_121", usual_sm_count=132),
    Target(
        "gfx942",  # MI300X
        usual_sm_count=304,
        block_shared_bytes=65_536,
        maker="AMD",
        warp_threads=64,
        languages=(TRITON,),
        triton_backend="hip",
        has_cubins=False,
        why_not_run="code for AMD's cards is only compiled and compared, never run or timed",
    ),
)
TARGETS = {target.arch: target for target in _KNOWN}


def is_arch(text: str) -> bool:
    return text in TARGETS or bool(re.fullmatch(r"sm_[0-9]{2,3}", text))


def target_of(arch: str) -> Target:
    """An NVIDIA architecture that is not in the table still compiles and runs, with its limits left to CUDA."""
    if arch in TARGETS:
        return TARGETS[arch]
    if int(arch.removeprefix("sm_")) >= _FIRST_WITH_CLUSTERS:
        return replace(_HOPPER_OR_LATER, arch=arch)
    return Target(arch)


def is_in_family(sm: int, first_sm: int) -> bool:
    """Whether `sm` runs code for `first_sm`, unless that uses the features of one architecture, as sm_100a does."""
    return sm // 10 == first_sm // 10 and sm >= first_sm


def block_registers(per_thread: int, threads: int) -> int:
    """Registers are handed out to whole warps, eight a thread at a time."""
    return math.ceil(max(per_thread, 1) / 8) * 8 * math.ceil(threads / WARP) * WARP
