"""Parts that carry values through memory, where the order of one thread's loads and stores matters."""

from random_kernels.nests.arrays import (
    alias,
    cells,
    read_and_written_rows,
    row_and_part_of_it,
    row_axes,
    source,
    store,
    target,
)
from random_kernels.nests.draft import Size
from random_kernels.nests.loops import counted, interrupted, loop
from random_kernels.nests.reductions import term
from random_kernels.nests.values import FLOATS

# The integers are unsigned, so that sums may wrap around.
_TYPES = ("float", "float", "float", "float", "double", "unsigned", "unsigned char")


def sum_into_one_address(draft, space, most_trips):
    ctype = draft.pick(_TYPES)
    length = draft.trips(most_trips)
    if draft.overlaps:
        row, inside = row_and_part_of_it(draft, space, ctype, length, 1)
        total = inside.at(j=0)
    else:
        row = source(draft, ctype, row_axes(draft, space, length))
        total = cells(draft, space, ctype).at()
    updates = (
        f"{total} += v;",
        f"{total} += v;",
        f"{total} += v;",
        f"{total} = {total} / 2 + v;",
        f"if (v > {total}) {total} = v;",
        f"if (v > 1) {total} -= v;",
    )
    statements = [draft.pick(updates)]
    if draft.chance(0.25):
        other = cells(draft, space, ctype).at()
        statements.append(draft.pick((f"{other} += v * v;", f"{other} += {total};", f"{other} = v;")))
    body = f"T v = {term(draft, space, ctype, row, length)};\n{interrupted(draft, statements, row)}"
    lines = [f"using T = {ctype};", draft.pick(("", f"{total} = 0;")), loop(draft, space, length, body, row)]
    if draft.chance(0.3):
        lines.append(draft.pick((f"{total} /= 3;", store(draft, space, ctype, total))))
    return "\n".join(lines)


