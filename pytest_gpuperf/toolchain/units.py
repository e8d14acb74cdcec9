"""A file, read far enough to know its kernels' parameters."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path

from pytest_gpuperf.model.steps import Code
from pytest_gpuperf.toolchain import probe
from pytest_gpuperf.toolchain.cubin import Cubin
from pytest_gpuperf.toolchain.definitions import Definition
from pytest_gpuperf.toolchain.flags import Flags
from pytest_gpuperf.toolchain.names import CppName, ambiguous_kernel, demangle, find_entry, unknown_kernel
from pytest_gpuperf.toolchain.preprocess import Preprocessed
from pytest_gpuperf.toolchain.ptx import PtxModule
from pytest_gpuperf.workload.c_types import CType
from pytest_gpuperf.workload.parameters import Parameter
from pytest_gpuperf.workload.source import Source


@dataclass(frozen=True)
class Signature:
    entry: str
    parameters: tuple[Parameter, ...]
    definitions: tuple[Definition, ...] = ()  # where in the source it may be defined


@dataclass(frozen=True)
class CubinUnit:
    path: Path
    kernels: dict[str, Signature]  # by the user's name
    cubin: bytes


@dataclass(frozen=True)
class PtxUnit:
    path: Path
    kernels: dict[str, Signature]
    flags: Flags
    ptx: PtxModule
    # By name, and only if a launch needs them.
    variable_layouts: Mapping[str, CType] = field(default_factory=dict, kw_only=True)


@dataclass(frozen=True)
class SourceUnit(PtxUnit):
    source: Preprocessed
    names: dict[str, CppName]
    given: Source


@dataclass(frozen=True)
class NvrtcUnit(PtxUnit):
    refusal: str  # nvcc's
    given: Source


@dataclass(frozen=True)
class TritonUnit(CubinUnit):
    """One kernel, as Triton has specialized it for one launch."""

    code: Code
    ptx: str | None  # None for AMD's cards
    toolkit: str
    identity: str  # of its source
    configs: tuple[str, ...]  # of @triton.autotune


@dataclass(frozen=True)
class CapturedUnit(CubinUnit):
    """One kernel that a callable launched. It came from no file, so `path` is only its name."""

    code: Code


Unit = CubinUnit | PtxUnit


def full_name(name: str, definitions: Sequence[Definition], path: Path) -> CppName:
    """Add the namespaces that the user left out."""
    wanted = CppName.parse(name)
    existing = {definition.qualified for definition in definitions}
    matches = {wanted.qualified} & existing or set(filter(wanted.is_in, existing))
    if len(matches) > 1:
        raise ambiguous_kernel(name, path, matches)
    # With no match, the compiler may still know it: through an inline namespace or a using-declaration.
    if not matches and not any(f"::{known}".endswith(f"::{wanted.base}") for known in existing):
        raise unknown_kernel(name, path, existing)
    return replace(wanted, qualified=matches.pop()) if matches else wanted


def source_signature(
    symbols: Sequence[str], ptx: PtxModule, name: CppName, definitions: Sequence[Definition]
) -> Signature:
    """`symbols` are the probe's two."""
    entry, types = symbols[0], probe.types_in(symbols[1])
    if demangle(symbols[1]) == symbols[1]:  # libstdc++ refuses over 1,024 characters, which CUTLASS's types exceed
        return Signature(entry, tuple(ptx.parameters(entry)))
    qualified = CppName.parse(entry).qualified if demangle(entry) != entry else name.qualified
    unnamed = [
        Parameter.of_type(known.name, known.size_bytes, declared, pointee_bytes)
        for known, (declared, pointee_bytes) in zip(ptx.parameters(entry), types, strict=True)
    ]
    candidates = tuple(d for d in definitions if d.qualified == qualified and _could_declare(d, unnamed))
    written = candidates[0].parameters if candidates else ()
    names = {
        position: declarator.name.readable
        for position, declarator in enumerate(written)
        if declarator.name and not declarator.is_pack
    }
    parameters = tuple(replace(p, name=names.get(position, p.name)) for position, p in enumerate(unnamed))
    return Signature(entry, parameters, candidates)


def _could_declare(definition: Definition, parameters: Sequence[Parameter]) -> bool:
    written = definition.parameters
    if len(written) != len(parameters) and not any(declarator.is_pack for declarator in written):
        return False
    return all(
        declarator.is_pack or declarator.is_pointer in (None, parameter.may_point)
        for declarator, parameter in zip(written, parameters, strict=False)
    )


def ptx_signature(ptx: PtxModule, name: str, path: Path) -> Signature:
    entry = find_entry(name, ptx.entries, path)
    return Signature(entry, _with_mangled_types(entry, ptx.parameters(entry)))


def cubin_signature(cubin: Cubin, name: str, path: Path) -> Signature:
    entry = find_entry(name, cubin.entries, path)
    sized = [Parameter(f"arg{index}", size) for index, size in enumerate(cubin.parameter_sizes(entry))]
    return Signature(entry, _with_mangled_types(entry, sized))


def _with_mangled_types(entry: str, parameters: list[Parameter]) -> tuple[Parameter, ...]:
    """A C++ symbol spells the types. One that is neither pointer nor number may be an enum or an alias."""
    types = CppName.parse(entry).parameters or ()
    if len(types) != len(parameters):
        return tuple(parameters)
    typed = [Parameter.of_type(p.name, p.size_bytes, t) for p, t in zip(parameters, types, strict=True)]
    return tuple(t if t.pointee or t.number_dtypes else p for p, t in zip(parameters, typed, strict=True))
