"""Writes facts into kernel definitions, in a copy of the preprocessed source.

A parameter with a fact is renamed, and a local variable takes its name: a parameter may be `const`,
so it cannot just be assigned to. No line is added, so errors and asserts keep their line numbers.
"""

from collections.abc import Iterator, Mapping

from pytest_gpuperf.pipelines.facts import Facts
from pytest_gpuperf.pipelines.tweaks import Tweaks
from pytest_gpuperf.toolchain.bodies import reach_of
from pytest_gpuperf.toolchain.definitions import Definition
from pytest_gpuperf.workload.program import ALIGNMENT_BYTES

_INLINE = "static __attribute__((device)) inline __attribute__((always_inline))"
# Both also compile in a template's other instantiations, where the parameter has another type.
_HELPERS = f"""\
template <class T, class Bits> {_INLINE} T __gpuperf_constant(T value, Bits bits) {{
  if (sizeof(T) == sizeof(Bits)) __builtin_memcpy((void*)&value, &bits, sizeof(Bits));
  return value;
}}
template <class T> {_INLINE} T __gpuperf_aligned(T other) {{ return other; }}
template <class T> {_INLINE} T* __gpuperf_aligned(T* pointer) {{
  return (T*)__builtin_assume_aligned((const void*)pointer, {ALIGNMENT_BYTES});
}}
"""
_BITS = {1: "unsigned char", 2: "unsigned short", 4: "unsigned int", 8: "unsigned long long"}
_INLINING = {"always": "always_inline", "never": "noinline"}

Edit = tuple[int, int, str]  # start, length, replacement


def _geometry(facts: Facts) -> Iterator[str]:
    for size, index, sizes in (("blockDim", "threadIdx", facts.block), ("gridDim", "blockIdx", facts.grid)):
        for axis, count in zip("xyz", sizes or (), strict=False):
            yield f"__builtin_assume(::{size}.{axis} == {count}u);"
            yield f"__builtin_assume(::{index}.{axis} {'== 0' if count == 1 else f'< {count}'}u);"


def _edits(definition: Definition, facts: Facts) -> Iterator[Edit]:
    if facts.max_threads:
        yield definition.attributes_at, 0, f" __attribute__((launch_bounds({facts.max_threads})))"
    prologue, constants = list(_geometry(facts)), dict(facts.constants)
    for position, declarator in enumerate(definition.parameters):
        if declarator.is_pack:
            break
        if declarator.name is None:
            continue
        name = declarator.name.text
        given = declared = value = f"__gpuperf_{position}"
        if position in constants:
            bits = int.from_bytes(constants[position], "little")
            value = f"__gpuperf_constant({given}, ({_BITS[len(constants[position])]}){bits:#x}ull)"
        elif position in facts.aligned:
            value = f"__gpuperf_aligned({given})"
        elif position not in facts.unaliased:
            continue
        if position in facts.unaliased and not {"__restrict__", "__restrict"} & set(declarator.words):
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


def patched(text: str, facts: Mapping[Definition, Facts], tweaks: Mapping[Definition, Tweaks]) -> str:
    """A function that several kernels call follows the tweaks of one of them."""
    advice = dict(piece for item in tweaks.items() for piece in _advice(text, *item))
    edits = [*(edit for item in facts.items() for edit in _edits(*item)), *((at, 0, new) for at, new in advice.items())]
    pieces, position = [_HELPERS], 0
    for start, length, replacement in sorted(edits, key=lambda edit: edit[:2]):
        pieces += [text[position:start], replacement]
        position = start + length
    return "".join([*pieces, text[position:]])
