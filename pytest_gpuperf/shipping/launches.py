"""What one call of the fixture has to ship, as plain data: each launch's vendor build, and a faster one if any."""

import json
from collections import defaultdict
from collections.abc import Mapping, Sequence
from itertools import combinations
from typing import Any

import numpy as np

from pytest_gpuperf.model.arguments import Argument
from pytest_gpuperf.model.buffers import ALIGNMENT_BYTES, Buffer, Role
from pytest_gpuperf.model.program import Program
from pytest_gpuperf.model.steps import Code, KernelLaunch
from pytest_gpuperf.pipelines import OPTIMIZED
from pytest_gpuperf.pipelines.protocol import Job
from pytest_gpuperf.subjects.builds import Build
from pytest_gpuperf.toolchain.cubin import read_cubin
from pytest_gpuperf.toolchain.units import TritonUnit
from pytest_gpuperf.toolchain.variables import COMPILERS_DATA
from pytest_gpuperf.verdicts import BuildReport, CallReport
from pytest_gpuperf.workload.parameters import Parameter

Data = dict[str, Any]


def _has_variables(program: Program) -> bool:
    return any(
        symbol.size and (symbol.section or "").startswith(".nv.global") and not symbol.name.startswith(COMPILERS_DATA)
        for code in program.codes
        for symbol in read_cubin(code.cubin).symbols
    )


def _why_left_out(vendor: Program, build: Build | None, report: BuildReport | None) -> str | None:
    if build is None or report is None:
        return "`optimized` was not built"
    program, recipe = build.program, build.recipe
    if program.key == vendor.key:
        return "`optimized` is the vendor's code"
    if report.speedup is None and not (recipe and not recipe.outdated):
        return "`optimized` was not timed in this run, and no search has confirmed this very code"
    if report.speedup is not None and (report.speedup_low or 0) <= 1:
        return f"`optimized` was not shown to be faster ({report.speedup:.2f}x)"
    if lack := _what_loaders_lack(program):  # a recipe's macros can bring that in
        return f"with the recipe, {lack}"
    if _has_variables(vendor) or _has_variables(program):
        return "it has __device__ variables, which two builds would not share"
    has_macros = recipe and any(name.isidentifier() for name in recipe.settings)
    is_alike = len(program.launches) == len(vendor.launches) == 1 and set(program.buffers) <= set(vendor.buffers)
    if has_macros and not is_alike:
        return (
            "the recipe's macros tie several launches together, or need other working memory, so no launch can fall "
            "back alone. Put their values first in Tunable, which makes them the vendor build's too, and tune again"
        )
    return None


def _types(parameter: Parameter, argument: Argument) -> list[str]:
    """Empty where only the size is known."""
    return ["pointer"] if argument.pointers or parameter.pointee else list(parameter.number_dtypes)


def _assumed(argument: Argument, types: Sequence[str], buffers: Mapping[str, Buffer]) -> Data:
    if argument.whole_buffer is not None:
        return {"size_bytes": buffers[argument.whole_buffer].size_bytes}
    if types == ["pointer"]:
        return {"size_bytes": None}
    is_number = types and types[0] != "bfloat16"
    shown = {"value": str(np.frombuffer(argument.data, types[0])[0])} if is_number else {}
    return {"bytes": argument.data.hex(), **shown}


def _geometry(step: KernelLaunch) -> Data:
    return {"grid": list(step.call.grid), "block": list(step.call.block), "shared_mem": step.call.shared_mem}


def _code(code: Code) -> Data:
    return {"cubin": code.cubin, "entry": code.entry}


def _assumes(vendor: KernelLaunch, types: list[list[str]], buffers: Mapping[str, Buffer]) -> Data:
    """All of the launch that was tested, whichever facts a build's compiler was told."""
    arguments = vendor.call.arguments
    arrays = {at: buffers[name] for at, argument in enumerate(arguments) for name in argument.buffer_names}
    pairs = list(combinations(arrays, 2))
    return {
        **_geometry(vendor),
        "arguments": [
            {"parameter": argument.name, **_assumed(argument, kinds, buffers)}
            for argument, kinds in zip(arguments, types, strict=True)
        ],
        "alignment_bytes": ALIGNMENT_BYTES,
        "same": [[a, b] for a, b in pairs if arrays[a] == arrays[b]],
        "apart": [
            [a, b] for a, b in pairs if arrays[a] != arrays[b] and {arrays[a].role, arrays[b].role} != {Role.INPUT}
        ],
    }


