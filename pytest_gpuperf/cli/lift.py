"""`gpuperf lift`: one kernel at any stage between its machine code and new machine code."""

import argparse
import re
from pathlib import Path

from tabulate import tabulate

from pytest_gpuperf.cli.lift_launch import launch_of
from pytest_gpuperf.cli.output import say
from pytest_gpuperf.errors import InputError
from pytest_gpuperf.model.targets import DEFAULT_ARCH, target_of
from pytest_gpuperf.sass import require_lifter
from pytest_gpuperf.sass.planning import plan_of
from pytest_gpuperf.sass.plans import PREDICTED, Original, Plan
from pytest_gpuperf.settings import Settings, parse_archs
from pytest_gpuperf.subjects.jobs import with_project
from pytest_gpuperf.toolchain.compiler import Compiler
from pytest_gpuperf.toolchain.cubin import read_cubin
from pytest_gpuperf.toolchain.flags import Flags
from pytest_gpuperf.toolchain.layouts import with_layouts
from pytest_gpuperf.toolchain.ptx import PtxModule
from pytest_gpuperf.toolchain.units import PtxUnit
from pytest_gpuperf.workload.kernel import Kernel

_LAID_OUT_STAGES = ("optimized", "llvm", "ptx", "new-sass")


def _machine_code(listing: str) -> str:
    return "\n".join(line for line in listing.splitlines()[1:] if line.strip() and not re.match(r"\s+\.|//", line))


def _plan(original: Original, cache_dir: Path) -> Plan:
    plan = plan_of(original, cache_dir)
    if not plan.offers:
        raise InputError(f"the kernel is not restructured: {plan.why_not}")
    return plan


def _layouts(plan: Plan) -> str:
    rows = []
    for offer in plan.offers:
        rows.append([offer.name, offer.cycles / plan.offers[0].cycles, PREDICTED if offer == plan.choice else ""])
    table = tabulate(rows, ["layout", "cost", ""], floatfmt=".2f")
    if plan.choice is None:
        return f"{table}\n\n`optimized` takes none of these: {plan.why_not}"
    if plan.choice != plan.offers[0]:
        return f"{table}\n\n`optimized` passes over the cheaper ones, as the cost model is not sure of their gain"
    return table


def _text_at(stage: str, layout: str | None, original: Original, cache_dir: Path) -> str:
    from pytest_gpuperf.sass.stages import laid_out_text_at, nest_text, text_at

    launch = original.launch
    is_restructured = layout is not None or stage in ("nest", "layouts")
    if is_restructured and not (launch.grid and launch.block and launch.pointers is not None):
        raise InputError("restructuring needs the whole launch: give --grid, --block and --args")
    if layout is not None and stage not in _LAID_OUT_STAGES:
        raise InputError(f"--layout goes with the stages {', '.join(_LAID_OUT_STAGES)}, not with {stage}")
    if stage == "nest":
        return nest_text(original, cache_dir)
    if stage == "layouts":
        return _layouts(_plan(original, cache_dir))
    if layout is None:
        return text_at(stage, original.cubin, original.entry, launch, cache_dir)
    plan = _plan(original, cache_dir)
    offer = plan.named(layout)
    if offer is None:
        why = plan.why_not if layout == PREDICTED else "--stage layouts lists those that it has"
        raise InputError(f"the kernel has no layout `{layout}`: {why}")
    return laid_out_text_at(stage, original, offer, cache_dir)


def run(arguments: argparse.Namespace, settings: Settings) -> int:
    require_lifter()
    from pytest_gpuperf.sass.image import listing_of

    archs = parse_archs(arguments.arch) if arguments.arch else (*settings.arch, DEFAULT_ARCH)
    arch, cache_dir = next((arch for arch in archs if target_of(arch).has_cubins), None), settings.cache_dir
    if arch is None:
        raise InputError(f"only NVIDIA's machine code is lifted, and {archs[0]} is {target_of(archs[0]).maker}'s")
    folders = [folder.absolute() for folder in arguments.include]
    kernel = Kernel(arguments.file.absolute(), arguments.kernel, defines=arguments.define, include_dirs=folders)
    compiler = Compiler(settings.nvcc, cache_dir)
    unit = compiler.read(with_project(kernel.source, settings), [kernel.name], arch)
    if "{" in (arguments.args or ""):
        unit = with_layouts(unit, compiler)
    code = compiler.assemble(unit)[kernel.name]
    launch = launch_of(arguments, kernel, unit.kernels[kernel.name])
    original = Original(code.cubin, code.entry, launch, target_of(arch).usual_sm_count)
    if arguments.stage == "sass" and arguments.layout is None:
        shown = _machine_code(listing_of(code.cubin, code.entry, cache_dir))
    elif arguments.stage == "new-sass":
        ptx = PtxModule(_text_at("ptx", arguments.layout, original, cache_dir))
        flags = Flags(f"sm_{read_cubin(code.cubin).sm}", (), (), (), ())
        rebuilt = compiler.assemble(PtxUnit(unit.path, unit.kernels, flags, ptx))[kernel.name]
        shown = _machine_code(listing_of(rebuilt.cubin, rebuilt.entry, cache_dir))
    else:
        shown = _text_at(arguments.stage, arguments.layout, original, cache_dir)
    say(*shown.splitlines())
    return 0
