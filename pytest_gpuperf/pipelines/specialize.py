"""Builds a kernel for one launch: its scalars, its geometry, and buffers that are aligned and apart."""

from collections import defaultdict
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import partial

from pytest_gpuperf.errors import CompileError, InputError
from pytest_gpuperf.model.facts import LaunchFacts, common_facts, facts_of
from pytest_gpuperf.pipelines.advice import advice_on_facts, advice_on_merge
from pytest_gpuperf.pipelines.facts import allowed_by, as_promised_in_source, reachable_indirectly
from pytest_gpuperf.pipelines.fitting import BuiltUnit, first_error, first_that_fit, product_of
from pytest_gpuperf.pipelines.forms import Draft
from pytest_gpuperf.pipelines.patch import Patch, patched
from pytest_gpuperf.pipelines.protocol import Job, Product
from pytest_gpuperf.pipelines.read_only import with_read_only_loads
from pytest_gpuperf.pipelines.tweaks import Tweaks, family
from pytest_gpuperf.toolchain.compiler import Compiler
from pytest_gpuperf.toolchain.definitions import Definition
from pytest_gpuperf.toolchain.tools import in_parallel
from pytest_gpuperf.toolchain.units import NvrtcUnit, PtxUnit, SourceUnit, TritonUnit, Unit
from pytest_gpuperf.workload.parameters import Parameter


def why_not_specializable(unit: Unit) -> str | None:
    if isinstance(unit, TritonUnit):
        return "Triton specializes its kernels itself; --gpuperf-tune searches their configurations"
    if isinstance(unit, NvrtcUnit):
        return f"only NVRTC compiles it; the pipeline `lift` needs no source. nvcc says: {first_error(unit.refusal)}"
    if not isinstance(unit, SourceUnit):
        return "there is no C++ source to specialize; the pipeline `lift` needs none"
    unknown = next((name for name, signature in unit.kernels.items() if not signature.definitions), None)
    return unknown and f"the definition of {unknown} was not recognised in the source"


@dataclass(frozen=True)
class Specialize:
    """As it stands, it hands back the vendor's code for a file that it cannot build. Once tweaked, it raises."""

    tweaks: tuple[tuple[str, Tweaks], ...] = ()  # by the kernel's family
    nvcc_options: tuple[str, ...] = ()
    ptxas_options: tuple[str, ...] = ()
    controls: bytes | None = None

    def build(self, job: Job) -> Product:
        return self.product(job, partial(self.build_unit, job))

    def product(self, job: Job, build_unit: Callable[[int], BuiltUnit]) -> Product:
        return product_of(job, in_parallel(build_unit, range(len(job.units))))

    def tweaks_of(self, kernel: str) -> Tweaks:
        return dict(self.tweaks).get(family(kernel), Tweaks())

    def build_unit(self, job: Job, index: int) -> BuiltUnit:
        unit = job.units[index]
        vendor, reason = job.vendor_codes(index), why_not_specializable(unit)
        has_options = replace(self, tweaks=()) != Specialize()
        is_tweaked = has_options or any(self.tweaks_of(kernel) != Tweaks() for kernel in unit.kernels)
        if isinstance(unit, PtxUnit) and (is_tweaked or not reason):
            try:
                drafted, drafts = self.drafts(job, index, unit)
                forms = {name: draft.forms(self.tweaks_of(name)) for name, draft in drafts.items()}
                flags = replace(drafted.flags.with_options(self.ptxas_options), controls=self.controls)
                built = first_that_fit(job, replace(drafted, flags=flags), forms, vendor)
                return replace(built, advice={name: _advice(name, draft, built) for name, draft in drafts.items()})
            except (CompileError, InputError) as error:
                if is_tweaked:
                    raise
                reason = f"the specialized copy does not compile: {first_error(error)}"
        return BuiltUnit(vendor, {}, f"{unit.path.name}: {reason}")

    def drafts(self, job: Job, index: int, unit: PtxUnit) -> tuple[PtxUnit, dict[str, Draft]]:
        """With no definitions to patch, the kernels stay as they are."""
        if not isinstance(unit, SourceUnit) or why_not_specializable(unit):
            texts = {name: unit.ptx.text(signature.entry) for name, signature in unit.kernels.items()}
            return unit, {name: Draft(text, None, None, 0, job.sm_count) for name, text in texts.items()}
        known, vendor = _facts(job, index, unit), job.vendor_codes(index)
        tweaks = {d: self.tweaks_of(name) for name, signature in unit.kernels.items() for d in signature.definitions}
        told = {definition: allowed_by(tweaks[definition], facts) for definition, facts in known.items()}
        patches = [Patch(d, _shared_parameters(d, unit), told[d], tweaks[d]) for d in told]
        rewritten = _rewritten(job.compiler, replace(unit, flags=unit.flags.with_options(self.nvcc_options)), patches)
        in_clusters = any(site.call.attributes.cluster for site in job.sites_in(index))

        drafts = {}
        for name, signature in rewritten.kernels.items():
            entry, definition = signature.entry, signature.definitions[0]
            pointers = {position for position, parameter in enumerate(signature.parameters) if parameter.may_point}
            read_only = {pointer.position for pointer in told[definition].pointers or () if pointer.is_read_only}
            ptx = with_read_only_loads(rewritten.ptx.text(entry), entry, pointers, read_only)
            facts = known[definition]
            registers = vendor[name].registers
            advice = tuple(advice_on_facts(signature, told[definition], unit.ptx.text(unit.kernels[name].entry), ptx))
            sizes = facts.grid, facts.max_threads, registers, job.sm_count
            drafts[name] = Draft(ptx, *sizes, may_merge=not in_clusters, advice=advice)
        return rewritten, drafts


def _advice(kernel: str, draft: Draft, built: BuiltUnit) -> tuple[str, ...]:
    if draft.grid and kernel in built.grids:
        return advice_on_merge(draft.grid, built.grids[kernel]), *draft.advice
    return draft.advice


def _shared_parameters(definition: Definition, unit: SourceUnit) -> list[Parameter]:
    """A struct's fields can be spoken of only if it is the same type in all of a template's instantiations."""
    lists = [signature.parameters for signature in unit.kernels.values() if definition in signature.definitions]
    parameters = []
    for first, *others in zip(*lists, strict=False):
        is_one_type = all(other.declared == first.declared for other in others)
        parameters.append(first if is_one_type else replace(first, layout=None))
    return parameters


def _rewritten(compiler: Compiler, unit: SourceUnit, patches: Sequence[Patch]) -> PtxUnit:
    text = patched(unit.source.text, patches)
    try:
        return compiler.rewritten(unit, text)
    except CompileError:
        # A field may be private, which debug information does not tell. All other facts still hold.
        plainer = patched(unit.source.text, [patch.without_fields() for patch in patches])
        if plainer == text:
            raise
        return compiler.rewritten(unit, plainer)


def _facts(job: Job, index: int, unit: SourceUnit) -> dict[Definition, LaunchFacts]:
    """By definition, not by kernel: a template's instantiations share theirs."""
    launches, indirect = defaultdict(list), reachable_indirectly(job)
    for site in dict.fromkeys(job.sites_in(index)):
        signature = unit.kernels[site.kernel]
        facts = as_promised_in_source(facts_of(site.call, job.buffers, indirect), signature, unit.ptx)
        if unit.flags.mentions("maxrregcount"):  # which launch bounds would override
            facts = replace(facts, max_threads=None)
        for definition in signature.definitions:
            launches[definition].append(facts)
    return {definition: common_facts(facts) for definition, facts in launches.items()}
