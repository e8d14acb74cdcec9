"""From the forms of each kernel's PTX to a product."""

import re
from collections.abc import Sequence
from dataclasses import dataclass, replace

from pytest_gpuperf.model.steps import Code, Dim3
from pytest_gpuperf.pipelines.forms import Form
from pytest_gpuperf.pipelines.protocol import Job, Product
from pytest_gpuperf.toolchain.units import PtxUnit


@dataclass(frozen=True)
class BuiltUnit:
    """One unit, by the user's names."""

    codes: dict[str, Code]
    grids: dict[str, Dim3]
    fallback: str | None = None
    is_exact: bool = False


def first_error(error: Exception | str) -> str:
    found = re.search(r"^.*\b(error|fatal)\b.*$", str(error), re.MULTILINE)
    return found[0] if found else str(error)


def first_that_fit(job: Job, unit: PtxUnit, forms: dict[str, list[Form]], vendor: dict[str, Code]) -> BuiltUnit:
    """For each kernel, the first form that spills no more than the vendor's build, else the last."""
    while True:
        ptx = unit.ptx
        for name, signature in unit.kernels.items():
            ptx = ptx.with_kernel(signature.entry, forms[name][0].ptx)
        codes = job.compiler.assemble(replace(unit, ptx=ptx))
        spilling = [n for n in forms if forms[n][1:] and (codes[n].spill_bytes or 0) > (vendor[n].spill_bytes or 0)]
        if not spilling:
            return BuiltUnit(codes, {name: grid for name in forms if (grid := forms[name][0].grid)})
        forms = forms | {name: forms[name][1:] for name in spilling}


def product_of(job: Job, built: Sequence[BuiltUnit]) -> Product:
    sites = []
    for site in job.sites:
        call = replace(site.call, grid=built[site.unit].grids.get(site.kernel, site.call.grid))
        sites.append(replace(site, launch=replace(site.launch, call=call)))
    reasons = "; ".join(unit.fallback for unit in built if unit.fallback)
    program = replace(job, sites=sites).program([unit.codes for unit in built])
    return Product(program, reasons or None, all(unit.is_exact for unit in built))
