"""Edits of a kernel's PTX that steer ptxas and the caches, and change no result."""

import re

from pytest_gpuperf.pipelines.tweaks import Tweaks

# Only accesses with no policy of their author's.
_LOAD = re.compile(r"\bld\.global(?:\.nc)?(?=(?:\.v\d)?\.[bsuf]\d+\s)")
_STORE = re.compile(r"\bst\.global(?=(?:\.v\d)?\.[bsuf]\d+\s)")
_THREAD_BOUND = re.compile(r"\.(?:maxntid|reqntid)\b")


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


def with_register_cap(kernel: str, registers: int) -> str:
    head, brace, body = kernel.partition("{")
    return f"{head}.maxnreg {registers}\n{brace}{body}"
