"""One kernel's code, from a module that a library has loaded."""

from functools import lru_cache

from pytest_gpuperf.model.steps import CONSTANT_SECTION, Code
from pytest_gpuperf.toolchain.code_hash import lone_hash
from pytest_gpuperf.toolchain.cubin import Cubin, read_cubin
from pytest_gpuperf.toolchain.elf import Symbol
from pytest_gpuperf.toolchain.names import demangle
from pytest_gpuperf.toolchain.reach import reach_of
from pytest_gpuperf.toolchain.short_names import short_name
from pytest_gpuperf.toolchain.variables import COMPILERS_DATA

# Each takes as much memory as its module, up to about 20 MB.
_REMEMBERED_KERNELS = 32
_DEBUG_SECTIONS = (".debug", ".nv_debug")
_INITIAL_VALUES = ".nv.global.init"
_READ_ONLY_DATA = (*COMPILERS_DATA, "__cr_")  # the last is of tables in CUDA's math headers
# Their headers define empty objects, such as `thrust::seq`, in every module. Each takes one byte.
_HEADER_LIBRARIES = ("cuda::", "cub::", "cute::", "thrust::")


@lru_cache(maxsize=_REMEMBERED_KERNELS)
def kernel_code(module: bytes, entry: str) -> Code:
    """Raises ValueError if the module is no loadable cubin, or lacks the kernel."""
    cubin = read_cubin(module)
    if entry not in cubin.entries:
        raise ValueError(f"it has no kernel {entry}")
    return Code(
        short_name(entry),
        entry,
        _without_other_kernels(module, cubin, entry),
        lone_hash(cubin, entry),
        cubin.registers(entry),
        spill_store_bytes=None,
        spill_load_bytes=None,
        local_bytes=cubin.local_bytes(entry),
        shared_bytes=cubin.shared_bytes(entry),
    )


def _without_other_kernels(module: bytes, cubin: Cubin, entry: str) -> bytes:
    """Their code and their tables are zeroed where they lie, so the file loads as before and compresses well.

    A device function is either copied into each kernel that calls it, or has a section of its own, which stays.
    """
    kept = {f".text.{entry}", *_sections_pointed_into(cubin)}
    data = bytearray(module)
    for other in cubin.entries:
        section = cubin.sections[f".text.{other}"]
        if section.name not in kept:
            size_bytes = len(cubin.section(section.name))
            data[section.offset : section.offset + size_bytes] = bytes(size_bytes)
    for variable in _unreached_variables(cubin, entry):
        start = cubin.sections[_INITIAL_VALUES].offset + variable.offset
        data[start : start + variable.size] = bytes(variable.size)
    return bytes(data)


def _unreached_variables(cubin: Cubin, entry: str) -> list[Symbol]:
    """Each module that includes cuRAND's header has 200 KB of tables, which hardly compress."""
    reached = [symbol for symbol in reach_of(cubin, entry).symbols if symbol.section == _INITIAL_VALUES]
    if not all(symbol.size for symbol in reached):  # one with no size stands for its whole section
        return []
    offsets = {symbol.offset for symbol in reached}
    return [symbol for symbol in cubin.symbols if symbol.section == _INITIAL_VALUES and symbol.offset not in offsets]


def _sections_pointed_into(cubin: Cubin) -> set[str | None]:
    """From outside the kernel that they belong to, as when one kernel launches another."""
    targets = set()
    for source, relocations in cubin.relocations.items():
        if source.startswith(_DEBUG_SECTIONS):
            continue
        own_code = source.replace(".nv.constant2.", ".text.")
        targets |= {relocation.symbol.section for relocation in relocations} - {own_code}
    return targets


@lru_cache(maxsize=_REMEMBERED_KERNELS)
def uses_module_variables(code: Code) -> bool:
    """Whether it may use a `__device__` or `__constant__` variable. A cubin does not say which are `const`."""
    cubin = read_cubin(code.cubin)
    reach = reach_of(cubin, code.entry)
    if reach.reads_constants and _has_constant_variables(cubin):
        return True
    in_global_memory = [symbol for symbol in reach.symbols if (symbol.section or "").startswith(".nv.global")]
    return not all(map(_never_changes, in_global_memory))


def _has_constant_variables(cubin: Cubin) -> bool:
    if CONSTANT_SECTION not in cubin.sections:
        return False
    named = [symbol for symbol in cubin.symbols if symbol.section == CONSTANT_SECTION and symbol.size]
    return not named or not all(map(_never_changes, named))


def _never_changes(variable: Symbol) -> bool:
    if variable.name.startswith(_READ_ONLY_DATA):
        return True
    return variable.size == 1 and demangle(variable.name).startswith(_HEADER_LIBRARIES)
