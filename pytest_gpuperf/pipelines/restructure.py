"""Builds a kernel whose work is laid over threads in a new way, from the vendor's machine code alone."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import partial

from pytest_gpuperf.errors import InputError, LiftError
from pytest_gpuperf.model.facts import common_facts, facts_of
from pytest_gpuperf.pipelines.advice import advice_on_layout
from pytest_gpuperf.pipelines.fitting import BuiltUnit, first_that_fit
from pytest_gpuperf.pipelines.forms import Draft
from pytest_gpuperf.pipelines.lift import Lift, depends_on_order, refuse_what_is_not_lifted
from pytest_gpuperf.pipelines.protocol import Job, Product
from pytest_gpuperf.pipelines.specialize import Specialize
from pytest_gpuperf.sass.planning import plan_of, restructured
from pytest_gpuperf.sass.plans import PREDICTED, Offer, Original, Plan, Restructured
from pytest_gpuperf.toolchain.cubin import read_cubin
from pytest_gpuperf.toolchain.extraction import uses_module_variables
from pytest_gpuperf.toolchain.flags import Flags
from pytest_gpuperf.toolchain.ptx import PtxModule
from pytest_gpuperf.toolchain.tools import in_parallel
from pytest_gpuperf.toolchain.units import PtxUnit, TritonUnit

_REGISTER_STEPS = (80, 96, 128, 168)  # with each, an SM holds one block of 128 threads fewer, or more than one


def original_of(job: Job, index: int, kernel: str) -> Original:
    code = job.vendor_codes(index)[kernel]
    calls = dict.fromkeys(site.call for site in job.sites_in(index) if site.kernel == kernel)
    return Original(code.cubin, code.entry, common_facts([facts_of(call, job.buffers) for call in calls]), job.sm_count)


def refuse_own_module(job: Job, index: int, kernel: str) -> None:
    """Raises LiftError if a lifted copy of the kernel cannot stand in for it, apart from the rest of its file."""
    if isinstance(job.units[index], TritonUnit):
        raise LiftError("Triton lays out its kernels itself")
    refuse_what_is_not_lifted(job, index)
    if any(site.call.attributes.cooperative for site in job.sites_in(index) if site.kernel == kernel):
        raise LiftError("all its blocks must be resident at once")
    if len(job.units[index].kernels) > 1 and uses_module_variables(job.vendor_codes(index)[kernel]):
        raise LiftError("it may share variables with other kernels")


def plan_for(job: Job, index: int, kernel: str) -> Plan:
    if (index, kernel) not in job.plans:
        try:
            refuse_own_module(job, index, kernel)
            plan = plan_of(original_of(job, index, kernel), job.compiler.cache_dir)
        except LiftError as error:
            plan = Plan(why_not=str(error))
        job.plans[index, kernel] = plan
    return job.plans[index, kernel]


def _offer_named(layout: str, job: Job, index: int, kernel: str) -> Offer | None:
    plan = plan_for(job, index, kernel)
    offer = plan.named(layout)
    if offer is None and layout != PREDICTED:
        why = "that does not fit its launch" if plan.offers else plan.why_not
        raise InputError(f"{kernel} cannot be laid out as `{layout}`: {why}")
    return offer


def _drafts_of(job: Job, entry: str, made: Restructured) -> list[Draft]:
    """With ever more registers, in case it spills."""
    text, grid = PtxModule(made.ptx).text(entry), (made.blocks, 1, 1)
    budgets = [made.registers, *(registers for registers in _REGISTER_STEPS if registers > made.registers)]
    return [Draft(text, grid, made.threads, registers, job.sm_count, may_merge=False) for registers in budgets]


def completed(built: Sequence[BuiltUnit | None], build_rest: Callable[[], BuiltUnit]) -> BuiltUnit:
    """`built` has an entry for each of a unit's kernels. The whole unit is built only if one is missing."""
    if all(built):
        return BuiltUnit.joined(list(filter(None, built)))
    return build_rest().with_kernels(built)


@dataclass(frozen=True)
class Restructure:
    """The kernels whose tweaks name a layout are restructured, each in a module of its own."""

    rest: Specialize | Lift  # builds the other kernels, and holds the tweaks and the options for all

    def build(self, job: Job) -> Product:
        return self.rest.product(job, partial(self._build_unit, job))

    def _build_unit(self, job: Job, index: int) -> BuiltUnit:
        built = in_parallel(partial(self.build_kernel, job, index), job.units[index].kernels)
        return completed(built, partial(self.rest.build_unit, job, index))

    def build_kernel(self, job: Job, index: int, kernel: str) -> BuiltUnit | None:
        """None if it keeps its layout."""
        layout = self.rest.tweaks_of(kernel).layout
        offer = _offer_named(layout, job, index, kernel) if layout else None
        if offer is None:
            return None
        made = restructured(original_of(job, index, kernel), offer, job.compiler.cache_dir)
        return self.assembled(job, index, kernel, made)

    def assembled(self, job: Job, index: int, kernel: str, made: Restructured) -> BuiltUnit:
        given, vendor = job.units[index], job.vendor_codes(index)
        signature = given.kernels[kernel]
        arch = f"sm_{read_cubin(vendor[kernel].cubin).sm}"
        flags = Flags(arch, (), (), (), self.rest.ptxas_options, self.rest.controls)
        unit = PtxUnit(given.path, {kernel: signature}, flags, PtxModule(made.ptx))
        tweaks = replace(self.rest.tweaks_of(kernel), merge_x=None, merge_y=None, merge_z=None)
        ladders = [draft.forms(tweaks) for draft in _drafts_of(job, signature.entry, made)]
        forms = dict.fromkeys([*(ladder[0] for ladder in ladders), ladders[-1][-1]])
        built = first_that_fit(job, unit, {kernel: list(forms)}, vendor)
        return replace(
            built,
            grids={kernel: (made.blocks, 1, 1)},
            blocks={kernel: (made.threads, 1, 1)},
            is_exact=not depends_on_order(made.ptx),
            advice={kernel: advice_on_layout(signature, original_of(job, index, kernel).launch, made.done)},
        )
