"""Parts that carry values in registers along a row. `T` is the type they compute in, and `v` a trip's value."""

from typing import NamedTuple

from random_kernels.nests.arrays import read_and_written_rows, row_and_part_of_it, row_axes, source, store
from random_kernels.nests.division import divided
from random_kernels.nests.draft import Size
from random_kernels.nests.loops import counted, interrupted, loop
from random_kernels.nests.values import FLOATS, below, row_starts

# The type of the data, and the type to compute in.
TYPE_PAIRS = (
    *[("float", "float")] * 10,
    ("double", "double"),
    ("double", "double"),
    ("float", "double"),
    ("short", "float"),
    ("unsigned char", "float"),
    ("int", "int"),
    ("int", "int"),
    ("int", "long long"),
    ("short", "int"),
    ("unsigned char", "int"),
)


class _Chain(NamedTuple):
    start: str
    step: str
    results: dict[str, str]  # expressions, with their types


_SUM = _Chain("T sum = 0;", "sum += v;", {"sum": "T"})
_ANY_CHAINS = (
    _SUM,
    _Chain("T rest = T(x & 7);", "rest -= v;", {"rest": "T"}),
    _Chain("T most = -30000;", "most = max(most, v);", {"most": "T"}),
    _Chain("T least = 30000;", "if (v < least) least = v;", {"least": "T"}),
    _Chain("T best = -30000; int at = -1;", "if (v > best) { best = v; at = j; }", {"best": "T", "at": "int"}),
    _Chain("T low = 30000; int last = -1;", "if (v <= low) { low = v; last = j; }", {"last": "int"}),
    _Chain("T gains = 0; int count = 0;", "if (v > 0) { gains += v; count++; }", {"gains": "T", "count": "int"}),
    _Chain("T odd = 0, even = 0;", "if (j & 1) odd += v; else even += v;", {"odd - even": "T"}),
    _Chain("T before = 0, moves = 0;", "moves += abs(v - before); before = v;", {"moves": "T", "before": "T"}),
    _Chain("T level = 0;", "level = max(level + v, T(0));", {"level": "T"}),
)
_FLOAT_CHAINS = (
    _Chain("T squares = 0;", "squares = fma(v, v, squares);", {"sqrt(squares)": "T"}),
    _Chain("T decayed = 1;", "decayed = decayed * 0.97f + v;", {"decayed": "T"}),
    _Chain("T ramp = 0, inner = 0;", "inner += v; ramp += inner;", {"ramp": "T"}),
    _Chain(
        "T total = 0, lost = 0;",
        "T part = v - lost, next = total + part; lost = (next - total) - part; total = next;",
        {"total": "T", "lost": "T"},
    ),
    _Chain(
        "T mean = 0, spread = 0; int seen = 0;",
        "T delta = v - mean; mean += delta / ++seen; spread += delta * (v - mean);",
        {"mean": "T", "spread": "T"},
    ),
    _Chain(
        "float top = -1e30f, mass = 0;",
        "float peak = fmaxf(top, v); mass = mass * expf(top - peak) + expf(float(v) - peak); top = peak;",
        {"top": "float", "mass": "float"},
    ),
)
_INTEGER_CHAINS = (
    _Chain("unsigned hash = 17;", "hash = hash * 31 + unsigned(v);", {"hash": "unsigned"}),
    _Chain("unsigned fnv = 2166136261u;", "fnv = (fnv ^ unsigned(v)) * 16777619u;", {"fnv": "unsigned"}),
    _Chain("size_t wide = x;", "wide = (wide << 7 | wide >> 57) + v;", {"wide": "size_t"}),
    _Chain("unsigned parity = 0;", "parity ^= unsigned(v) << (j & 15);", {"parity": "unsigned"}),
    _Chain("unsigned char wrapped = 0;", "wrapped += v;", {"wrapped": "unsigned char"}),
)


def term(draft, space, ctype, row, length):
    """An expression of type `T` in the row's element `j`."""
    value = f"T({row.at()})"
    form = draft.pick(("plain", "plain", "plain", "weighted", "weighted", "paired", "centered", "function"))
    if form == "weighted":
        return f"{value} * {source(draft, row.ctype, {'j': length}).at()}"
    if form == "paired":
        return f"{value} * {source(draft, row.ctype, row_axes(draft, space, length)).at()}"
    if form == "centered":
        return f"({value} - {source(draft, row.ctype, space.axes).at()})"
    if ctype not in FLOATS and draft.chance(0.4):
        return divided(draft, ctype, value)
    if ctype in FLOATS and form == "function":
        functions = (
            f"sqrtf(fabsf({value}))",
            f"expf(-fabsf({value}))",
            f"{value} / (1.5f + abs({value}))",
            f"{value} * {draft.factor()}",
            f"{value} * (int(j) - 7) * 0.003f",
        )
        return f"T({draft.pick(functions)})"
    return value


def _draw_chains(draft, ctype):
    if draft.chance(0.3):
        return [_SUM]
    chains = _ANY_CHAINS + (_FLOAT_CHAINS if ctype in FLOATS else _INTEGER_CHAINS)
    return draft.shuffled(chains)[: draft.pick((1, 1, 2, 3))]


def _around(draft, space, ctype, chains, code):
    starts = [chain.start for chain in chains]
    stores = []
    for chain in chains:
        for result, result_type in chain.results.items():
            stores.append(store(draft, space, ctype if result_type == "T" else result_type, result))
    return "\n".join([f"using T = {ctype};", *starts, code, *stores])