def _runs(vendor: KernelLaunch, tuned: KernelLaunch) -> Data:
    position = {argument.whole_buffer: at for at, argument in enumerate(vendor.call.arguments)}
    return {
        **_code(tuned.code),
        "code_hash": tuned.code.code_hash,
        **_geometry(tuned),
        "arguments": [
            {"argument": position[a.whole_buffer]} if a.pointers else {"bytes": a.data.hex()}
            for a in tuned.call.arguments
        ],
    }


def _what_loaders_lack(program: Program) -> str | None:
    attributes = [launch.call.attributes for launch in program.launches]
    if any(each.cooperative for each in attributes):
        return "it has a cooperative launch, which the loaders do not make"
    if any(each.cluster for each in attributes):
        return "it has a launch in clusters, which the loaders do not make"
    if program.variables:
        return "it sets variables with symbols=, which the loaders do not"
    if program.copies:
        return "it passes a table, which the loaders do not build"
    if unusual := next((argument for argument in program.arguments if not argument.is_plain), None):
        return (
            f"`{unusual.name}` is a struct with pointers, an At or a TensorMap, and the loaders pass only whole arrays"
        )
    return None


def _why_refused(job: Job, vendor: Program) -> str | None:
    if any(isinstance(unit, TritonUnit) for unit in job.units):
        # Even the vendor's build holds only for such arguments as the test's, so a loader would have no fall-back.
        return "it launches a Triton kernel, which Triton's own runtime loads"
    return _what_loaders_lack(vendor)


def launches_to_ship(report: CallReport, builds: Sequence[Build], job: Job | None, arch: str) -> list[Data]:
    if job is None:
        return [{"test": report.label, "refused": "its kernels are loaded by the libraries that it calls"}]
    if reason := _why_refused(job, builds[0].program):
        return [{"test": report.label, "refused": reason}]
    vendor, build = builds[0].program, next((b for b in builds if b.name == OPTIMIZED), None)
    left_out = _why_left_out(vendor, build, next((b for b in report.builds if b.name == OPTIMIZED), None))
    origin = {"test": report.label, "settings": build.recipe.settings if build and build.recipe else {}}
    shipped = {}
    for at, (site, step) in enumerate(zip(job.sites, vendor.launches, strict=True)):
        parameters = job.units[site.unit].kernels[site.kernel].parameters
        types = [_types(*pair) for pair in zip(parameters, step.call.arguments, strict=True)]
        assumes = _assumes(step, types, job.buffers)
        runs = _runs(step, build.program.launches[at]) if build and not left_out else None
        shipped[site] = {
            "test": report.label,
            "kernel": site.kernel,
            "arch": arch,
            "code_hash": step.code.code_hash,
            "parameters": [
                {"name": parameter.name, "size_bytes": parameter.size_bytes, "types": kinds}
                for parameter, kinds in zip(parameters, types, strict=True)
            ],
            "vendor": _code(step.code),
            "situation": json.dumps([site.kernel, arch, assumes]),
            "tuned": runs and origin | {"assumes": assumes, "runs": runs},
            "left_out": left_out,
        }
    return list(shipped.values())


def without_disputes(launches: Sequence[Data]) -> list[Data]:
    """A loader cannot tell tests apart by their values, tolerances or cards. So those of one launch must agree."""
    tests: dict[str, dict[str, str]] = defaultdict(dict)  # by situation, then by build
    for launch in launches:
        runs = launch["tuned"] and launch["tuned"]["runs"] | {"cubin": None}
        tests[launch["situation"]][json.dumps(runs)] = launch["test"]

    def settled(launch: Data) -> Data:
        rivals = tests[launch["situation"]]
        if len(rivals) == 1 or not launch["tuned"]:
            return launch
        reason = (
            f"{' and '.join(sorted(rivals.values()))} have the same launch but different builds. "
            "Choose one with -k, or tune them together with --gpuperf-tune-across"
        )
        return launch | {"tuned": None, "left_out": reason}

    return list(map(settled, launches))
