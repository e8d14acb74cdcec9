"""Integer division and remainder, of indices and of data."""

import numpy as np

from random_kernels.nests.arrays import cells, row_axes, source, store
from random_kernels.nests.draft import Size
from random_kernels.nests.loops import loop
from random_kernels.nests.values import DTYPES, dividends

# 7, 14 and 19 need a multiplier wider than 32 bits, and 641 divides 2**32 + 1.
_DIVISORS = (1, 1, 2, 4, 16, 64, 1024, 3, 5, 6, 7, 7, 10, 14, 19, 37, 100, 255, 641, 65537, 1_000_003)
_TYPES = ("int", "int", "int", "unsigned", "unsigned", "long long", "size_t")


def _divisor(draft, ctype):
    info = np.iinfo(DTYPES[ctype])
    value = draft.pick(_DIVISORS)
    if draft.chance(0.15):
        value = draft.pick((info.max, info.max - 1, info.max // 2 + 1, info.max // 2 + 2, info.max // 3))
    value = min(value, info.max)
    if info.min < 0 and draft.chance(0.3):
        value = -value
    if draft.chance(0.75):
        return draft.scalar(ctype, value, "divisor")
    return f"({ctype})({value}{'ll' if info.min < 0 else 'ull'})"


def divided(draft, ctype, dividend):
    return f"({dividend} {draft.pick('/%')} {_divisor(draft, ctype)})"


def _dividend(draft, space, ctype):
    form = draft.pick(("data", "data", "data", "narrow data", "index", "shifted index", "scattered index"))
    if form == "data":
        return source(draft, ctype, space.axes, dividends).at()
    if form == "narrow data":
        return source(draft, draft.pick(("short", "unsigned char")), space.axes, dividends).at()
    if form == "index":
        return draft.pick((space.number, *space.axes))
    if form == "shifted index":
        return f"T({space.number}) - {draft.scalar('int', draft.between(1, space.points), 'shift')}"
    # Odd, so never the lowest signed value.
    return f"T({space.number} * 0x9e3779b97f4a7c15ull | 1)"


def quotients(draft, space, most_trips):
    ctype = draft.pick(_TYPES)
    divisor = _divisor(draft, ctype)
    lines = [f"using T = {ctype};", f"T v = {_dividend(draft, space, ctype)}, d = {divisor};"]
    form = draft.pick(("once", "once", "once", "digits", "row"))
    if form == "once":
        results = (
            "v / d",
            "v % d",
            "v - v / d * d",
            "v / d - (v % d != 0 && (v < 0) != (d < 0))",
            divided(draft, ctype, "(v / d)"),
            divided(draft, ctype, "(v % d)"),
            "v / (d | T(x & 6))",
            "x & 1 ? v / d : v % d",
        )
        for result in draft.shuffled(results)[: draft.between(1, 3)]:
            lines.append(store(draft, space, _unsigned(ctype), result))
        return "\n".join(lines)
    lines.append("size_t hash = 0;")
    if form == "digits":
        lines.append("for (int j = 0; j < 12 && v != 0; j++) {\nhash = hash * 31 + v % d;\nv /= d;\n}")
    else:
        length = draft.trips(min(most_trips, 60))
        row = source(draft, ctype, row_axes(draft, space, length), dividends)
        body = f"hash = hash * 31 + {row.at()} {draft.pick('/%')} d + {divided(draft, ctype, '(T(j) - 9)')};"
        lines.append(loop(draft, space, length, body, row))
    lines.append(store(draft, space, "size_t", "hash + v"))
    return "\n".join(lines)


def _unsigned(ctype):
    """A store may add to its output, which must not overflow."""
    return {"int": "unsigned", "long long": "size_t"}.get(ctype, ctype)


def gather(draft, space, most_trips):
    """Addresses that come from a division, as in a broadcast, a roll or a transpose."""
    ctype = draft.pick(("float", "float", "double", "short"))
    inner = draft.size(draft.pick((1, 2, 3, 7, 8, 12, 32, 49)), "inner")
    outer = draft.size(draft.pick((1, 3, 4, 10, 16, 33)), "outer")
    number = space.number
    choices = (
        (f"{number} / {inner} % {outer}", outer.value),
        (f"{number} / {inner}", space.points // inner.value + 1),
        (f"({number} * 5 + {inner}) % {outer}", outer.value),
        (f"{number} % {inner} * {outer} + {number} / {inner} % {outer}", inner.value * outer.value),
        (f"((int(x) - 40) % int({inner}) + {inner}) % {inner}", inner.value),
    )
    loads = []
    for index, count in draft.shuffled(choices)[:2]:
        loads.append(source(draft, ctype, {"i": Size("", count)}).at(i=index))
    if draft.chance(0.3):
        return f"if ({number} % {inner} == 0) {cells(draft, space, ctype).at()} += {loads[0]};"
    return store(draft, space, ctype, f"{loads[0]} {draft.pick('+*')} {loads[1]}")
