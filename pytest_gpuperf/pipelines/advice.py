"""One line for each gain: what a pipeline did to a kernel, and what to write in its source to get the same."""

import re
from collections.abc import Iterable, Iterator, Sequence

import numpy as np

from pytest_gpuperf.model.facts import LaunchFacts
from pytest_gpuperf.model.steps import Dim3
from pytest_gpuperf.sass.plans import Change, Done
from pytest_gpuperf.toolchain.units import Signature

_PLAIN_LOAD = re.compile(r"\bld\.global(?!\.nc)")
_VECTOR_LOAD = re.compile(r"\bld\.global\S*\.v[24]\.")
_BRANCH_TARGET = re.compile(r"\bbra(?:\.uni)?\s+(\S+);")
WIDENED = "joined narrow loads into ones of up to 16 bytes: load a vector type, such as `uint4`, and unpack it"


def _listed(signature: Signature, positions: Iterable[int]) -> str:
    *others, last = (f"`{signature.parameters[position].name}`" for position in positions)
    return f"{', '.join(others)} and {last}" if others else last


def _shape(sizes: Sequence[int]) -> str:
    return " x ".join(map(str, sizes))


def _unrestricted(signature: Signature) -> list[int]:
    """The pointers that the source does not declare `__restrict__`; all of them if there is no source."""
    written = signature.definitions[0].parameters if signature.definitions else ()
    restricted = {at for at, declarator in enumerate(written) if any("restrict" in word for word in declarator.words)}
    return [at for at, parameter in enumerate(signature.parameters) if parameter.pointee and at not in restricted]


def _on_sums(signature: Signature, sums: Sequence[int]) -> str:
    if not sums:
        return "kept sums in registers: add into a local variable, and store it after the loop"
    name, unrestricted = _listed(signature, sums), _unrestricted(signature)
    others = [position for position in unrestricted if position not in sums]
    remedy = "add into a local variable, and store it after the loop"
    if others and set(sums) & set(unrestricted):
        remedy = f"{name} may alias {_listed(signature, others)}: add `__restrict__`, or {remedy}"
        return f"kept the sums for {name} in registers. {remedy}"
    return f"kept the sums for {name} in registers: {remedy}"


def _on_freed_loads(signature: Signature, arrays: Sequence[int]) -> str | None:
    aliasing = [position for position in _unrestricted(signature) if position in arrays]
    if len(aliasing) < 2:
        return None
    return f"let loads move ahead of stores. {_listed(signature, aliasing)} may alias each other: add `__restrict__`"


def _on_staging(signature: Signature, done: Done) -> str:
    operands = _listed(signature, done.parameters) if done.parameters else "the loop's operands"
    if max(done.sizes) == 1:
        return f"staged {operands} through shared memory: let the block load each stretch into a `__shared__` array"
    return (
        f"staged {operands} through shared memory, with {_shape(done.sizes)} results in each thread: "
        "load tiles into `__shared__` arrays, and keep a tile of sums in registers"
    )


def _on_merging(sizes: Sequence[int]) -> str:
    return f"gave each thread {_shape(sizes)} elements: compute several in a thread, and load for all before storing"


def _on_change(signature: Signature, done: Done) -> str | None:
    size = done.sizes[0] if done.sizes else None
    match done.change:
        case Change.SPREAD:
            return (
                f"spread each thread's loops over {size} lanes: give a row to {size} neighbouring threads, not to one"
            )
        case Change.STAGED:
            return _on_staging(signature, done)
        case Change.MERGED:
            return _on_merging(done.sizes)
        case Change.SPLIT:
            return f"split the blocks, as the grid left SMs idle: launch blocks of {size} threads"
        case Change.PARALLEL_LOOPS:
            return "gave each trip of a loop a thread of its own: take the loop's index from the grid"
        case Change.UNROLLED:
            return "unrolled short loops whole: make their bounds template parameters, and add `#pragma unroll`"
        case Change.KEPT_SUMS:
            return _on_sums(signature, done.parameters)
        case Change.FREED_LOADS:
            return _on_freed_loads(signature, done.parameters)
        case Change.JOINED:
            return f"joined neighbouring accesses into ones of {size} bytes: use a vector type, such as `float4`"
        case Change.FOLDED_DIVISION:
            return "divided by a known value without a division: make the divisor a template parameter"


def _on_sizes(signature: Signature, facts: LaunchFacts) -> str | None:
    sizes = []
    for position in dict.fromkeys(constant.position for constant in facts.constants):
        dtypes = signature.parameters[position].number_dtypes
        if dtypes and dtypes[0] != "bfloat16" and np.dtype(dtypes[0]).kind in "iu":
            sizes.append(position)
    if not sizes:
        return None
    names = _listed(signature, sizes)
    return f"built in {names}, so loops unroll and indices fold: use template parameters for what is fixed"


def advice_on_layout(signature: Signature, facts: LaunchFacts, done: Iterable[Done]) -> tuple[str, ...]:
    lines = [_on_change(signature, each) for each in done]
    lines.append(_on_sizes(signature, facts))
    return tuple(filter(None, lines))


def _may_load_after_store(ptx: str) -> bool:
    """Only then does a possible alias hold the compiler back."""
    store = ptx.find("st.global")
    if store < 0:
        return False
    labels = [ptx.find(f"{label}:") for label in _BRANCH_TARGET.findall(ptx, store)]
    return bool(_PLAIN_LOAD.search(ptx, min([store, *labels])))


def advice_on_facts(signature: Signature, facts: LaunchFacts, vendor_ptx: str, ptx: str) -> Iterator[str]:
    """For a kernel that was compiled with these facts written into its source."""
    if on_sizes := _on_sizes(signature, facts):
        yield on_sizes
    unrestricted = _unrestricted(signature)
    exclusive = [pointer for pointer in facts.pointers or () if pointer.is_exclusive and not pointer.at]
    written = [each.position for each in exclusive if each.position in unrestricted and not each.is_read_only]
    read = [each.position for each in exclusive if each.position in unrestricted and each.is_read_only]
    if written and read and _may_load_after_store(vendor_ptx):
        aliasing = f"{_listed(signature, written)} may alias {_listed(signature, read)}"
        yield f"moved loads ahead of stores. {aliasing}: add `__restrict__`"
    if _VECTOR_LOAD.search(ptx) and not _VECTOR_LOAD.search(vendor_ptx):
        yield "joined neighbouring loads, as the arrays are aligned: load a vector type, such as `float4`"


def advice_on_merge(grid: Dim3, merged: Dim3) -> str:
    return _on_merging([before // after for before, after in zip(grid, merged, strict=True) if before > after])
