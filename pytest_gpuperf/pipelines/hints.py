"""Edits of a kernel's PTX that steer ptxas and the caches, and change no result."""

import re

from pytest_gpuperf.pipelines.tweaks import Tweaks

# Only accesses with no policy of their author's.
_LOAD = re.compile(r"\bld\.global(?:\.nc)?(?=(?:\.v\d)?\.[bsuf]\d+\s)")
_STORE = re.compile(r"\bst\.global(?=(?:\.v\d)?\.[bsuf]\d+\s)")
_THREAD_BOUND = re.compile(r"\.(?:maxntid|reqntid)\b")
_FIRST_MANGLED_NAME = re.compile(r"(_Z\D*)(\d+)(.*)")
# ptxas schedules a kernel differently if this is anywhere in its symbol, in lower case.
SCHEDULING_WORD = "cutlass"


def has_plain_loads(kernel: str) -> bool:
    return bool(_LOAD.search(kernel))


def has_plain_stores(kernel: str) -> bool:
    return bool(_STORE.search(kernel))


def with_cache_policy(kernel: str, tweaks: Tweaks) -> str:
    load = f".L1::{tweaks.loads}" * bool(tweaks.loads) + f".L2::{tweaks.prefetch_bytes}B" * bool(tweaks.prefetch_bytes)
    kernel = _LOAD.sub(rf"\g<0>{load}", kernel) if load else kernel
    return _STORE.sub(rf"\g<0>.{tweaks.stores}", kernel) if tweaks.stores else kernel


def with_resident_blocks(kernel: str, blocks: int) -> str:
    """ptxas can only use this together with a bound on the threads."""
    head, brace, body = kernel.partition("{")
    head = re.sub(r"\.minnctapersm\s+\d+", "", head)
    return _THREAD_BOUND.sub(rf".minnctapersm {blocks}\n\g<0>", head, count=1) + brace + body


def prefixed_symbol(entry: str, prefix: str) -> str:
    """A mangled symbol takes the prefix in its outermost name, so that it still spells its parameters' types."""
    mangled = _FIRST_MANGLED_NAME.fullmatch(entry)
    if not mangled:
        return prefix + entry
    start, length, rest = mangled.groups()
    return f"{start}{len(prefix) + int(length)}{prefix}{rest}"


def with_register_cap(kernel: str, registers: int) -> str:
    head, brace, body = kernel.partition("{")
    return f"{head}.maxnreg {registers}\n{brace}{body}"
