"""From a launch of a Triton kernel to a compiled unit, and an ordinary launch of that."""

import inspect
import math
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from dataclasses import replace
from importlib import import_module
from pathlib import Path

import numpy as np

from pytest_gpuperf.errors import CompileError, GpuperfError, InputError
from pytest_gpuperf.model.arguments import POINTER_BYTES
from pytest_gpuperf.model.hardware import Hardware
from pytest_gpuperf.toolchain import amd
from pytest_gpuperf.toolchain.compiler import codes_in
from pytest_gpuperf.toolchain.cubin import read_cubin
from pytest_gpuperf.toolchain.toolkits import triton_toolkit
from pytest_gpuperf.toolchain.triton.arguments import for_triton, passed
from pytest_gpuperf.toolchain.triton.decorators import apply_decorators
from pytest_gpuperf.toolchain.units import Signature, TritonUnit
from pytest_gpuperf.workload.arrays import Scratch
from pytest_gpuperf.workload.kernel import Launch, grid_of
from pytest_gpuperf.workload.parameters import Parameter
from pytest_gpuperf.workload.triton_call import CONFIG, TritonCall, jit_function_of

_OLDEST = (3, 6)
_HIDDEN = ("global_scratch", "profile_scratch")  # the pointers that Triton adds to every kernel's parameters
_SKIPPED_BY_AUTOTUNE = ("CompileTimeAssertionFailure", "PTXASError")


class _UnfitError(GpuperfError):
    """What makes Triton's autotuner pass over a configuration."""

    def __init__(self, cause: GpuperfError, configs: list[str]) -> None:
        self.cause, self.configs = cause, configs


def is_skipped_by_autotune(error: CompileError) -> bool:
    """On any other, Triton's autotuner gives up."""
    return any(f"{kind}:" in str(error) for kind in _SKIPPED_BY_AUTOTUNE)


@contextmanager
def _blaming(kernel: str) -> Iterator[None]:
    """Triton refuses arguments with Python's own errors, and a grid or a heuristic is the user's code."""
    try:
        yield
    except InputError as error:
        raise InputError(f"the launch of {kernel}: {error}") from None
    except GpuperfError:
        raise
    except Exception as error:
        said = str(error).replace("dynamic_func", kernel)
        raise InputError(f"the launch of {kernel}: {type(error).__name__}: {said}") from None


def _version() -> str:
    version = str(import_module("triton").__version__)
    if tuple(map(int, version.split(".")[:2])) < _OLDEST:
        raise InputError(f'Triton {version} is too old to be compiled ahead of time: pip install "triton>=3.6"')
    return version


def read_triton(launch: Launch, call: TritonCall, hardware: Hardware, cache_dir: Path) -> tuple[Launch, TritonUnit]:
    """Unless a search has chosen one, the configuration is the first that this hardware can run."""

    def read(chosen: Mapping[str, object]) -> tuple[Launch, TritonUnit]:
        return _read(launch, replace(call, chosen=chosen), hardware, cache_dir)

    def first_that_fits() -> tuple[dict[str, object], tuple[Launch, TritonUnit]]:
        try:
            return {}, read({})
        except _UnfitError as first:
            for config in first.configs[1:]:
                with suppress(_UnfitError):
                    return {CONFIG: config}, read({CONFIG: config})
            raise

    try:
        if CONFIG in call.chosen:
            return read(call.chosen)
        default, plain = first_that_fits()
        return read({**default, **call.chosen}) if call.chosen else plain
    except _UnfitError as error:
        raise error.cause from None


def _read(launch: Launch, call: TritonCall, hardware: Hardware, cache_dir: Path) -> tuple[Launch, TritonUnit]:
    toolkit = triton_toolkit(_version())
    from pytest_gpuperf.toolchain.triton.backend import compile_kernel, specialize

    name, function, arch = launch.kernel.name, launch.kernel.triton_function, hardware.arch
    target, jit = hardware.target, jit_function_of(function)
    path = Path(inspect.getfile(jit.fn))
    with _blaming(name):
        arguments = for_triton(launch.args)
        given = {keyword: for_triton(value) for keyword, value in call.keywords.items()}
        keywords, configs = apply_decorators(function, arguments, given, call)
        kernel = specialize(jit, arguments, keywords, target)
        grid = grid_of(call.grid(dict(kernel.values))) if call.grid else launch.grid
        pairs = passed(kernel.types, kernel.values)
    try:
        compiled = compile_kernel(kernel, cache_dir)
    except CompileError as error:
        refusal = CompileError(f"{name} in {path} does not compile for {arch}:\n{error}")
        raise (_UnfitError(refusal, configs) if is_skipped_by_autotune(error) else refusal) from None
    entry, shared_bytes = compiled.metadata["name"], compiled.metadata["shared"]
    for what, needed, most in (
        ("bytes of shared memory", shared_bytes, target.block_shared_bytes),
        ("columns of tensor memory", compiled.metadata["tmem_size"] or 0, target.tensor_memory_columns),
    ):
        if most and needed > most:
            needs = f"{name} needs {needed} {what}, where {arch} has {most} a block"
            raise _UnfitError(InputError(f"{needs}: use smaller blocks or fewer num_stages"), configs)
    for hidden in _HIDDEN:
        size_bytes = compiled.metadata[f"{hidden}_size"] * math.prod(grid)
        memory = Scratch(size_bytes, np.uint8) if size_bytes else None
        pairs.append((Parameter.of_type(hidden, POINTER_BYTES, "void*"), memory))
    kernels = {name: Signature(entry, tuple(parameter for parameter, _ in pairs))}
    if target.has_cubins:
        code, ptx = codes_in(compiled.binary, compiled.log, kernels, path)[name], compiled.assembly
        _check_layout(name, kernels[name], compiled.binary, toolkit)
    else:
        code, ptx = amd.code_of(name, entry, compiled.binary, compiled.assembly), None
    block = compiled.metadata["num_warps"] * target.warp_threads, 1, 1
    unit = TritonUnit(path, kernels, code.cubin, code, ptx, toolkit, kernel.identity, tuple(configs))
    values, cooperative = tuple(value for _, value in pairs), bool(kernel.options.get("launch_cooperative_grid"))
    return Launch(launch.kernel, grid, block, values, shared_bytes, None, cooperative, launch.in_graph), unit


def _check_layout(name: str, signature: Signature, cubin: bytes, toolkit: str) -> None:
    wanted, known = read_cubin(cubin).parameter_sizes(signature.entry), [p.size_bytes for p in signature.parameters]
    if wanted != known:
        raise InputError(
            f"{toolkit} gave {name} parameters of {wanted} bytes, where {known} were expected, so it cannot be "
            "launched. Turn off any instrumentation, or upgrade pytest-gpuperf"
        )
