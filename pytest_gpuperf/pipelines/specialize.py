"""Gives the compiler the launch's facts: scalars, geometry, alignment and that buffers do not overlap."""

import re
from collections import defaultdict
from dataclasses import dataclass, replace
from functools import partial

from pytest_gpuperf.errors import CompileError, InputError
from pytest_gpuperf.pipelines.facts import Facts, common_facts, facts_of
from pytest_gpuperf.pipelines.patch import patched
from pytest_gpuperf.pipelines.protocol import Job, Product
from pytest_gpuperf.pipelines.read_only import with_read_only_loads
from pytest_gpuperf.toolchain.definitions import Definition
from pytest_gpuperf.toolchain.nvcc import in_parallel
from pytest_gpuperf.toolchain.units import PtxUnit, SourceUnit
from pytest_gpuperf.workload.program import Code


class _NotApplicableError(Exception):
    pass


@dataclass(frozen=True)
class Specialize:
    """Each kind of fact is a switch, since any of them can also cost speed."""

    scalars: bool = True
    geometry: bool = True
    launch_bounds: bool = True
    alignment: bool = True
    no_alias: bool = True

    def build(self, job: Job) -> Product:
        built = in_parallel(lambda index: self._build_unit(job, index), range(len(job.units)))
        reasons = "; ".join(reason for _, reason in built if reason)
        return Product(job.program([codes for codes, _ in built]), reasons or None)

    def _build_unit(self, job: Job, index: int) -> tuple[dict[str, Code], str | None]:
        unit = job.units[index]
        try:
            if not isinstance(unit, SourceUnit):
                raise _NotApplicableError("there is no C++ source to specialize")
            facts = self._facts(job, index, unit)
            rewritten = job.compiler.rewritten(unit, patched(unit.source.text, facts))
            return job.compiler.assemble(_mark_loads(rewritten, facts)), None
        except _NotApplicableError as error:
            reason = str(error)
        except (CompileError, InputError) as error:
            first_error = re.search(r"^.*\b(error|fatal)\b.*$", str(error), re.MULTILINE)
            reason = f"the specialized copy does not compile: {first_error[0] if first_error else error}"
        return job.compiler.assemble(unit), f"{unit.path.name}: {reason}"

    def _facts(self, job: Job, index: int, unit: SourceUnit) -> dict[Definition, Facts]:
        """By definition, not by kernel: a template's instantiations share theirs."""
        launches = defaultdict(list)
        for site in dict.fromkeys(site for site in job.sites if site.unit == index):
            signature = unit.kernels[site.kernel]
            if not signature.definitions:
                raise _NotApplicableError(f"the definition of {site.kernel} was not recognised in the source")
            for definition in signature.definitions:
                launches[definition].append(facts_of(site.call, signature, unit.ptx, job.buffers))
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


def _mark_loads(unit: PtxUnit, facts: dict[Definition, Facts]) -> PtxUnit:
    ptx = unit.ptx
    for signature in unit.kernels.values():
        pointers = {position for position, parameter in enumerate(signature.parameters) if parameter.may_point}
        read_only = facts[signature.definitions[0]].read_only
        edit = partial(with_read_only_loads, entry=signature.entry, pointers=pointers, read_only=read_only)
        ptx = ptx.edited(signature.entry, edit)
    return replace(unit, ptx=ptx)
