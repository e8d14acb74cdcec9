"""`gpuperf lift`: one kernel at any stage between its machine code and new machine code."""

import argparse
import re
from dataclasses import replace
from pathlib import Path

import numpy as np
from tabulate import tabulate

from pytest_gpuperf.cli.output import say
from pytest_gpuperf.errors import InputError
from pytest_gpuperf.model.arguments import Argument
from pytest_gpuperf.model.buffers import Buffer, Role
from pytest_gpuperf.model.facts import LaunchFacts, facts_of
from pytest_gpuperf.model.steps import Call
from pytest_gpuperf.model.targets import DEFAULT_ARCH, target_of
from pytest_gpuperf.sass import require_lifter
from pytest_gpuperf.sass.planning import plan_of
from pytest_gpuperf.sass.plans import PREDICTED, Original, Plan
from pytest_gpuperf.settings import Settings, parse_archs
from pytest_gpuperf.subjects.jobs import with_project
from pytest_gpuperf.toolchain.compiler import Compiler
from pytest_gpuperf.toolchain.cubin import read_cubin
from pytest_gpuperf.toolchain.flags import Flags
from pytest_gpuperf.toolchain.ptx import PtxModule
from pytest_gpuperf.toolchain.units import PtxUnit, Signature
from pytest_gpuperf.workload.kernel import Kernel
from pytest_gpuperf.workload.parameters import Parameter, pack_value

_LAID_OUT_STAGES = ("optimized", "llvm", "ptx", "new-sass")
_AMPLE_BYTES = 1 << 40  # the command is not told the arrays' sizes, and some layouts are legal only within them


def _sizes(text: str, option: str) -> tuple[int, ...]:
    try:
        return tuple(int(size) for size in text.split(","))
    except ValueError:
        raise InputError(f"{option} takes one to three sizes, such as 32,8, not {text!r}") from None


def _number(text: str) -> object:
    dtype, _, digits = text.rpartition(":")
    try:
        value = int(digits) if digits.lstrip("+-").isdigit() else float(digits)
        return np.dtype(dtype).type(value) if dtype else value
    except (ValueError, TypeError, OverflowError):
        raise InputError(
            f"{text!r} in --args is no array's name, number, typed number such as int32:5, or None"
        ) from None


def _argument(parameter: Parameter, text: str) -> Argument:
    if text == "None" or not text.isidentifier():
        return Argument(parameter.name, pack_value(parameter, None if text == "None" else _number(text)))
    if not parameter.may_point:
        raise InputError(f"{parameter} is not a pointer, but was given the array {text}")
    return Argument.pointing_at(parameter.name, text)


def _launch(arguments: argparse.Namespace, kernel: Kernel, signature: Signature) -> LaunchFacts:
    shape = kernel(_sizes(arguments.grid or "1", "--grid"), _sizes(arguments.block or "1", "--block"), ())
    texts = [text.strip() for text in arguments.args.split(",")] if arguments.args else []
    if texts and len(texts) != len(signature.parameters):
        listed = ", ".join(map(str, signature.parameters))
        raise InputError(f"--args gives {len(texts)}, but {kernel.name} takes {len(signature.parameters)}: {listed}")
    call = Call(shape.grid, shape.block, 0, tuple(map(_argument, signature.parameters, texts)))
    size_bytes = _AMPLE_BYTES if arguments.layout or arguments.stage in ("nest", "layouts") else 0
    buffers = {name: Buffer(name, Role.INOUT, (), "", size_bytes) for name in call.buffer_names}
    facts = facts_of(call, buffers)
    facts = facts if arguments.block else replace(facts, block=None, max_threads=None)
    return replace(facts, grid=facts.grid if arguments.grid else None, pointers=facts.pointers if texts else None)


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
    return tabulate(rows, ["layout", "cost", ""], floatfmt=".2f")


def _text_at(stage: str, layout: str | None, original: Original, cache_dir: Path) -> str:
    from pytest_gpuperf.sass.stages import laid_out_text_at, nest_text, text_at

    launch = original.launch
    if (layout or stage in ("nest", "layouts")) and not (launch.grid and launch.block and launch.pointers is not None):
        raise InputError("restructuring needs the whole launch: give --grid, --block and --args")
    if layout and stage not in _LAID_OUT_STAGES:
        raise InputError(f"--layout goes with the stages {', '.join(_LAID_OUT_STAGES)}, not with {stage}")
    if stage == "nest":
        return nest_text(original, cache_dir)
    if stage == "layouts":
        return _layouts(_plan(original, cache_dir))
    if not layout:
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
    code, launch = compiler.assemble(unit)[kernel.name], _launch(arguments, kernel, unit.kernels[kernel.name])
    original = Original(code.cubin, code.entry, launch, target_of(arch).usual_sm_count)
    if arguments.stage == "sass" and not arguments.layout:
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
