"""What can be varied in a job's build, and the pipeline that a choice of settings stands for."""

import re
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from itertools import compress
from pathlib import Path
from typing import Any

from pytest_gpuperf.errors import CompileError, InputError, LiftError
from pytest_gpuperf.model.targets import SM_REGISTERS, block_registers, target_of
from pytest_gpuperf.pipelines.forms import MOST_RESIDENT_BLOCKS, Draft
from pytest_gpuperf.pipelines.hints import SCHEDULING_WORD, has_plain_loads, has_plain_stores, prefixed_symbol
from pytest_gpuperf.pipelines.lift import Lift
from pytest_gpuperf.pipelines.protocol import Job
from pytest_gpuperf.pipelines.restructure import Restructure, plan_for
from pytest_gpuperf.pipelines.specialize import Specialize, why_not_specializable
from pytest_gpuperf.pipelines.spilling import can_spill_to_shared
from pytest_gpuperf.pipelines.tweaks import Tweaks, family
from pytest_gpuperf.sass.plans import PREDICTED
from pytest_gpuperf.toolchain.bodies import reach_of
from pytest_gpuperf.toolchain.compiler import Compiler
from pytest_gpuperf.toolchain.nvcc import Nvcc
from pytest_gpuperf.toolchain.tools import in_parallel
from pytest_gpuperf.toolchain.units import PtxUnit, SourceUnit, TritonUnit
from pytest_gpuperf.workload.kernel import MAX_BLOCK_THREADS
from pytest_gpuperf.workload.triton_call import CONFIG, NUM_STAGES, NUM_WARPS, TRITON_SETTINGS
from pytest_gpuperf.workload.tunable import Value

AUTO, AS_LAUNCHED = "auto", "as launched"
CONTROLS = "ptxas --apply-controls"
PIPELINE, LIFT = "gpuperf --pipeline", "lift"
_CONTROLS_SINCE = (13, 3)  # older releases know the option too, but not today's files
_NAME_PREFIX = f"{SCHEDULING_WORD}_"
FACTS = ("scalars", "geometry", "launch_bounds", "alignment", "no_alias")
_REGISTER_CAPS = (32, 40, 48, 64, 80, 96, 128, 168, 255)
_BLOCKS = (1, 2, 3, 4, 6, 8, 12, MOST_RESIDENT_BLOCKS)
_OPTIONS: dict[str, tuple[Value, ...]] = {
    "nvcc --extra-device-vectorization": (False, True),
    "nvcc --jump-table-density": (AUTO, 0, 50),
    "ptxas --opt-level": (AUTO, 1, 2),
    "ptxas --register-usage-level": (AUTO, 0, 2, 8, 10),
    "ptxas --allow-expensive-optimizations": (AUTO, "false"),
    "ptxas --disable-optimizer-constants": (False, True),
}
FAST_MATH: dict[str, tuple[Value, ...]] = {
    "nvcc --use_fast_math": (False, True),
    "nvcc --ftz": (AUTO, "true"),
    "nvcc --prec-div": (AUTO, "false"),
    "nvcc --prec-sqrt": (AUTO, "false"),
    "ptxas --optimize-float-atomics": (False, True),
}


def is_of_launches(setting: str) -> bool:
    """Whether it makes other launches, as a macro and a Triton configuration do, and so is no pipeline's business."""
    return setting.isidentifier() or setting.partition(".")[2] in TRITON_SETTINGS


@dataclass(frozen=True)
class Knob:
    """A kernel's are named as in `gemm.unroll`, an option as in `ptxas --opt-level`, and a macro by itself."""

    name: str
    choices: tuple[Value, ...]  # the default comes first

    @property
    def is_fact(self) -> bool:
        return self.name.partition(".")[2] in FACTS

    @property
    def is_of_launches(self) -> bool:
        return is_of_launches(self.name)

    @property
    def changes_numerics(self) -> bool:
        return self.is_of_launches or self.name in FAST_MATH


def _source_knobs(unit: SourceUnit, kernel: str) -> Iterator[tuple[str, Sequence[Value]]]:
    yield from ((fact, (True, False)) for fact in FACTS)
    reaches = [reach_of(unit.source.text, definition) for definition in unit.kernels[kernel].definitions]
    loops = [loop for reach in reaches for loop in reach.loops]
    if loops:
        yield "unroll", (AUTO, 1, 2, 4, 8, 16, 32, 64, 128)
    if not all(loop.is_innermost for loop in loops):
        yield "unroll_outer", (AUTO, 1, 2, 4, 8, 16)
    if any(reach.functions for reach in reaches):
        yield "inline", (AUTO, "always", "never")


