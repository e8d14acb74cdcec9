"""A file's `__constant__` and `__device__` variables: which there are, and which a kernel uses."""

import re
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path

from pytest_gpuperf.errors import CompileError, InputError
from pytest_gpuperf.model.steps import CONSTANT_SECTION
from pytest_gpuperf.toolchain.cubin import read_cubin
from pytest_gpuperf.toolchain.names import CppName, demangle, listed
from pytest_gpuperf.toolchain.sass import instructions_of
from pytest_gpuperf.toolchain.units import CubinUnit, NvrtcUnit, PtxUnit, SourceUnit, TritonUnit, Unit
from pytest_gpuperf.workload.parameters import Parameter

# The compiler's own data, such as the texts of asserts and the tables of math functions.
COMPILERS_DATA = ("$str", "__unnamed_", "__cudart_")
_NOT_THE_USERS = (*COMPILERS_DATA, "__gpuperf", "__nv_", "cuda::", "cub::", "thrust::")
_CONSTANT_READ = re.compile(r"c\[0x3\]\s*\[([^\]]*)\]")


@dataclass(frozen=True)
class Declaration:
    name: str  # in C++, with its namespaces
    symbol: str
    size_bytes: int
    is_constant: bool
    has_values: bool  # of its own, from an initialiser
    # The rest is known only from a cubin.
    section: str = ""
    offset_bytes: int = 0
    initial: bytes | None = None  # empty for all zeros; None if it holds addresses, which the loader writes in


def declared_in_cubin(data: bytes) -> dict[str, Declaration]:
    cubin, found = read_cubin(data), []
    for symbol in cubin.symbols:
        section = symbol.section or ""
        if not symbol.size or not (section == CONSTANT_SECTION or section.startswith(".nv.global")):
            continue
        initial = cubin.initial_value(symbol)
        declaration = Declaration(
            demangle(symbol.name),
            symbol.name,
            symbol.size,
            is_constant=section == CONSTANT_SECTION,
            has_values=initial is None or any(initial),
            section=section,
            offset_bytes=symbol.offset,
            initial=initial,
        )
        found.append(declaration)
    return _users_own(found)


def declared_in(unit: Unit) -> dict[str, Declaration]:
    """By name. They include those that no launched kernel uses, which the machine code leaves out."""
    if isinstance(unit, TritonUnit):
        return {}
    if isinstance(unit, CubinUnit):
        return declared_in_cubin(unit.cubin)
    return _users_own(
        Declaration(demangle(each.symbol), each.symbol, each.size_bytes, each.is_constant, each.has_initialiser)
        for each in unit.ptx.variables
    )


def _users_own(declarations: Iterable[Declaration]) -> dict[str, Declaration]:
    return {each.name: each for each in declarations if not each.name.startswith(_NOT_THE_USERS)}


def find_variable(wanted: str, unit: Unit) -> Parameter:
    """What a key of `symbols=` stands for. Outer namespaces may be left out."""
    declared = declared_in(unit)
    name = demangle(wanted).removeprefix("::")
    matches = [name] if name in declared else [known for known in declared if known.endswith(f"::{name}")]
    if not matches:
        raise InputError(
            f"{unit.path} has no __constant__ or __device__ variable {wanted!r}. Its variables are: {listed(declared)}"
        )
    if len(matches) > 1:
        raise InputError(f"{wanted!r} fits several variables in {unit.path}. Name one of: {listed(matches)}")
    (name,) = matches
    if isinstance(unit, PtxUnit) and name in unit.variable_layouts:
        return Parameter.of_layout(name, unit.variable_layouts[name])
    return Parameter(name, declared[name].size_bytes)


def may_use(unit: Unit, kernel: str, variable: Declaration, cache_dir: Path) -> bool:
    entry = unit.kernels[kernel].entry
    if isinstance(unit, PtxUnit):
        return variable.symbol in unit.ptx.names_reached(entry)
    if not variable.is_constant:
        return True
    try:
        lines = instructions_of(unit.cubin, entry, cache_dir)
    except CompileError:
        return True
    span = range(variable.offset_bytes, variable.offset_bytes + variable.size_bytes)
    for index in _CONSTANT_READ.findall("\n".join(lines)):
        fixed = re.fullmatch(r"(?:U?RZ\+?)?(0x[0-9a-f]+)?", index)
        if not fixed or int(fixed[1] or "0", 16) in span:  # through a register, it may read any of them
            return True
    return False


def is_initialised(unit: Unit, variable: Declaration) -> bool:
    """PTX and cubins do not tell an initialiser of zeros from none, but the source does."""
    if variable.has_values:
        return True
    if isinstance(unit, SourceUnit):
        text = unit.source.text
    elif isinstance(unit, NvrtcUnit):
        text = unit.given.text or ""
    else:
        return False
    name = re.escape(CppName.parse(variable.name).base)
    return bool(re.search(rf"(\(\(constant\)\)|__constant__)[^;]*?\b{name}\s*(\[[^\]]*\]\s*)*[={{(]", text))
