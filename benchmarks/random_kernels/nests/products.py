"""Loops like a matrix product's: one operand depends on `y` and `j`, the other on `x` and `j`. `z` is the batch."""

from dataclasses import replace

from random_kernels.nests.arrays import alias, cells, source, source_and_target, store
from random_kernels.nests.loops import interrupted, loop
from random_kernels.nests.reductions import TYPE_PAIRS
from random_kernels.nests.values import FLOATS

# Shorter loops are not worth staging through shared memory.
_FEWEST_TRIPS = 32


def _operand_axes(draft, space, axis, length):
    axes = dict(draft.shuffled([(axis, space.axes[axis]), ("j", length)]))
    if "z" in space.axes and draft.chance(0.7):
        return {"z": space.axes["z"]} | axes
    return axes


def _one_matrix_twice(draft, space, data_type, length):
    """As in a Gram matrix."""
    rows = max(space.axes["y"], space.axes["x"], key=lambda extent: extent.value)
    left = source(draft, data_type, dict(draft.shuffled([("y", rows), ("j", length)])))
    right = alias(draft, left) if draft.chance(0.5) else left
    axes = {axis.replace("y", "x"): extent for axis, extent in left.axes.items()}
    return left, replace(right, axes=axes)


def _update(draft, space, ctype, data_type, length, total):
    """A statement that takes the operands `a` and `b` into `total`."""
    form = draft.pick(("plain",) * 5 + ("other",) * 4 + ("weighted", "centered", "twice"))
    if form == "weighted":
        weight = source(draft, data_type, {"j": length}).at()
        return f"{total} += a * b * ({weight} > 0 ? 1 : -2);" if ctype == "int" else f"{total} += a * {weight} * b;"
    if form == "centered":
        means = [source(draft, data_type, {axis: space.axes[axis]}).at() for axis in "yx"]
        return f"{total} += (a - {means[0]}) * (b - {means[1]});"
    if form == "twice":
        more = [source(draft, data_type, _operand_axes(draft, space, axis, length)).at() for axis in "yx"]
        return f"{total} += a * {more[1]} + {more[0]} * b;"
    if form == "plain":
        return f"{total} += a * b;"
    updates = [
        f"{total} -= a * b;",
        f"{total} += (a - b) * (a - b);",
        f"{total} += abs(a - b);",
        f"{total} = min({total}, a + b);",
        f"if (a > b) {total} += a * b;",
    ]
    if ctype in FLOATS:
        factor = draft.factor()
        updates += [f"{total} += {factor} * a * b;", f"{total} += a * (b * {factor});"]
        updates += [f"{total} = fma(a, b, {total});", f"{total} = {total} * 0.99f + a * b;"]
    return draft.pick(updates)


def _operands_and_output(draft, space, data_type, ctype, length):
    if draft.chance(0.12):
        return *_one_matrix_twice(draft, space, data_type, length), None
    left_axes = _operand_axes(draft, space, "y", length)
    right = source(draft, data_type, _operand_axes(draft, space, "x", length))
    if draft.overlaps and data_type == ctype and draft.chance(0.4):
        left, output = source_and_target(draft, ctype, left_axes, space.axes)
        return left, right, output
    return source(draft, data_type, left_axes), right, None


def product(draft, space, most_trips):
    data_type, ctype = draft.pick(TYPE_PAIRS)
    length = draft.trips(most_trips, _FEWEST_TRIPS)
    left, right, output = _operands_and_output(draft, space, data_type, ctype, length)
    if draft.chance(0.25):
        output = output or cells(draft, space, ctype)
        total = output.at()
        before = [draft.pick(("", f"{total} = 0;", f"{total} *= 3;"))]
        after = []
    else:
        total = "sum"
        start = source(draft, ctype, {"x": space.axes["x"]}).at() if draft.chance(0.2) else "0"
        before = [f"T sum = {start};"]
        result = draft.pick(("sum", "sum", "sum", "max(sum, T(0))", f"sum / T({length})"))
        after = [f"{output.at()} += {result};" if output else store(draft, space, ctype, result)]
    statements = [_update(draft, space, ctype, data_type, length, total)]
    if draft.overlaps and total != "sum":
        before.append("T history = 0;")
        statements.append(f"history = history / 2 + {alias(draft, output).at()} / 4;")
        after.append(store(draft, space, ctype, "history"))
    elif draft.chance(0.15):
        before.append("T second = 0;")
        statements.append(draft.pick(("second += a * a;", "second += b;", "second = max(second, a * b);")))
        after.append(store(draft, space, ctype, "second"))
    body = f"T a = {left.at()}, b = {right.at()};\n{interrupted(draft, statements, left, share=0.08)}"
    code = loop(draft, space, length, body, draft.pick((left, right)), plain_share=0.65)
    return "\n".join([f"using T = {ctype};", *before, code, *after])
