"""Builds a kernel anew from the vendor's machine code alone, for one launch."""

import math
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace

from pytest_gpuperf.errors import CompileError, InputError, LiftError
from pytest_gpuperf.pipelines.facts import the_same
from pytest_gpuperf.pipelines.fitting import Built, first_error, first_that_fit, product_of
from pytest_gpuperf.pipelines.forms import MOST_RESIDENT_BLOCKS, Draft
from pytest_gpuperf.pipelines.protocol import Job, Product
from pytest_gpuperf.pipelines.tweaks import Tweaks, family
from pytest_gpuperf.sass.passes.facts import Launch, Pointer
from pytest_gpuperf.sass.routes import lifted_ptx
from pytest_gpuperf.toolchain.cubin import MAX_THREADS, REQNTID, read_cubin
from pytest_gpuperf.toolchain.flags import Flags
from pytest_gpuperf.toolchain.ptx import PtxModule
from pytest_gpuperf.toolchain.tools import in_parallel
from pytest_gpuperf.toolchain.units import PtxUnit
from pytest_gpuperf.workload.hardware import DEFAULT_ARCH, SM_LIMITS, SM_REGISTERS, block_registers
from pytest_gpuperf.workload.program import ALIGNMENT_BYTES, Buffer, Call, Code, Role

# Results that may depend on the order in which threads happen to run.
_UNORDERED = re.compile(r"\b(atom\.|activemask)|\.relaxed\.")


def _pointers(calls: Sequence[Call], buffers: Mapping[str, Buffer], tweaks: Tweaks) -> tuple[Pointer, ...]:
    """Parameters that share a buffer in any launch get one number."""
    columns = [[argument.value for argument in column] for column in zip(*(c.arguments for c in calls), strict=True)]
    named = {at: [buffers[v] for v in column if isinstance(v, str)] for at, column in enumerate(columns)}
    named = {at: column for at, column in named.items() if len(column) == len(calls)}
    numbers = {at: at for at in named}
    for at, other in ((a, b) for a in named for b in named if a < b):
        if any(one == two for one, two in zip(named[at], named[other], strict=True)):
            numbers = {position: numbers[at] if n == numbers[other] else n for position, n in numbers.items()}
    return tuple(
        Pointer(
            at,
            numbers[at] if tweaks.no_alias else None,
            min(buffer.size_bytes for buffer in column) if tweaks.alignment else 0,
            ALIGNMENT_BYTES if tweaks.alignment else 1,
            all(
                buffer.role is Role.INPUT
                for position in named
                if numbers[position] == numbers[at]
                for buffer in named[position]
            ),
        )
        for at, column in named.items()
    )


def launch_facts(calls: Sequence[Call], buffers: Mapping[str, Buffer], tweaks: Tweaks) -> Launch:
    scalars = ({(at, a.value) for at, a in enumerate(call.arguments) if isinstance(a.value, bytes)} for call in calls)
    return Launch(
        the_same(call.grid for call in calls) if tweaks.geometry else None,
        the_same(call.block for call in calls) if tweaks.geometry else None,
        _most_threads(calls) if tweaks.launch_bounds else None,
        tuple(sorted(set.intersection(*scalars))) if tweaks.scalars else (),
        _pointers(calls, buffers, tweaks),
    )


def _most_threads(calls: Sequence[Call]) -> int:
    return max(math.prod(call.block) for call in calls)


def _vendor_blocks(code: Code, threads: int, arch: str) -> int:
    """As many as its registers let an SM hold. A cubin does not keep the number that its author asked for."""
    most_threads = SM_LIMITS.get(arch, SM_LIMITS[DEFAULT_ARCH]).threads
    return max(
        1, min(SM_REGISTERS // block_registers(code.registers, threads), most_threads // threads, MOST_RESIDENT_BLOCKS)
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

    def _build_unit(self, job: Job, index: int) -> Built:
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
        return Built(vendor, {}, f"{job.units[index].path.name}: {reason}")

    def drafts(self, job: Job, index: int) -> tuple[PtxUnit, dict[str, Draft]]:
        """Raises LiftError."""
        unit, vendor, launches = job.units[index], job.vendor_codes(index), {}
        for name, code in vendor.items():
            calls = [site.call for site in job.sites if site.unit == index and vendor[site.kernel].entry == code.entry]
            facts = launch_facts(list(dict.fromkeys(calls)), job.buffers, self._tweaks(name))
            launches[code.entry] = facts if self.optimizes else Launch(max_threads=facts.max_threads)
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
