"""Builds a kernel anew from the vendor's machine code alone, for one launch."""

import math
import re
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial

from pytest_gpuperf.errors import CompileError, InputError, LiftError
from pytest_gpuperf.model.facts import LaunchFacts, common_facts, facts_of
from pytest_gpuperf.model.program import Program
from pytest_gpuperf.model.steps import Code
from pytest_gpuperf.model.targets import SM_REGISTERS, block_registers, target_of
from pytest_gpuperf.pipelines.facts import allowed_by
from pytest_gpuperf.pipelines.fitting import BuiltUnit, first_error, first_that_fit, partial_product, product_of
from pytest_gpuperf.pipelines.forms import MOST_RESIDENT_BLOCKS, Draft
from pytest_gpuperf.pipelines.protocol import Job, Product
from pytest_gpuperf.pipelines.tweaks import Tweaks, family
from pytest_gpuperf.sass.routes import LIMIT_S, lifted_ptx, lifted_ptx_in_child
from pytest_gpuperf.sass.screening import instruction_count
from pytest_gpuperf.toolchain.cubin import MAX_THREADS, REQNTID, read_cubin
from pytest_gpuperf.toolchain.extraction import uses_module_variables
from pytest_gpuperf.toolchain.flags import Flags
from pytest_gpuperf.toolchain.ptx import PtxModule
from pytest_gpuperf.toolchain.tools import in_parallel, leash_of_at_most
from pytest_gpuperf.toolchain.units import PtxUnit

# Results that may depend on the order in which threads happen to run.
_UNORDERED = re.compile(r"\b(atom\.|activemask)|\.relaxed\.")

# Nobody chose a captured program's kernels for lifting, and a library's can take minutes. The limit on size keeps
# most of those out in the same way on every machine.
MOST_CAPTURED_INSTRUCTIONS = 8000


def depends_on_order(ptx: str) -> bool:
    return bool(_UNORDERED.search(ptx))


def refuse_what_is_not_lifted(job: Job, index: int) -> None:
    for site in job.sites_in(index):
        if site.call.attributes.cluster:
            raise LiftError(f"{site.kernel} runs in clusters, which lifted code knows nothing of")
        if site.launch.assignments:
            raise LiftError(
                f"the host sets variables for {site.kernel}, and lifted code has their first values built in"
            )
    if job.captured:
        _refuse_captured(job, job.captured, index)


def _refuse_captured(job: Job, captured: Program, index: int) -> None:
    (code,) = job.vendor_codes(index).values()
    instructions = instruction_count(code.cubin, code.entry)
    if instructions > MOST_CAPTURED_INSTRUCTIONS:
        raise LiftError(f"it has {instructions} instructions, and at most {MOST_CAPTURED_INSTRUCTIONS} are lifted")
    is_set_by_host = any(job.sites[variable.launch].unit == index for variable in captured.variables)
    if is_set_by_host or uses_module_variables(code):
        raise LiftError("it may use variables of its module, which lifted code would not share")


def _by_short_name(reason: str, code: Code) -> str:
    """A library's symbol may take thousands of characters."""
    reason = reason.removeprefix(f"{code.entry} cannot be lifted: ")
    return f"{code.kernel}: {reason.replace(code.entry, code.kernel)}"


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
    falls_back: bool = True  # else it raises for a file that it cannot build, or if no captured kernel lifts
    optimizes: bool = True  # else no pass runs, and it is told only how many threads a block has

    def build(self, job: Job) -> Product:
        return self.product(job, partial(self.build_unit, job))

    def product(self, job: Job, build_unit: Callable[[int], BuiltUnit]) -> Product:
        indices = range(len(job.units))
        if not job.captured:
            return product_of(job, in_parallel(build_unit, indices))
        with leash_of_at_most(LIMIT_S).held():
            product = partial_product(job, in_parallel(build_unit, indices))
        if product.fallback and not self.falls_back:
            raise InputError(product.fallback)
        return product

    def tweaks_of(self, kernel: str) -> Tweaks:
        return dict(self.tweaks).get(family(kernel), Tweaks())

    def build_unit(self, job: Job, index: int) -> BuiltUnit:
        vendor = job.vendor_codes(index)
        try:
            unit, drafts = self.drafts(job, index)
            forms = {name: draft.forms(self.tweaks_of(name)) for name, draft in drafts.items()}
            is_exact = not any(depends_on_order(draft.ptx) for draft in drafts.values())
            return replace(first_that_fit(job, unit, forms, vendor), is_exact=is_exact)
        except LiftError as error:
            reason = str(error)
        except CompileError as error:
            reason = f"the lifted code does not assemble: {first_error(error)}"
        if job.captured:
            (code,) = vendor.values()
            return BuiltUnit(vendor, {}, _by_short_name(reason, code))
        if not self.falls_back:
            raise InputError(reason)
        return BuiltUnit(vendor, {}, f"{job.units[index].path.name}: {reason}")

    def drafts(self, job: Job, index: int) -> tuple[PtxUnit, dict[str, Draft]]:
        """Raises LiftError."""
        unit, vendor, sites = job.units[index], job.vendor_codes(index), job.sites_in(index)
        refuse_what_is_not_lifted(job, index)
        launches = {}
        for name, code in vendor.items():
            calls = dict.fromkeys(site.call for site in sites if vendor[site.kernel].entry == code.entry)
            facts = allowed_by(self.tweaks_of(name), common_facts([facts_of(call, job.buffers) for call in calls]))
            launches[code.entry] = facts if self.optimizes else LaunchFacts(max_threads=facts.max_threads)
        data = next(iter(vendor.values())).cubin
        cubin, ptx = read_cubin(data), PtxModule(self._lifted_ptx(job, data, launches))
        arch, drafts = f"sm_{cubin.sm}", {}
        for name, code in vendor.items():
            facts = launches[code.entry]
            bound = cubin.block_attribute(code.entry, MAX_THREADS) or cubin.block_attribute(code.entry, REQNTID)
            is_free, threads = self.optimizes and not bound, math.prod(bound) if bound else facts.max_threads
            blocks = _vendor_blocks(code, threads, arch) if threads and not is_free else None
            sizes = facts.max_threads if is_free else None, code.registers, job.sm_count
            is_dynamic = any(site.call.shared_mem for site in sites if vendor[site.kernel].entry == code.entry)
            drafts[name] = Draft(ptx.text(code.entry), facts.grid, *sizes, blocks, hides_dynamic_shared=is_dynamic)
        flags = Flags(cubin.target, (), (), (), self.ptxas_options, self.controls)
        return PtxUnit(unit.path, unit.kernels, flags, ptx), drafts

    def _lifted_ptx(self, job: Job, cubin: bytes, launches: dict[str, LaunchFacts]) -> str:
        if not job.captured:
            return lifted_ptx(cubin, launches, job.compiler.cache_dir, self.optimizes)
        leash = leash_of_at_most(LIMIT_S)
        try:
            with leash.held():
                return lifted_ptx_in_child(cubin, launches, job.compiler.cache_dir, self.optimizes)
        except CompileError:
            raise LiftError(f"lifting it took over {leash.timeout_s:g} s") from None
