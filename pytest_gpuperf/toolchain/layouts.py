"""Asks the compiler how a unit's parameters and variables are laid out."""

from collections.abc import Iterator
from dataclasses import replace

from pytest_gpuperf.errors import InputError
from pytest_gpuperf.toolchain.compiler import Compiler
from pytest_gpuperf.toolchain.dwarf import variable_layouts
from pytest_gpuperf.toolchain.names import demangle
from pytest_gpuperf.toolchain.probe import LAYOUT_PREFIX
from pytest_gpuperf.toolchain.units import NvrtcUnit, SourceUnit, Unit
from pytest_gpuperf.workload.c_types import CType


def with_layouts(unit: Unit, compiler: Compiler) -> Unit:
    """A file with no C++ source stays as it is."""
    if not isinstance(unit, SourceUnit | NvrtcUnit):
        return unit
    by_symbol = variable_layouts(compiler.with_debug_information(unit))
    if f"{LAYOUT_PREFIX}0" not in by_symbol:
        raise InputError(f"nvcc does not tell the layout of the types in {unit.path}: leave out the option -dopt")
    kernels = {}
    for index, (name, signature) in enumerate(unit.kernels.items()):
        layouts = _listed(by_symbol[f"{LAYOUT_PREFIX}{index}"])
        pairs = zip(signature.parameters, layouts, strict=True)
        parameters = tuple(replace(parameter, layout=layout) for parameter, layout in pairs)
        kernels[name] = replace(signature, parameters=parameters)
    # A symbol in an anonymous namespace differs from one compile to the next.
    by_name = {demangle(symbol): layout for symbol, layout in by_symbol.items()}
    return replace(unit, kernels=kernels, variable_layouts=by_name)


def _listed(probe: CType) -> Iterator[CType]:
    """The probe points at a struct of the first parameter and the rest."""
    rest = probe.element
    while rest and rest.fields:
        first, others = rest.fields
        yield first.type
        rest = others.type
