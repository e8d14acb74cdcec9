"""Has Triton specialize and compile a kernel as a launch on a card would."""

import json
import threading
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import triton
from triton import knobs
from triton._C.libtriton import get_cache_invalidating_env_vars
from triton.backends.compiler import BaseBackend, GPUTarget
from triton.compiler import ASTSource, make_backend
from triton.runtime.cache import get_cache_key
from triton.runtime.jit import create_function_from_signature

from pytest_gpuperf.errors import CompileError, InputError
from pytest_gpuperf.model.targets import TARGETS, Target
from pytest_gpuperf.toolchain.cache import cached
from pytest_gpuperf.toolchain.forks import run_forked

# Triton hashes and imports lazily, under locks that a fork must not find taken.
_TRITON = threading.Lock()
_METADATA = ("name", "num_warps", "shared", "tmem_size", "global_scratch_size", "profile_scratch_size")
_UNSUPPORTED = {"num_ctas": 1, "launch_pdl": False}  # with the value that is


@dataclass(frozen=True)
class Specialized:
    types: dict[str, object]  # by parameter
    values: dict[str, object]
    identity: str  # of the function and all that it uses
    key: str  # of all that goes into the binary
    source: Any
    target: Any
    options: dict[str, object]


@dataclass(frozen=True)
class Compiled:
    metadata: dict[str, Any]
    assembly: str  # PTX, or AMD's
    binary: bytes
    log: str


def _gpu_target(target: Target) -> Any:
    arch = int(target.arch.removeprefix("sm_")) if target.triton_backend == "cuda" else target.arch
    return GPUTarget(target.triton_backend, arch, target.warp_threads)


def _options_of(target: Target) -> set[str]:
    return set(vars(make_backend(_gpu_target(target)).parse_options({})))


def _without_torch(backend: Any) -> Any:
    """AMD's back end imports PyTorch to ask whether 32 bits can index a tensor."""

    class Backend(type(backend)):  # type: ignore[misc]
        @staticmethod
        def get_tensor_specialization(tensor: Any, **choices: object) -> str:
            is_small = bool(knobs.amd.use_buffer_ops and tensor.ptr_range() < 2**31)
            return str(BaseBackend.get_tensor_specialization(tensor, **choices)) + "S" * is_small

    return Backend(backend.target)


def _check_keywords(jit: Any, keywords: Mapping[str, object], target: Target) -> dict[str, object]:
    """One launch serves every maker's cards, so each compiler ignores the others' options."""
    own = _options_of(target)
    one_of_each = {known.triton_backend: known for known in TARGETS.values() if known.maker != target.maker}
    other = set().union(*map(_options_of, one_of_each.values()))
    for name, value in keywords.items():
        if name not in (*jit.arg_names, *own, *other):
            raise InputError(
                f"`{name}` is neither an option of Triton nor one of its parameters, "
                f"which are: {', '.join(jit.arg_names)}"
            )
        if name not in jit.arg_names and value not in (None, _UNSUPPORTED.get(name, value)):
            raise InputError(f"{name}={value} needs a kind of launch that is not supported")
    return {name: value for name, value in keywords.items() if name in jit.arg_names or name in own}


def _check_globals(function: Any) -> None:
    """Triton hashes a function once, so the code for other values would be cached under the first ones' key."""
    for (name, _), (value, scope) in getattr(function, "used_global_vals", {}).items():
        if name not in scope or scope[name] != value:
            raise InputError(
                f"the global {name} was {value} when Triton first read the kernel, and has changed since, which "
                "Triton does not allow: make it a tl.constexpr parameter"
            )


def specialize(jit: Any, arguments: Sequence[object], keywords: Mapping[str, object], target: Target) -> Specialized:
    """The steps of JITFunction.run, which asks the driver for its target and so cannot be called."""
    with _TRITON:
        keywords = _check_keywords(jit, keywords, target)
        backend = make_backend(_gpu_target(target))
        if target.triton_backend == "hip":
            backend = _without_torch(backend)
        keywords["debug"] = keywords.get("debug", jit.debug) or knobs.runtime.debug
        binder = create_function_from_signature(jit.signature, jit.params, backend)
        values, specialization, others = binder(*arguments, **keywords)
        options, types, constants, attributes = jit._pack_args(backend, keywords, values, specialization, others)
        if jit.is_gluon():
            from triton.experimental.gluon._runtime import GluonASTSource as Source
        else:
            Source = ASTSource
        source = Source(jit, types, constants, attributes)
        key = get_cache_key(source, backend, options, env_vars=get_cache_invalidating_env_vars())
        for function in (jit, *values.values()):
            _check_globals(function)
        return Specialized(types, values, jit.cache_key, key, source, backend.target, dict(vars(options)))


def _compile_here(kernel: Specialized, folder: Path) -> None:
    knobs.cache.dir, knobs.cache.manager_class = str(folder / "cache"), None
    knobs.compilation.store_binary_only, knobs.nvidia.dump_ptxas_log = False, True
    options = dict(kernel.options)
    if "ptx_options" in options:  # line tables would put this checkout's paths, and the PTX, into each baseline
        options["ptx_options"] = f"{options['ptx_options'] or ''} -suppress-debug-info".strip()
    try:
        compiled = triton.compile(kernel.source, kernel.target, options)
    except Exception as error:
        (folder / "error").write_text(_explained(error), encoding="utf-8")
        return
    metadata = {name: getattr(compiled.metadata, name, 0) for name in _METADATA}
    (folder / "binary").write_bytes(compiled.kernel)
    (folder / "facts").write_text(json.dumps([metadata, compiled.asm.get("ptx") or compiled.asm["amdgcn"]]))


def _explained(error: BaseException) -> str:
    """An error in a called function is the cause of one at the call."""
    own = f"{type(error).__name__}: {error}".strip()
    is_new = error.__cause__ and str(error.__cause__) not in own
    return f"{own}\n{_explained(error.__cause__)}" if is_new and error.__cause__ else own


def compile_kernel(kernel: Specialized, cache_dir: Path) -> Compiled:
    """In a fork: a failed assertion in Triton's passes aborts the process, and its settings are global."""

    def make() -> bytes:
        with run_forked(lambda folder: _compile_here(kernel, folder), _TRITON) as (folder, status, log):
            if (folder / "error").exists():
                raise CompileError(f"{(folder / 'error').read_text(encoding='utf-8')}\n{_diagnostics(log)}".strip())
            if status:
                raise CompileError(f"Triton's compiler crashed, with the fatal status {status}\n{_diagnostics(log)}")
            facts = [*json.loads((folder / "facts").read_text()), log]
            return json.dumps(facts).encode() + b"\0" + (folder / "binary").read_bytes()

    facts, _, binary = cached(cache_dir, ("triton", kernel.key, _METADATA), make).partition(b"\0")
    metadata, assembly, log = json.loads(facts)
    return Compiled(metadata, assembly, binary, log)


def _diagnostics(log: str) -> str:
    """A pass that fails prints the whole module too."""
    return "\n".join([line for line in log.splitlines() if "error" in line.lower() or "Assertion" in line][:5])
