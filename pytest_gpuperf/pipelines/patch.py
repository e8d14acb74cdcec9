"""Writes facts into kernel definitions, in a copy of the preprocessed source.

A parameter with a fact is renamed, and a local variable takes its name: a parameter may be `const`,
so it cannot just be assigned to. A struct stays as it is, since a copy of it could end up in local
memory, and what is known of its fields is assumed. No line is added, so errors and asserts keep their line numbers.
"""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

import numpy as np

from pytest_gpuperf.model.facts import LaunchFacts
from pytest_gpuperf.pipelines.tweaks import Tweaks
from pytest_gpuperf.toolchain.bodies import reach_of
from pytest_gpuperf.toolchain.definitions import Definition
from pytest_gpuperf.workload.c_types import CType
from pytest_gpuperf.workload.parameters import Parameter

_INLINE = "static __attribute__((device)) inline __attribute__((always_inline))"
# Both also compile in a template's other instantiations, where the parameter has another type.
_HELPERS = f"""\
template <class T, class Bits> {_INLINE} T __gpuperf_constant(T value, Bits bits) {{
  if (sizeof(T) == sizeof(Bits)) __builtin_memcpy((void*)&value, &bits, sizeof(Bits));
  return value;
}}
template <int Bytes, class T> {_INLINE} T __gpuperf_aligned(T other) {{ return other; }}
template <int Bytes, class T> {_INLINE} T* __gpuperf_aligned(T* pointer) {{
  return (T*)__builtin_assume_aligned((const void*)pointer, Bytes);
}}
"""
_BITS = {1: "unsigned char", 2: "unsigned short", 4: "unsigned int", 8: "unsigned long long"}
_INLINING = {"always": "always_inline", "never": "noinline"}

Edit = tuple[int, int, str]  # start, length, replacement


# Each assumption costs compile time, and a long array is indexed in a loop anyway.
_LONGEST_ASSUMED_ARRAY = 8


@dataclass(frozen=True)
class Patch:
    definition: Definition
    parameters: Sequence[Parameter]
    facts: LaunchFacts
    tweaks: Tweaks

    def without_fields(self) -> "Patch":
        return replace(self, parameters=[replace(parameter, layout=None) for parameter in self.parameters])


def _geometry(facts: LaunchFacts) -> Iterator[str]:
    for size, index, sizes in (("blockDim", "threadIdx", facts.block), ("gridDim", "blockIdx", facts.grid)):
        for axis, count in zip("xyz", sizes or (), strict=False):
            yield f"__builtin_assume(::{size}.{axis} == {count}u);"
            yield f"__builtin_assume(::{index}.{axis} {'== 0' if count == 1 else f'< {count}'}u);"


def _leaves(path: str, layout: CType, at: int) -> Iterator[tuple[str, CType, int]]:
    """The numbers and pointers in a struct: how C++ names each, its type and its position."""
    if layout.number_dtypes or layout.is_pointer:
        yield path, layout, at
    elif layout.element and layout.length is not None and layout.length <= _LONGEST_ASSUMED_ARRAY:
        for index in range(layout.length):
            yield from _leaves(f"{path}[{index}]", layout.element, at + index * layout.element.size_bytes)
    elif layout.spelled != "CUtensorMap_st":
        for member in layout.fields:
            if not member.bits:
                yield from _leaves(f"{path}.{member.name}", member.type, at + member.offset_bytes)


def _field_assumptions(name: str, layout: CType, position: int, facts: LaunchFacts) -> Iterator[str]:
    for path, leaf, at in _leaves(name, layout, 0):
        if leaf.is_pointer:
            if (pointer := facts.pointer(position, at)) and pointer.alignment_bytes > 1:
                yield f"(void)__builtin_assume_aligned((const void*){path}, {pointer.alignment_bytes});"
            continue
        data, dtype = facts.known_bytes(position, at, leaf.size_bytes), leaf.number_dtypes[0]
        if data is None or (dtype == "bool" and data[0] > 1):  # which another member of a union can leave there
            continue
        if "float" not in dtype:
            yield f"__builtin_assume(({_BITS[len(data)]}){path} == {int.from_bytes(data, 'little'):#x}ull);"
        elif dtype in ("float32", "float64"):
            number = np.frombuffer(data, dtype)[0]
            # Zero equals its negative, NaN equals nothing, and a kernel may flush a denormal.
            if np.finfo(dtype).tiny <= abs(number) < math.inf:
                yield f"__builtin_assume({path} == ({leaf.spelled}){float(number)!r});"


def _known_value(given: str, parameter: Parameter, position: int, facts: LaunchFacts) -> str:
    """Of a number or a pointer, as an expression that tells the compiler what is known of it."""
    if data := facts.known_bytes(position, 0, parameter.size_bytes):
        return f"__gpuperf_constant({given}, ({_BITS[len(data)]}){int.from_bytes(data, 'little'):#x}ull)"
    if (pointer := facts.pointer(position)) and pointer.alignment_bytes > 1:
        return f"__gpuperf_aligned<{pointer.alignment_bytes}>({given})"
    return given


def _edits(patch: Patch) -> Iterator[Edit]:
    definition, facts = patch.definition, patch.facts
    if facts.max_threads:
        yield definition.attributes_at, 0, f" __attribute__((launch_bounds({facts.max_threads})))"
    prologue = list(_geometry(facts))
    for position, (declarator, parameter) in enumerate(zip(definition.parameters, patch.parameters, strict=False)):
        if declarator.is_pack:
            break
        if declarator.name is None:
            continue
        name = declarator.name.text
        if not parameter.number_dtypes and not parameter.may_point:
            if parameter.layout:
                prologue += _field_assumptions(name, parameter.layout, position, facts)
            continue
        given = declared = f"__gpuperf_{position}"
        value, pointer = _known_value(given, parameter, position, facts), facts.pointer(position)
        is_exclusive = pointer is not None and pointer.is_exclusive
        if value == given and not is_exclusive:
            continue
        if is_exclusive and not {"__restrict__", "__restrict"} & set(declarator.words):
            declared = f"__restrict__ {given}"
            if declarator.array_bound:
                # `float x[]` is a pointer, but has no place for the qualifier.
                declared = f"(*{declared})"
                yield from ((token.start, len(token.text), "") for token in declarator.array_bound)
        yield declarator.name.start, len(name), declared
        prologue.append(f"__attribute__((unused)) decltype({given}) {name} = {value};")
    yield definition.body_at, 0, " ".join(prologue)


def _advice(text: str, definition: Definition, tweaks: Tweaks) -> Iterator[tuple[int, str]]:
    if not (tweaks.unroll or tweaks.unroll_outer or tweaks.inline):
        return
    reach = reach_of(text, definition)
    for loop in reach.loops:
        if count := tweaks.unroll if loop.is_innermost else tweaks.unroll_outer:
            yield loop.start, f'_Pragma("unroll {count}") '
    if tweaks.inline:
        yield from ((at, f" __attribute__(({_INLINING[tweaks.inline]}))") for at in reach.functions)


def patched(text: str, patches: Sequence[Patch]) -> str:
    """A function that several kernels call follows the tweaks of one of them."""
    edits: list[Edit] = []
    advice: dict[int, str] = {}
    for patch in patches:
        edits += _edits(patch)
        advice.update(_advice(text, patch.definition, patch.tweaks))
    edits += [(at, 0, new) for at, new in advice.items()]
    pieces, position = [_HELPERS], 0
    for start, length, replacement in sorted(edits, key=lambda edit: edit[:2]):
        pieces += [text[position:start], replacement]
        position = start + length
    return "".join([*pieces, text[position:]])