def reduction(draft, space, most_trips):
    data_type, ctype = draft.pick(TYPE_PAIRS)
    repeats = draft.between(2, 4) if draft.chance(0.15) else 1
    length = draft.trips(most_trips // repeats)
    axes = row_axes(draft, space, length)
    if repeats > 1:
        axes = {"plane": draft.size(repeats, "planes")} | axes
    before = after = ""
    if draft.overlaps and repeats == 1:
        row, inside = row_and_part_of_it(draft, space, data_type, length, 1)
        before = f"{inside.at(j=0)} += 1;"
        after = f"{inside.at(j=0)} = x & 63;"
    else:
        row = source(draft, data_type, axes)
    chains = _draw_chains(draft, ctype)
    steps = [chain.step for chain in chains]
    body = f"T v = {term(draft, space, ctype, row, length)};\n{interrupted(draft, steps, row)}"
    code = loop(draft, space, length, body, row)
    if repeats > 1:
        code = counted(draft, "plane", axes["plane"], code)
    if draft.chance(0.2):  # some threads skip the loop
        skips = draft.pick(("x % 3 == 0", f"{source(draft, 'float', space.axes).at()} < 0"))
        code = f"if (!({skips})) {{\n{code}\n}}"
    return _around(draft, space, ctype, chains, f"{before}\n{code}\n{after}")


def sparse_rows(draft, space, most_trips):
    data_type, ctype = draft.pick(TYPE_PAIRS)
    longest = draft.between(8, min(most_trips, 300))
    starts = source(draft, "int", {"x": Size("", space.points + 1)}, row_starts(longest))
    entries = {"j": Size("", space.points * longest)}
    values = source(draft, data_type, entries)
    value = f"T({values.at()})"
    if draft.chance(0.7):
        width = draft.between(50, 900)
        columns = source(draft, "int", entries, below(width))
        vector = source(draft, data_type, {"column": Size("", width)})
        value += f" * {vector.at(column=columns.at())}"
    chains = _draw_chains(draft, ctype)
    body = interrupted(draft, [chain.step for chain in chains], values, share=0.15)
    header = f"for ({draft.index_type} j = {starts.at()}; j < {starts.at(x='x + 1')}; j++)"
    return _around(draft, space, ctype, chains, f"{header} {{\nT v = {value};\n{body}\n}}")


def scan(draft, space, most_trips):
    ctype = draft.pick(("float", "float", "float", "double", "unsigned", "unsigned char"))
    length = draft.trips(most_trips)
    read, written = read_and_written_rows(draft, space, ctype, length)
    if ctype not in FLOATS:
        steps = ("running += v;", "running = running * 33 + v;", "running = max(running, v) ^ 1;")
    elif draft.overlaps:
        # A sum that reads its own results would double until it overflows.
        steps = (f"running = running * 0.5f + v * {draft.factor()} + (j & 3);", "running = max(running, v) - 0.01f;")
    else:
        steps = ("running += v;", "running += v;", "running = running * 0.9f + v;", "running = max(running, v);")
    statements = [draft.pick(steps), f"{written.at()} {draft.pick(('= running', '= running', '= running - v / 8'))};"]
    if draft.chance(0.3):
        statements.reverse()
    body = f"T v = {read.at()};\n{interrupted(draft, statements, read, share=0.2)}"
    lines = [f"using T = {ctype};", "T running = 0;", loop(draft, space, length, body, draft.pick((read, written)))]
    if draft.chance(0.5):
        lines.append(store(draft, space, ctype, "running"))
    return "\n".join(lines)


def _softmax(draft, read, written):
    """The exponent is capped, as the first loop may skip the largest element, or a later one store a larger."""
    weight = f"expf(fminf({read.at()} - most, 1.0f))"
    bodies = [f"most = fmaxf(most, {read.at()});"]
    if draft.chance(0.5):
        bodies += [f"sum += {weight};", f"{written.at()} = {weight} / sum;"]
    else:
        scaling = draft.pick(("/= sum", "*= 1.0f / sum"))
        bodies += [f"float e = {weight};\n{written.at()} = e;\nsum += e;", f"{written.at()} {scaling};"]
    return "float most = -3.0f, sum = 0.001f;", bodies


def _layer_norm(draft, read, written, length):
    centered = f"({read.at()} - sum / {length})"
    gain = source(draft, "float", {"j": length}).at()
    result = draft.pick((f"{centered} / sqrtf(squares / {length} + 4)", f"{centered} * rsqrtf(squares + 4)"))
    bodies = [f"sum += {read.at()};", f"squares += {centered} * {centered};", f"{written.at()} = {result} * {gain};"]
    return "float sum = 0, squares = 0;", bodies


def normalization(draft, space, most_trips):
    """Three loops in a row, each of which needs the result of the one before."""
    length = draft.trips(most_trips // 3)
    read, written = read_and_written_rows(draft, space, "float", length)
    if draft.chance(0.6):
        start, bodies = _softmax(draft, read, written)
    else:
        start, bodies = _layer_norm(draft, read, written, length)
    lines = [start]
    for body in bodies:
        lines.append(loop(draft, space, length, body, read, plain_share=0.8))
    if draft.chance(0.3):
        lines.append(store(draft, space, "float", "sum"))
    return "\n".join(lines)
