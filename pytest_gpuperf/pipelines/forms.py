"""The ways to finish a specialized kernel's PTX: how many blocks to merge, and how many an SM is to hold."""

import math
from dataclasses import dataclass

from pytest_gpuperf.errors import InputError
from pytest_gpuperf.model.steps import Dim3
from pytest_gpuperf.model.targets import SM_REGISTERS, block_registers
from pytest_gpuperf.pipelines.hints import with_cache_policy, with_register_cap, with_resident_blocks
from pytest_gpuperf.pipelines.merge import Merger, merger_for
from pytest_gpuperf.pipelines.spilling import with_shared_spills
from pytest_gpuperf.pipelines.tweaks import Tweaks

# Left alone, ptxas squeezes a simple kernel into 32 registers to fit the most threads, and so keeps
# few loads in flight. Half the threads with twice the registers hide more latency.
_REGISTERS, _MERGED_REGISTERS = 64, 128
MOST_RESIDENT_BLOCKS = 16  # every architecture holds this many
# After merging, each SM still needs this much work, or idle SMs cost more than the loads saved.
_FEWEST_BLOCKS_PER_SM, _FEWEST_THREADS_PER_SM = 3, 768
_MERGES_TRIED = 3
UNMERGED = (1, 1, 1)


@dataclass(frozen=True)
class Form:
    ptx: str
    grid: Dim3 | None = None  # if it differs from the launch's
    name_prefix: str | None = None


def merge_factors(tweaks: Tweaks, own: Dim3) -> Dim3:
    """`own` holds for the axes that no tweak sets."""
    x, y, z = (given or factor for given, factor in zip(tweaks.merge, own, strict=True))
    return x, y, z


@dataclass(frozen=True)
class Draft:
    """A kernel with its facts written in."""

    ptx: str
    grid: Dim3 | None  # if all its launches have the same
    threads: int | None  # unless its author has bounded its threads or registers
    vendor_registers: int
    sm_count: int
    blocks_per_sm: int | None = None  # to keep to, where there are no `threads`
    may_merge: bool = True  # a cluster's blocks must stay as they are
    hides_dynamic_shared: bool = False  # whether it uses dynamic shared memory that its PTX may not declare
    advice: tuple[str, ...] = ()  # on the facts

    @property
    def merger(self) -> Merger | None:
        return merger_for(self.ptx, self.grid) if self.grid and self.may_merge else None

    def own_merges(self) -> list[Dim3]:
        """Those that are tried if no tweak chooses, best first."""
        merger, merges = self.merger, [UNMERGED]
        if merger and self.threads:
            fewest_blocks = self.sm_count * max(_FEWEST_BLOCKS_PER_SM, _FEWEST_THREADS_PER_SM // self.threads)
            merges = [*merger.choices(fewest_blocks)[:_MERGES_TRIED], UNMERGED]
        return merges

    def _merges(self, tweaks: Tweaks) -> list[Dim3]:
        merger, merges = self.merger, self.own_merges()
        if not any(tweaks.merge):
            return merges
        x, y, z = merge_factors(tweaks, merges[0])
        if (x, y, z) != UNMERGED and not (merger and merger.allows((x, y, z))):
            raise InputError(f"its blocks cannot be merged {x} by {y} by {z}")
        return [(x, y, z)]

    def _merged(self, factors: Dim3) -> Form:
        if factors == UNMERGED or not self.grid or not (merger := self.merger):
            return Form(self.ptx)
        x, y, z = (size // factor for size, factor in zip(self.grid, factors, strict=True))
        return Form(merger.merged(factors), (x, y, z))

    def _resident_blocks(self, form: Form) -> int | None:
        """No SM needs room for more blocks than the grid gives it."""
        if not self.grid or not self.threads:
            return self.blocks_per_sm
        registers = max(_MERGED_REGISTERS if form.grid else _REGISTERS, self.vendor_registers)
        fitting = SM_REGISTERS // block_registers(registers, self.threads)
        return max(1, min(math.ceil(math.prod(form.grid or self.grid) / self.sm_count), fitting, MOST_RESIDENT_BLOCKS))

    def forms(self, tweaks: Tweaks) -> list[Form]:
        """From the boldest to the plainest. One who sets a limit on registers has accepted its spills."""
        if tweaks.spills and self.hides_dynamic_shared:  # ptxas would put the spills on top of it
            raise InputError("a kernel with dynamic shared memory cannot spill to shared memory")

        def finished(form: Form, blocks: int | None) -> Form:
            ptx = with_cache_policy(form.ptx, tweaks)
            ptx = with_resident_blocks(ptx, blocks) if blocks else ptx
            if tweaks.max_registers:
                ptx = with_register_cap(ptx, tweaks.max_registers)
            if tweaks.spills:
                ptx = with_shared_spills(ptx)
            return Form(ptx, form.grid, tweaks.name_prefix)

        merges = self._merges(tweaks)
        if tweaks.blocks_per_sm or tweaks.max_registers:
            return [finished(self._merged(merges[0]), tweaks.blocks_per_sm)]
        merged = list(map(self._merged, merges))
        forms = [*(finished(form, self._resident_blocks(form)) for form in merged), finished(merged[-1], None)]
        return list(dict.fromkeys(forms))
