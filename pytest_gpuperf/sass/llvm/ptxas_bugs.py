"""Respells PTX that LLVM writes and that ptxas 13.0 compiles wrongly."""

import re

_UNPACKING = re.compile(r"mov\.b(32|64)\s+\{(_|%\w+), (%\w+)\}, (%\w+);")
_LOADED = re.compile(r"^\s*ld\.\S+\s+([^[]*)", re.MULTILINE)
_CHOICE_OF_MINUS_ZERO = re.compile(r"\bselp\.f32(?=[^;]*\b0f80000000\b)")


def _with_shifts(ptx: str) -> str:
    """ptxas may take an unpacked high half for the low one, and move a later factor into the product before it."""
    loaded = {name for names in _LOADED.findall(ptx) for name in re.findall(r"%\w+", names)}

    def shifted(match: re.Match[str]) -> str:
        bits, low, high, whole = match.groups()
        narrow = f"cvt.u{int(bits) // 2}.u{bits}"
        lower = f"{narrow} {low}, {whole}; " * (low != "_")
        upper = f".reg .b{bits} %upper; shr.u{bits} %upper, {whole}, {int(bits) // 2}; {narrow} {high}, %upper;"
        return match[0] if whole in loaded else f"{lower}{{ {upper} }}"

    return _UNPACKING.sub(shifted, ptx)


def _with_signed_zeros(ptx: str) -> str:
    """Choosing between the floats -0 and 1 or -1, ptxas gives +0. It leaves a choice of bits alone."""
    return _CHOICE_OF_MINUS_ZERO.sub("selp.b32", ptx)


def avoid_ptxas_bugs(ptx: str) -> str:
    return _with_signed_zeros(_with_shifts(ptx))
