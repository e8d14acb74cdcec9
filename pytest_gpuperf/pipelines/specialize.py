"""Builds a kernel for one launch: its scalars, its geometry, and buffers that are aligned and apart."""

import math
import re
from collections import defaultdict
from dataclasses import dataclass, replace

from pytest_gpuperf.errors import CompileError, InputError
from pytest_gpuperf.pipelines.facts import Facts, common_facts, facts_of, reachable_indirectly
from pytest_gpuperf.pipelines.merge import Merger
from pytest_gpuperf.pipelines.patch import patched
from pytest_gpuperf.pipelines.protocol import Job, Product
from pytest_gpuperf.pipelines.read_only import with_read_only_loads
from pytest_gpuperf.pipelines.statements import independent_body
from pytest_gpuperf.toolchain.definitions import Definition
from pytest_gpuperf.toolchain.tools import in_parallel
from pytest_gpuperf.toolchain.units import PtxUnit, Signature, SourceUnit
from pytest_gpuperf.workload.hardware import SM_REGISTERS, block_registers
from pytest_gpuperf.workload.kernel import Dim3
from pytest_gpuperf.workload.program import Code

# Left alone, ptxas squeezes a simple kernel into 32 registers to fit the most threads, and so keeps
# few loads in flight. Half the threads with twice the registers hide more latency.
_REGISTERS, _MERGED_REGISTERS = 64, 128
_MOST_RESIDENT_BLOCKS = 16  # every architecture holds this many
# After merging, each SM still needs this much work, or idle SMs cost more than the loads saved.
_FEWEST_BLOCKS_PER_SM, _FEWEST_THREADS_PER_SM = 3, 768
_MERGES_TRIED = 3


class _NotApplicableError(Exception):
    pass


@dataclass(frozen=True)
class _Form:
    """One way to finish a kernel."""

    ptx: str
    grid: Dim3 | None = None  # if it differs from the launch's


@dataclass(frozen=True)
class _Built:
    codes: dict[str, Code]
    grids: dict[str, Dim3]
    fallback: str | None = None


@dataclass(frozen=True)
class Specialize:
    """Each kind of fact is a switch, since any of them can also cost speed."""

    scalars: bool = True
    geometry: bool = True
    launch_bounds: bool = True
    alignment: bool = True
    no_alias: bool = True
    merge_blocks: bool = True

    def build(self, job: Job) -> Product:
        built = in_parallel(lambda index: self._build_unit(job, index), range(len(job.units)))
        sites = [
            replace(site, call=replace(site.call, grid=built[site.unit].grids.get(site.kernel, site.call.grid)))
            for site in job.sites
        ]
        reasons = "; ".join(unit.fallback for unit in built if unit.fallback)
        return Product(replace(job, sites=sites).program([unit.codes for unit in built]), reasons or None)

    def _build_unit(self, job: Job, index: int) -> _Built:
        unit = job.units[index]
        vendor = job.compiler.assemble(unit)
        try:
            if not isinstance(unit, SourceUnit):
                raise _NotApplicableError("there is no C++ source to specialize")
            facts = self._facts(job, index, unit)
            rewritten = job.compiler.rewritten(unit, patched(unit.source.text, facts))
            forms = {
                name: self._forms(rewritten, signature, facts[signature.definitions[0]], vendor[name], job.sm_count)
                for name, signature in rewritten.kernels.items()
            }
            return _first_that_fit(job, rewritten, forms, vendor)
        except _NotApplicableError as error:
            reason = str(error)
        except (CompileError, InputError) as error:
            first_error = re.search(r"^.*\b(error|fatal)\b.*$", str(error), re.MULTILINE)
            reason = f"the specialized copy does not compile: {first_error[0] if first_error else error}"
        return _Built(vendor, {}, f"{unit.path.name}: {reason}")

    def _facts(self, job: Job, index: int, unit: SourceUnit) -> dict[Definition, Facts]:
        """By definition, not by kernel: a template's instantiations share theirs."""
        launches, indirect = defaultdict(list), reachable_indirectly(job)
        for site in dict.fromkeys(site for site in job.sites if site.unit == index):
            signature = unit.kernels[site.kernel]
            if not signature.definitions:
                raise _NotApplicableError(f"the definition of {site.kernel} was not recognised in the source")
            for definition in signature.definitions:
                launches[definition].append(facts_of(site.call, signature, unit.ptx, job.buffers, indirect))
        # Launch bounds would override the user's register limit.
        capped = any("maxrregcount" in option for option in unit.flags.others)
        return {definition: self._chosen(common_facts(facts), capped) for definition, facts in launches.items()}

    def _chosen(self, facts: Facts, registers_capped: bool) -> Facts:
        return Facts(
            facts.grid if self.geometry else None,
            facts.block if self.geometry else None,
            facts.max_threads if self.launch_bounds and not registers_capped else None,
            facts.constants if self.scalars else frozenset(),
            facts.aligned if self.alignment else frozenset(),
            facts.unaliased if self.no_alias else frozenset(),
            facts.read_only if self.no_alias else frozenset(),
        )

    def _forms(self, unit: PtxUnit, signature: Signature, facts: Facts, vendor: Code, sm_count: int) -> list[_Form]:
        """From the boldest to the plainest."""
        pointers = {position for position, parameter in enumerate(signature.parameters) if parameter.may_point}
        ptx = with_read_only_loads(unit.ptx.text(signature.entry), signature.entry, pointers, facts.read_only)
        grid, threads = facts.grid, facts.max_threads
        if not grid or not threads:
            return [_Form(ptx)]

        def for_resident_blocks(kernel: str, blocks: Dim3, registers: int) -> str:
            """No SM needs room for more blocks than the grid gives it."""
            fitting = SM_REGISTERS // block_registers(max(registers, vendor.registers), threads)
            resident = max(1, min(math.ceil(math.prod(blocks) / sm_count), fitting, _MOST_RESIDENT_BLOCKS))
            return kernel.replace(".maxntid", f".minnctapersm {resident}\n.maxntid", 1)

        forms = []
        if self.merge_blocks and (body := independent_body(ptx)):
            merger = Merger(body, grid)
            fewest_blocks = sm_count * max(_FEWEST_BLOCKS_PER_SM, _FEWEST_THREADS_PER_SM // threads)
            for x, y, z in merger.choices(fewest_blocks)[:_MERGES_TRIED]:
                smaller = grid[0] // x, grid[1] // y, grid[2] // z
                forms.append(_Form(for_resident_blocks(merger.merged((x, y, z)), smaller, _MERGED_REGISTERS), smaller))
        return [*forms, _Form(for_resident_blocks(ptx, grid, _REGISTERS)), _Form(ptx)]


def _first_that_fit(job: Job, unit: PtxUnit, forms: dict[str, list[_Form]], vendor: dict[str, Code]) -> _Built:
    """For each kernel, the first form that spills no more than the vendor's build, else the last."""
    while True:
        ptx = unit.ptx
        for name, signature in unit.kernels.items():
            ptx = ptx.with_kernel(signature.entry, forms[name][0].ptx)
        codes = job.compiler.assemble(replace(unit, ptx=ptx))
        spilling = [n for n in forms if forms[n][1:] and (codes[n].spill_bytes or 0) > (vendor[n].spill_bytes or 0)]
        if not spilling:
            return _Built(codes, {name: grid for name in forms if (grid := forms[name][0].grid)})
        forms = forms | {name: forms[name][1:] for name in spilling}
