"""From the work of a launch to its time, in an SM's cycles. Only the order of two such times is ever used."""

import math
from collections import defaultdict
from dataclasses import dataclass, field

from pytest_gpuperf.model.occupancy import SCHEDULERS, block_limits
from pytest_gpuperf.model.targets import WARP, SmLimits


@dataclass(frozen=True)
class Rates:
    """Fitted to times on an H200 by benchmarks/cost_model.py. They make up for each other, so none is a measurement."""

    special_cycles: float = 2.41  # of an SM, for a warp's special function or conversion
    double_cycles: float = 0.784
    issue_rate: float = 2.15  # of the instructions that are counted, in a scheduler's cycle
    lone_warp_cycles: float = 0.908  # for each instruction, with no other warp to hide behind
    l2_bytes_per_cycle: float = 164.0  # for each SM
    store_cycles: float = 2.63  # for each line that a store touches
    partial_store_cycles: float = 0.414  # more, for each sector that it does not fill
    loaded_sector_cycles: float = 0.038  # for each that a load touches, as some are gone from the L1 cache by then
    code_cost: float = 0.347  # the share by which a thousand instructions in its code slow a kernel down
    dram_bytes_per_cycle: float = 24.4  # for each SM
    l2_bytes: float = 54.3e6  # that stay from one pass over them to the next
    l1_wait: float = 29.0
    l2_wait: float = 351.0
    dram_wait: float = 455.0
    sync_wait: float = 29.1
    block_cycles: float = 113.0  # of an SM, to start one
    block_wait: float = 247.0
    setup_instructions: float = 15.5  # to find a thread's indices and addresses
    overlap: float = 2.32  # the power of the norm that joins the limits: the larger, the more the worst counts
    launch_cycles: float = 22900.0


@dataclass
class Work:
    """Of an average warp, from its start to its end."""

    instructions: float = 0
    parted_instructions: float = 0  # those of them that a thread's copies run one after another
    specials: float = 0
    doubles: float = 0
    wavefronts: float = 0
    stored_lines: float = 0
    partial_sectors: float = 0  # that a store touches, and does not fill
    loaded_sectors: float = 0
    code: float = 0  # the instructions that are written out, however often each runs
    waits: float = 0  # for a batch of loads
    prefetched_waits: float = 0
    syncs: float = 0
    chain_cycles: float = 0  # of instructions that each need the one before
    registers: float = 0
    # Of a block: what each walk through a buffer touches, by the buffer's size and its position among the parameters.
    walks: dict[tuple[float, int], list[float]] = field(default_factory=lambda: defaultdict(list))
    loaded_bytes: float = 0  # by a block, from the L2 cache


@dataclass(frozen=True)
class Blocks:
    count: int
    threads: int
    shared_bytes: int = 0


Parts = list[tuple[Work, Blocks]]  # a launch's blocks, by their kind


@dataclass(frozen=True)
class Card:
    sm_count: int
    sm: SmLimits
    rates: Rates = Rates()

    def resident_blocks(self, launch: Blocks, registers: float) -> int:
        """That an SM can hold."""
        limits = block_limits(self.sm, launch.threads, math.ceil(registers), launch.shared_bytes)
        return max(1, min(limits.values()))

    def _dram_bytes(self, work: Work, launch: Blocks, resident: float) -> float:
        """A later walk through the same bytes finds them in the L2 cache, if all that blocks have in use fits there."""
        in_use = sum(min(size, max(walks) * resident * self.sm_count) for (size, _), walks in work.walks.items())
        missed = in_use**2 / (in_use**2 + self.rates.l2_bytes**2)
        total = 0.0
        for (size, _), walks in work.walks.items():
            touched = sum(min(size, walk * launch.count) for walk in walks)
            total += min(size, touched) + missed * max(0, touched - size)
        return total

    def limits(self, work: Work, launch: Blocks) -> list[float]:
        """The cycles that each unit needs, and those that the warps take by waiting alone."""
        rates, warps = self.rates, math.ceil(launch.threads / WARP)
        blocks = math.ceil(launch.count / self.sm_count)  # on the busiest SM
        resident = min(blocks, self.resident_blocks(launch, work.registers))
        dram_bytes = self._dram_bytes(work, launch, resident)
        instructions = work.instructions + rates.setup_instructions

        waits = max(work.waits + work.prefetched_waits, 1)
        l2_lines, dram_lines = work.loaded_bytes / 128, dram_bytes / launch.count / 128
        wait = rates.l1_wait + rates.l2_wait * min(1, l2_lines / waits) + rates.dram_wait * min(1, dram_lines / waits)
        busy = max(instructions * rates.lone_warp_cycles, work.chain_cycles) + work.syncs * rates.sync_wait
        alone = work.waits * wait + self._joined([busy, work.prefetched_waits * wait]) + rates.block_wait
        sector_cycles = work.stored_lines * rates.store_cycles + work.partial_sectors * rates.partial_store_cycles
        sector_cycles += work.loaded_sectors * rates.loaded_sector_cycles
        return [
            math.ceil(blocks * warps / SCHEDULERS) * instructions / rates.issue_rate,
            blocks * warps * max(work.specials * rates.special_cycles, work.doubles * rates.double_cycles),
            blocks * warps * work.wavefronts,
            blocks * (work.loaded_bytes / rates.l2_bytes_per_cycle + warps * sector_cycles),
            dram_bytes / self.sm_count / rates.dram_bytes_per_cycle,
            blocks * rates.block_cycles,
            (blocks / resident + math.ceil(blocks / resident)) / 2 * alone,
        ]

    def _joined(self, limits: list[float]) -> float:
        return float(sum(limit**self.rates.overlap for limit in limits) ** (1 / self.rates.overlap))

    def cycles(self, *parts: tuple[Work, Blocks]) -> float:
        """Of a launch whose blocks are of several kinds."""
        *units, waiting = zip(*(self.limits(work, launch) for work, launch in parts), strict=True)
        slowdown = 1 + self.rates.code_cost * sum(work.code for work, _ in parts) / 1000
        return slowdown * self._joined([*map(sum, units), max(waiting)]) + self.rates.launch_cycles
