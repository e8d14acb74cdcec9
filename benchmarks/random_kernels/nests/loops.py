"""The ways to write a loop. In each, `j` takes some or all of the values from `first` to below `length`, once."""

from random_kernels.nests.arrays import source
from random_kernels.nests.values import below, rarely_exceeded

_PRAGMAS = ("",) * 10 + ("#pragma unroll 1", "#pragma unroll 2", "#pragma unroll 3", "#pragma unroll 8")
_PHASE_STEP = "0x3779B97Fu"  # odd, so no phase comes twice


def counted(draft, variable, count, body):
    ctype = draft.pick(("int", draft.index_type))
    return f"for ({ctype} {variable} = 0; {variable} < {count}; {variable}++) {{\n{body}\n}}"


def _wrapping_header(first, length):
    """It is ended by a second counter, which wraps around every few trips."""
    start, end = f"unsigned({first}) * {_PHASE_STEP}", f"unsigned({length}) * {_PHASE_STEP}"
    return f"for (unsigned j = {first}, phase = {start}; phase != {end}; j++, phase += {_PHASE_STEP})"


def _uniform_header(draft, ctype, first, length):
    if draft.chance(0.25):
        step = draft.size(draft.pick((1, 2, 2, 3, 4)), "step")
        upwards = f"for ({ctype} j = {first}; j < {length}; j += {step})"
        downwards = f"for (int j = {length} - 1; j >= {first}; j -= {step})"
        return draft.pick((upwards, upwards, downwards))
    headers = (
        f"for (int j = {length} - 1; j >= {first}; j--)",
        f"for ({ctype} j = {length}; j-- > {first};)",
        f"for ({ctype} j = {first}; j != {length}; j++)",
        f"for ({ctype} j = {first}; j <= {length} - 1; j++)",
        f"for ({ctype} j = {first + 1}; j < {length}; j++)",
        _wrapping_header(first, length),
    )
    return draft.pick(headers)


def _varying_header(draft, space, ctype, first, length):
    if draft.chance(0.3):
        ends = source(draft, "int", space.axes, below(length.value + 1))
        return f"for ({ctype} j = {first}; j < {ends.at()}; j++)"
    axis = draft.pick(list(space.axes))
    # On a long axis, most threads would otherwise have the same trip count.
    position = axis if space.axes[axis].value <= 2 * length.value else f"({axis} % {length})"
    headers = (
        f"for ({ctype} j = {first}; j <= {position} && j < {length}; j++)",
        f"for ({ctype} j = {first}; j < min(int({position}), int({length})); j++)",
        f"for ({ctype} j = {first} + {position}; j < {length}; j++)",
        f"for ({ctype} j = {first} + ({axis} & 3); j < {length}; j += 4)",
    )
    return draft.pick(headers)


def _by_pointer(draft, first, length, body, walked):
    stride = walked.stride("j")
    start = f"auto p = &{walked.at(j=first)}, end = p + ({length} - {first}) * {stride};"
    header = f"for (int j = {first}; p {draft.pick(('<', '!='))} end; p += {stride}, j++)"
    return f"{{\n{start}\n{header} {{\n{body.replace(walked.at(), '(*p)')}\n}}\n}}"


def _in_chunks(draft, first, length, body):
    chunk = draft.size(draft.pick((2, 3, 4, 7, 8, 16)), "chunk")
    inner = f"for (int j = base; j < base + {chunk} && j < {length}; j++) {{\n{body}\n}}"
    return f"for (int base = {first}; base < {length}; base += {chunk}) {{\n{inner}\n}}"


def loop(draft, space, length, body, walked=None, *, first=0, plain_share=0.5):
    """`walked` is an array that the body indexes with `j`, and that a pointer may run through instead."""
    ctype = draft.pick(("int", draft.index_type))
    form = draft.pick(("uniform", "uniform", "uniform", "varying", "varying", "pointer", "pointer", "chunks"))
    if draft.chance(plain_share):
        header = f"for ({ctype} j = {first}; j < {length}; j++)"
    elif form == "varying":
        header = _varying_header(draft, space, ctype, first, length)
    elif form == "pointer" and walked:
        return _by_pointer(draft, first, length, body, walked)
    elif form == "chunks":
        return _in_chunks(draft, first, length, body)
    else:
        header = _uniform_header(draft, ctype, first, length)
    return f"{draft.pick(_PRAGMAS)}\n{header} {{\n{body}\n}}"


def interrupted(draft, statements, watched, share=0.25):
    """A loop's body, perhaps with a jump that depends on the array `watched`."""
    if not draft.chance(share):
        return "\n".join(statements)
    is_rare = f"{watched.at()} > {rarely_exceeded(watched.ctype)}"
    jumps = (
        f"if ({is_rare}) break;",
        f"if ({is_rare}) break;",
        f"if ({is_rare}) return;",
        f"if ({is_rare}) continue;",
        f"if ({watched.at()} <= 0) continue;",
        "if (j == (x & 15)) continue;",
        "if ((j & 3) == 1) continue;",
    )
    position = draft.between(0, len(statements))
    return "\n".join([*statements[:position], draft.pick(jumps), *statements[position:]])
