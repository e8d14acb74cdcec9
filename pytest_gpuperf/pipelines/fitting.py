"""From the forms of each kernel's PTX to a product."""

import re
from collections.abc import Collection, Iterable, Sequence
from dataclasses import dataclass, field, replace

from pytest_gpuperf.errors import CompileError
from pytest_gpuperf.model.steps import Code, Dim3
from pytest_gpuperf.pipelines.forms import Form
from pytest_gpuperf.pipelines.hints import prefixed_symbol
from pytest_gpuperf.pipelines.protocol import Job, Product
from pytest_gpuperf.pipelines.spilling import SPILLING_PTX_VERSION, spills_to_shared
from pytest_gpuperf.toolchain.units import PtxUnit


@dataclass(frozen=True)
class BuiltUnit:
    """One unit, by the user's names."""

    codes: dict[str, Code]
    grids: dict[str, Dim3]
    fallback: str | None = None
    is_exact: bool = False
    blocks: dict[str, Dim3] = field(default_factory=dict)  # of restructured kernels
    advice: dict[str, tuple[str, ...]] = field(default_factory=dict)
    notes: tuple[str, ...] = ()  # on kernels that were left alone, though others were not

    @classmethod
    def joined(cls, parts: Sequence["BuiltUnit"]) -> "BuiltUnit":
        """Each has other kernels of one unit. It falls back only if all do."""
        reasons = [part.fallback for part in parts if part.fallback]
        is_exact = all(part.is_exact or part.fallback for part in parts)
        notes = [note for part in parts for note in part.notes]
        if len(reasons) == len(parts):
            whole = cls({}, {}, "; ".join(reasons), is_exact)
        else:
            whole = cls({}, {}, None, is_exact, notes=(*notes, *reasons))
        for part in parts:
            whole.codes.update(part.codes)
            whole.grids.update(part.grids)
            whole.blocks.update(part.blocks)
            whole.advice.update(part.advice)
        return whole

    def without(self, kernels: Collection[str]) -> "BuiltUnit":
        return replace(
            self,
            codes={kernel: code for kernel, code in self.codes.items() if kernel not in kernels},
            grids={kernel: grid for kernel, grid in self.grids.items() if kernel not in kernels},
            advice={kernel: lines for kernel, lines in self.advice.items() if kernel not in kernels},
        )

    def with_kernels(self, others: Iterable["BuiltUnit | None"]) -> "BuiltUnit":
        """Their kernels take the place of its own."""
        built = list(filter(None, others))
        if not built:
            return self
        rest = self.without([kernel for unit in built for kernel in unit.codes])
        return BuiltUnit.joined([rest, *built] if rest.codes else built)


def first_error(error: Exception | str) -> str:
    found = re.search(r"^.*\b(error|fatal)\b.*$", str(error), re.MULTILINE)
    return found[0] if found else str(error)


def _with_forms(unit: PtxUnit, forms: dict[str, Form]) -> PtxUnit:
    """The kernels keep the user's names, whatever becomes of their symbols."""
    ptx, kernels = unit.ptx, dict(unit.kernels)
    for name, signature in unit.kernels.items():
        ptx = ptx.with_kernel(signature.entry, forms[name].ptx)
    for name, signature in unit.kernels.items():
        if prefix := forms[name].name_prefix:
            entry = prefixed_symbol(signature.entry, prefix)
            ptx = ptx.with_entry_renamed(signature.entry, entry)
            kernels[name] = replace(signature, entry=entry)
    if any(spills_to_shared(form.ptx) for form in forms.values()):
        ptx = ptx.with_version_at_least(*SPILLING_PTX_VERSION)
    return replace(unit, ptx=ptx, kernels=kernels)


def first_that_fit(job: Job, unit: PtxUnit, forms: dict[str, list[Form]], vendor: dict[str, Code]) -> BuiltUnit:
    """For each kernel, the first form that spills no more than the vendor's build, else the last."""
    while True:
        boldest = {name: remaining[0] for name, remaining in forms.items()}
        try:
            codes = job.compiler.assemble(_with_forms(unit, boldest))
        except CompileError as error:  # the sums of a wgmma cannot spill
            if "Insufficient registers" not in str(error) or not any(remaining[1:] for remaining in forms.values()):
                raise
            forms = {name: remaining[1:] or remaining for name, remaining in forms.items()}
            continue
        spilling = [n for n in forms if forms[n][1:] and (codes[n].spill_bytes or 0) > (vendor[n].spill_bytes or 0)]
        if not spilling:
            return BuiltUnit(codes, {name: grid for name in forms if (grid := forms[name][0].grid)})
        forms = forms | {name: forms[name][1:] for name in spilling}


def product_of(job: Job, built: Sequence[BuiltUnit]) -> Product:
    sites = []
    for site in job.sites:
        unit = built[site.unit]
        call = replace(site.call, grid=unit.grids.get(site.kernel, site.call.grid))
        if site.kernel in unit.blocks:  # it had no use for any dynamic shared memory that it was given
            call = replace(call, block=unit.blocks[site.kernel], shared_mem=0)
        sites.append(replace(site, launch=replace(site.launch, call=call)))
    reasons = "; ".join(unit.fallback for unit in built if unit.fallback)
    program = replace(job, sites=sites).program([unit.codes for unit in built])
    return Product(program, reasons or None, all(unit.is_exact for unit in built), advice=_advice(built))


def partial_product(job: Job, built: Sequence[BuiltUnit]) -> Product:
    """For a pipeline that takes what it can: it falls back only if it has changed nothing."""
    product = product_of(job, built)
    changed = [unit for unit in built if not unit.fallback]
    if not changed:
        return replace(product, fallback=product.fallback or "it launches no kernel", is_exact=False)
    notes = tuple(note for unit in built for note in (unit.fallback, *unit.notes) if note)
    return replace(product, fallback=None, is_exact=all(unit.is_exact for unit in changed), left_alone=notes)


def _advice(built: Sequence[BuiltUnit]) -> tuple[str, ...]:
    lines = []
    for unit in built:
        for kernel, own in unit.advice.items():
            lines += [f"{kernel}: {line}" for line in own]
    return tuple(dict.fromkeys(lines))