def sums_into_a_short_row(draft, space, most_trips):
    ctype = draft.pick(_TYPES)
    width = draft.size(draft.pick((2, 3, 4, 4, 5, 8, 12)), "width")
    length = draft.trips(most_trips // width.value, width.value)
    if draft.overlaps:
        row, sums = row_and_part_of_it(draft, space, ctype, length, width.value)
    else:
        row = source(draft, ctype, row_axes(draft, space, length))
        sums = target(draft, ctype, row_axes(draft, space, width))
    weights = source(draft, ctype, dict(draft.shuffled([("j", length), ("k", width)])))
    total = sums.at(j="k")
    update = f"{total} += {row.at()} * {weights.at()};"
    form = draft.pick(("inner", "inner", "inner", "outer", "chosen"))
    if form == "inner":
        body = interrupted(draft, [counted(draft, "k", width, update)], row, share=0.15)
        code = loop(draft, space, length, body, row)
    elif form == "outer":
        code = counted(draft, "k", width, loop(draft, space, length, update, row))
    else:
        choice = draft.pick(("unsigned(j)", "unsigned(j + x)", f"unsigned(fabsf({weights.at(k=0)}) * 50)"))
        code = loop(draft, space, length, f"int k = {choice} % {width};\n{update}", row)
    if draft.chance(0.4):
        return f"{counted(draft, 'k', width, f'{total} = 0;')}\n{code}"
    return code


def recurrence(draft, space, most_trips):
    """Each trip touches two elements of the row, `distance` apart."""
    ctype = draft.pick(_TYPES)
    distance = draft.pick((1, 1, 1, 2, 2, 3, 4, 7))
    length = draft.trips(most_trips // 2, distance + 3)
    if draft.overlaps:
        read, written = read_and_written_rows(draft, space, ctype, length)
    else:
        read = written = target(draft, ctype, row_axes(draft, space, length))
    here, there = draft.shuffled(("j", f"j - {draft.size(distance, 'distance')}"))
    own, other = written.at(j=here), read.at(j=there)
    fresh = source(draft, ctype, draft.pick(({"j": length}, row_axes(draft, space, length)))).at()
    updates = [
        f"{own} = {other} + {fresh};",
        f"{own} = {other} / 2 + {own} / 4 + {fresh};",
        f"T kept = {own};\n{own} = {other};\n{written.at(j=there)} = kept;",
        f"if ({other} > {own}) {own} = {other} - {fresh};",
        f"{own} += {other};",
    ]
    body = interrupted(draft, [draft.pick(updates)], written, share=0.15)
    lines = [f"using T = {ctype};", loop(draft, space, length, body, first=distance)]
    if draft.chance(0.3):
        lines += ["T sum = 0;", loop(draft, space, length, f"sum += {read.at()};", read)]
        lines.append(store(draft, space, ctype, "sum"))
    elif draft.chance(0.5):
        position = draft.pick((0, f"{length} - 1", f"x % {length}"))
        lines.append(store(draft, space, ctype, read.at(j=position)))
    return "\n".join(lines)


def short_rows(draft, space, most_trips):
    """Neighbouring accesses that invite vectors, and loads of what was just stored."""
    ctype = draft.pick((*_TYPES, "short"))
    count = draft.pick((1, 2, 3, 4, 4, 6, 8, 8))
    length = draft.size(count, "n")
    read, written = read_and_written_rows(draft, space, ctype, length)
    factor = draft.factor() if ctype in FLOATS else "3"
    if draft.chance(0.3):
        position = draft.pick(("j", f"{length} - 1 - j"))
        return counted(draft, "j", length, f"{written.at()} = {read.at(j=position)} * {factor} + 1;")
    order = draft.pick((range(count), range(count), draft.shuffled(range(count))))
    lines = [f"{written.at(j=position)} = {read.at(j=position)} * {factor} + {position};" for position in order]
    for _ in range(draft.between(0, 3)):
        changed = written.at(j=draft.pick(order))
        position = draft.pick((draft.pick(order), f"x % {length}"))
        loaded = draft.pick((read, written)).at(j=position)
        guard = draft.pick(("", "", "if (x & 1) ", f"if ({loaded} > 1) "))
        lines.insert(draft.between(1, len(lines)), f"{guard}{changed} {draft.pick(('=', '+='))} {loaded};")
    return "\n".join(lines)


def local_array(draft, space, most_trips):
    ctype = draft.pick(("float", "float", "double", "int"))
    count = draft.pick((3, 4, 8, 11))
    length = draft.trips(most_trips // count)
    row = source(draft, ctype, row_axes(draft, space, length))
    updates = (
        f"own[j % {count}] += v;",
        f"own[unsigned(fabsf(v) * 37) % {count}] += v;",
        counted(draft, "k", count, "own[k] += v * (int(k) + 1);"),
        counted(draft, "k", count, "if (v > own[k]) { T lower = own[k]; own[k] = v; v = lower; }"),
        counted(draft, "k", count - 1, "own[k] = own[k + 1] + v;") + f"\nown[{count - 1}] = v;",
    )
    results = target(draft, ctype, row_axes(draft, space, Size(str(count), count)))
    lines = (
        f"using T = {ctype};",
        f"T own[{count}] = {{}};",
        loop(draft, space, length, f"T v = {row.at()};\n{draft.pick(updates)}", row),
        counted(draft, "j", count, f"{results.at()} = own[j];"),
    )
    return "\n".join(lines)


def atomic_sums(draft, space, most_trips):
    """Integer sums do not depend on their order, as long as no thread looks at them."""
    length = draft.trips(most_trips // 4)
    row = source(draft, draft.pick(("int", "short", "unsigned char")), row_axes(draft, space, length))
    count = draft.size(draft.pick((1, 7, 16, 100)), "bins")
    bins = target(draft, draft.pick(("int", "unsigned")), {"bin": count})
    other_bins = alias(draft, bins, is_written=True) if draft.overlaps else bins
    in_loop = draft.pick(("", "atomicAdd(&{}, 1);", "atomicAdd(&{}, v);"))
    chosen = draft.pick(("unsigned(v)", "j", "x"))
    statements = ["sum += v;", in_loop.format(bins.at(bin=f"{chosen} % {count}"))]
    body = f"int v = {row.at()};\n{interrupted(draft, statements, row)}"
    last = f"atomicAdd(&{other_bins.at(bin=f'{space.number} % {count}')}, sum);"
    return "\n".join(("int sum = 0;", loop(draft, space, length, body, row), last))