def _ptx_knobs(unit: PtxUnit, draft: Draft, threads: int) -> Iterator[tuple[str, Sequence[Value]]]:
    arch, head = unit.flags.target.rstrip("af"), draft.ptx.partition("{")[0]
    if merger := draft.merger:
        for axis, factors in zip("xyz", merger.factors((1, 2, 4, 8, 16)), strict=True):
            yield f"merge_{axis}", (AUTO, *factors) if factors[1:] else ()
    if ".maxnreg" not in head and not unit.flags.mentions("maxrregcount"):
        yield "max_registers", (AUTO, *(n for n in _REGISTER_CAPS if block_registers(n, threads) <= SM_REGISTERS))
        if re.search(r"\.(maxntid|reqntid)\b", head):
            sm = target_of(arch).sm
            most_threads = sm.threads if sm else MAX_BLOCK_THREADS
            yield "blocks_per_sm", (AUTO, *(blocks for blocks in _BLOCKS if blocks * threads <= most_threads))
    if has_plain_loads(draft.ptx):
        yield "loads", (AUTO, "evict_first", "evict_last", "no_allocate")
        yield "prefetch_bytes", (AUTO, *target_of(arch).prefetch_sizes_bytes)
    if has_plain_stores(draft.ptx):
        yield "stores", (AUTO, "cg", "cs", "wt")


def _ptxas_knobs(job: Job, index: int, drafted: PtxUnit, kernel: str) -> Iterator[tuple[str, Sequence[Value]]]:
    entry = drafted.kernels[kernel].entry
    is_taken = prefixed_symbol(entry, _NAME_PREFIX) in drafted.ptx.entries
    if SCHEDULING_WORD not in entry and not is_taken:
        yield "name_prefix", (AUTO, _NAME_PREFIX)
    # What the facts fold away, such as an `assert`, comes back without them. So the vendor's PTX counts too.
    units = [unit for unit in (job.units[index], drafted) if isinstance(unit, PtxUnit)]
    calls = [site.call for site in job.sites_in(index) if site.kernel == kernel]
    if all(can_spill_to_shared(job.compiler.nvcc, unit, kernel, calls) for unit in units):
        yield "spills", (AUTO, "shared")


def _triton_knobs(unit: TritonUnit) -> Iterator[Knob]:
    found: dict[str, tuple[Value, ...]] = {
        CONFIG: (AUTO, *unit.configs),  # the default too, so that a recipe survives their reordering
        NUM_WARPS: (AUTO, 1, 2, 4, 8, 16),
        NUM_STAGES: (AUTO, 1, 2, 3, 4, 5),
    }
    return (Knob(f"{family(unit.code.kernel)}.{name}", choices) for name, choices in found.items())


def plain_drafts(job: Job, index: int) -> tuple[PtxUnit, dict[str, Draft]]:
    """A cubin has those of its lifted code."""
    unit = job.units[index]
    return Specialize().drafts(job, index, unit) if isinstance(unit, PtxUnit) else Lift().drafts(job, index)


def _layout_knobs(job: Job) -> Iterator[Knob]:
    kernels = list(dict.fromkeys((site.unit, site.kernel) for site in job.sites))
    plans = in_parallel(lambda each: plan_for(job, *each), kernels)
    restructurable = {family(kernel) for (_, kernel), plan in zip(kernels, plans, strict=True) if plan.offers}
    for (_, kernel), plan in zip(kernels, plans, strict=True):
        if family(kernel) in restructurable:
            yield Knob(f"{family(kernel)}.layout", (AS_LAUNCHED, PREDICTED, *(offer.name for offer in plan.offers)))


def _kernel_knobs(job: Job, index: int) -> Iterator[Knob]:
    unit = job.units[index]
    with suppress(CompileError, InputError):  # the plain build reports that
        drafted, drafts = plain_drafts(job, index)
        for kernel, draft in drafts.items():
            threads = max(site.call.threads for site in job.sites_in(index) if site.kernel == kernel)
            found = [*_ptx_knobs(drafted, draft, threads), *_ptxas_knobs(job, index, drafted, kernel)]
            if not isinstance(unit, PtxUnit):
                found[:0] = ((fact, (True, False)) for fact in FACTS)
            if isinstance(unit, SourceUnit) and not why_not_specializable(unit):
                found[:0] = _source_knobs(unit, kernel)
            yield from (Knob(f"{family(kernel)}.{name}", tuple(choices)) for name, choices in found)


