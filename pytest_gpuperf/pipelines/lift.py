"""Builds a kernel anew from the vendor's machine code alone, for one launch."""

import math
import re
from collections.abc import Sequence
from dataclasses import dataclass, replace

from pytest_gpuperf.errors import CompileError, InputError, LiftError
from pytest_gpuperf.model.facts import LaunchFacts, common_facts, facts_of
from pytest_gpuperf.model.steps import Code
from pytest_gpuperf.model.targets import SM_REGISTERS, block_registers, target_of
from pytest_gpuperf.pipelines.facts import allowed_by
from pytest_gpuperf.pipelines.fitting import BuiltUnit, first_error, first_that_fit, product_of
from pytest_gpuperf.pipelines.forms import MOST_RESIDENT_BLOCKS, Draft
from pytest_gpuperf.pipelines.protocol import Job, Product, Site
from pytest_gpuperf.pipelines.tweaks import Tweaks, family
from pytest_gpuperf.sass.routes import lifted_ptx
from pytest_gpuperf.toolchain.cubin import MAX_THREADS, REQNTID, read_cubin
from pytest_gpuperf.toolchain.flags import Flags
from pytest_gpuperf.toolchain.ptx import PtxModule
from pytest_gpuperf.toolchain.tools import in_parallel
from pytest_gpuperf.toolchain.units import PtxUnit

# Results that may depend on the order in which threads happen to run.
_UNORDERED = re.compile(r"\b(atom\.|activemask)|\.relaxed\.")


def _refuse_what_is_not_lifted(sites: Sequence[Site]) -> None:
    for site in sites:
        if site.call.attributes.cluster:
            raise LiftError(f"{site.kernel} runs in clusters, which lifted code knows nothing of")
        if site.launch.assignments:
            raise LiftError(
                f"the host sets variables for {site.kernel}, and lifted code has their first values built in"
            )


def _vendor_blocks(code: Code, threads: int, arch: str) -> int:
    """As many as its registers let an SM hold. A cubin does not keep the number that its author asked for."""
    sm = target_of(arch).sm
    assert sm, "every architecture that lifts has its limits in the table"
    return max(
        1, min(SM_REGISTERS // block_registers(code.registers, threads), sm.threads // threads, MOST_RESIDENT_BLOCKS)
    )


@dataclass(frozen=True)
class Lift:
    tweaks: tuple[tuple[str, Tweaks], ...] = ()  # by the kernel's family; those that edit source do nothing
    ptxas_options: tuple[str, ...] = ()
    controls: bytes | None = None
    falls_back: bool = True  # else it raises for a file that it cannot build
    optimizes: bool = True  # else no pass runs, and it is told only how many threads a block has

    def build(self, job: Job) -> Product:
        return product_of(job, in_parallel(lambda index: self._build_unit(job, index), range(len(job.units))))

    def _tweaks(self, kernel: str) -> Tweaks:
        return dict(self.tweaks).get(family(kernel), Tweaks())

    def _build_unit(self, job: Job, index: int) -> BuiltUnit:
        vendor = job.vendor_codes(index)
        try:
            unit, drafts = self.drafts(job, index)
            forms = {name: draft.forms(self._tweaks(name)) for name, draft in drafts.items()}
            is_exact = not any(_UNORDERED.search(draft.ptx) for draft in drafts.values())
            return replace(first_that_fit(job, unit, forms, vendor), is_exact=is_exact)
        except LiftError as error:
            reason = str(error)
        except CompileError as error:
            reason = f"the lifted code does not assemble: {first_error(error)}"
        if not self.falls_back:
            raise InputError(reason)
        return BuiltUnit(vendor, {}, f"{job.units[index].path.name}: {reason}")

    def drafts(self, job: Job, index: int) -> tuple[PtxUnit, dict[str, Draft]]:
        """Raises LiftError."""
        unit, vendor, sites = job.units[index], job.vendor_codes(index), job.sites_in(index)
        _refuse_what_is_not_lifted(sites)
        launches = {}
        for name, code in vendor.items():
            calls = dict.fromkeys(site.call for site in sites if vendor[site.kernel].entry == code.entry)
            facts = allowed_by(self._tweaks(name), common_facts([facts_of(call, job.buffers) for call in calls]))
            launches[code.entry] = facts if self.optimizes else LaunchFacts(max_threads=facts.max_threads)
        data = next(iter(vendor.values())).cubin
        cubin, ptx = read_cubin(data), PtxModule(lifted_ptx(data, launches, job.compiler.cache_dir, self.optimizes))
        arch, drafts = f"sm_{cubin.sm}", {}
        for name, code in vendor.items():
            facts = launches[code.entry]
            bound = cubin.block_attribute(code.entry, MAX_THREADS) or cubin.block_attribute(code.entry, REQNTID)
            is_free, threads = self.optimizes and not bound, math.prod(bound) if bound else facts.max_threads
            blocks = _vendor_blocks(code, threads, arch) if threads and not is_free else None
            sizes = facts.max_threads if is_free else None, code.registers, job.sm_count
            drafts[name] = Draft(ptx.text(code.entry), facts.grid, *sizes, blocks)
        flags = Flags(arch, (), (), (), self.ptxas_options, self.controls)
        return PtxUnit(unit.path, unit.kernels, flags, ptx), drafts