def _option_knobs(nvcc: Nvcc, units: Sequence[PtxUnit], fast_math: bool) -> Iterator[Knob]:
    """Those that this toolkit has, and that the user has not set."""
    for name, choices in (_OPTIONS | (FAST_MATH if fast_math else {})).items():
        tool, option = name.split()
        applies = tool == "ptxas" or not all(map(why_not_specializable, units))
        if applies and option in nvcc.options_of(tool) and not any(u.flags.mentions(option[2:]) for u in units):
            yield Knob(name, choices)


def shared(groups: Iterable[Sequence[Knob]]) -> list[Knob]:
    """The knobs that all groups have, with the choices that all offer."""
    first, *others = ({knob.name: knob.choices for knob in group} for group in groups)
    common = (
        Knob(name, tuple(c for c in choices if all(c in other.get(name, ()) for other in others)))
        for name, choices in first.items()
    )
    return [knob for knob in common if knob.choices[1:]]


def _unit_lifts(job: Job, index: int) -> bool:
    try:
        Lift().drafts(job, index)
    except (LiftError, CompileError):
        return False
    return True


def _lifting_units(job: Job) -> list[int]:
    """A captured program is lifted kernel by kernel, and any other whole or not at all."""
    indices = range(len(job.units))
    if job.captured:
        return list(compress(indices, in_parallel(partial(_unit_lifts, job), indices)))
    return list(indices) if all(_unit_lifts(job, index) for index in indices) else []


def knobs_of(job: Job, *, fast_math: bool, lifting: bool = True, layouts: bool = True) -> list[Knob]:
    """Finding out whether `lift` is among the choices takes a second, and so does finding the layouts."""
    lifted = _lifting_units(job) if lifting else []
    indices = [index for index, unit in enumerate(job.units) if index in lifted or isinstance(unit, PtxUnit)]
    by_name = defaultdict(list)
    of_triton = (knob for unit in job.units if isinstance(unit, TritonUnit) for knob in _triton_knobs(unit))
    of_kernels = (knob for index in indices for knob in _kernel_knobs(job, index))
    for knob in (*of_triton, *(_layout_knobs(job) if layouts else ()), *of_kernels):
        by_name[knob.name].append([knob])
    units = [unit for unit in job.units if isinstance(unit, PtxUnit)]
    options = _option_knobs(job.compiler.nvcc, units, fast_math) if by_name and indices else ()
    pipelines = [Knob(PIPELINE, ("specialize", LIFT))] if lifted else []
    return [*(knob for namesakes in by_name.values() for knob in shared(namesakes)), *options, *pipelines]


def read_controls(path: Path, nvcc: Nvcc) -> bytes:
    if tuple(map(int, nvcc.version.split("."))) < _CONTROLS_SINCE:
        raise InputError(f"the controls file {path} needs the ptxas of CUDA 13.3 or later, and this is {nvcc.version}")
    try:
        return path.read_bytes()
    except OSError as error:
        raise InputError(f"cannot read the controls file {path}: {error.strerror}") from None


def tweaks_in(settings: Mapping[str, Value]) -> dict[str, Tweaks]:
    """By the kernel's family."""
    values: dict[str, dict[str, Any]] = defaultdict(dict)
    for name, value in sorted(settings.items()):
        if " " not in name and not is_of_launches(name):
            kernel, _, tweak = name.partition(".")
            values[kernel][tweak] = value
    return {kernel: Tweaks(**chosen) for kernel, chosen in values.items()}


def pipeline_for(settings: Mapping[str, Value], compiler: Compiler, root: Path) -> Specialize | Lift | Restructure:
    """`settings` are those that are not at their default. Those that make other launches are passed over."""
    options: dict[str, list[str]] = defaultdict(list)
    controls = None
    for name, value in sorted(settings.items()):
        if name == CONTROLS:
            controls = read_controls(root / str(value), compiler.nvcc)
        elif " " in name:
            tool, option = name.split()
            options[tool].append(option if value is True else f"{option}={value}")
    tweaked = tuple(tweaks_in(settings).items())
    ptxas_options = tuple(f"-Xptxas={option}" for option in options["ptxas"])
    pipeline: Specialize | Lift = Specialize(tweaked, tuple(options["nvcc"]), ptxas_options, controls)
    if settings.get(PIPELINE) == LIFT:
        pipeline = Lift(tweaked, ptxas_options, controls, falls_back=False)
    return Restructure(pipeline) if any(tweaks.layout for _, tweaks in tweaked) else pipeline
