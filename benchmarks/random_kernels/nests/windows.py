"""Parts that read a point's neighbours, and so treat the rim of the space differently from its interior."""

from random_kernels.nests.arrays import source, source_and_target, store
from random_kernels.nests.draft import Size
from random_kernels.nests.loops import counted
from random_kernels.nests.reductions import TYPE_PAIRS
from random_kernels.nests.values import FLOATS

# Each brings a position `p` into an axis of extent `n`, from less than `n` outside it.
_EDGES = (
    "min(max({p}, 0), {n} - 1)",
    "min(max({p}, 0), {n} - 1)",
    "({p} < 0 ? 0 : {p} >= {n} ? {n} - 1 : {p})",
    "({p} < 0 ? -{p} : {p} >= {n} ? 2 * {n} - 2 - {p} : {p})",
    "({p} < 0 ? -{p} - 1 : {p} >= {n} ? 2 * {n} - 1 - {p} : {p})",
    "({p} + {n}) % {n}",
    "({p} < 0 ? {p} + {n} : {p} >= {n} ? {p} - {n} : {p})",
)
_INSIDE_TESTS = ("{p} >= 0 && {p} < {n}", "{p} >= 0 && {p} < {n}", "unsigned({p}) < unsigned({n})")
_MOST_RADIUS = {1: 12, 2: 3, 3: 1}  # by the axes of the window


class _Taps:
    """Writes the statement that takes in one neighbour, with one treatment of edges for all."""

    def __init__(self, draft, space, image, is_interior):
        self._space, self._image = space, image
        self._edge, self._inside_test = "{p}", None
        self._pads_with_zero = draft.chance(0.5)
        if is_interior:
            return
        if draft.chance(0.35):
            self._inside_test = draft.pick(_INSIDE_TESTS)
        else:
            self._edge = draft.pick(_EDGES)

    def statement(self, offsets, update):
        indices, tests = {}, []
        for axis, offset in offsets.items():
            fields = {"p": f"(int({axis}) + {offset})", "n": f"int({self._space.axes[axis]})"}
            indices[axis] = self._edge.format(**fields)
            if self._inside_test:
                tests.append(self._inside_test.format(**fields))
        value, is_inside = self._image.at(**indices), " && ".join(tests)
        if not tests:
            return f"{{ T v = {value}; {update} }}"
        if self._pads_with_zero:
            return f"{{ T v = {is_inside} ? {value} : 0; {update} }}"
        return f"if ({is_inside}) {{ T v = {value}; {update} }}"


def _draw_radius(draft, space, axes, most_trips):
    radius = draft.between(1, _MOST_RADIUS[len(axes)])
    radius = min(radius, *(space.axes[axis].value - 1 for axis in axes))
    while radius > 1 and (2 * radius + 1) ** len(axes) > most_trips:
        radius -= 1
    return space.margin or radius


def _box(draft, taps, axes, radius, data_type):
    reach = draft.size(radius, "radius")
    update = draft.pick(("sum += v; count++;", "sum = max(sum, v);", "sum += v * {};", "sum += v * {};"))
    if "{}" in update:
        side = Size(f"(2 * {reach} + 1)", 2 * radius + 1)
        weights = source(draft, data_type, dict.fromkeys(axes, side))
        update = update.format(weights.at(**{axis: f"d{axis} + int({reach})" for axis in axes}))
    code = taps.statement({axis: f"d{axis}" for axis in axes}, update)
    for axis in reversed(axes):
        code = f"for (int d{axis} = -int({reach}); d{axis} <= int({reach}); d{axis}++) {{\n{code}\n}}"
    return code


def _star(draft, taps, axes, radius, data_type):
    """Written out, and not always symmetric."""
    lines = [taps.statement({}, "sum -= v;")]
    distances = sorted({-radius, -1, 1, radius})
    for axis in axes:
        for distance in distances:
            weight = f"0.{draft.between(11, 99)}f" if data_type in FLOATS else draft.between(1, 9)
            if draft.chance(0.9):
                lines.append(taps.statement({axis: distance}, f"sum += v * {weight}; count++;"))
    return "\n".join(lines)


def window(draft, space, most_trips):
    data_type, ctype = draft.pick(TYPE_PAIRS)
    axes = list(space.axes)
    if draft.chance(0.25):
        axes.remove(draft.pick(axes))
    axes = axes or ["x"]
    radius = _draw_radius(draft, space, axes, most_trips)
    if draft.overlaps and data_type == ctype and draft.chance(0.4):
        image, output = source_and_target(draft, ctype, space.axes, space.axes)
    else:
        image, output = source(draft, data_type, space.axes), None
    copies_rim = not space.margin and draft.chance(0.2)
    taps = _Taps(draft, space, image, copies_rim or space.margin > 0)
    shape = draft.pick((_box, _box, _star))
    code = shape(draft, taps, axes, radius, data_type)
    if copies_rim:
        tests = [f"{axis} < {radius} || {axis} + {radius} >= {space.axes[axis]}" for axis in axes]
        code = f"if ({' || '.join(tests)}) {{\nsum = {image.at()};\n}} else {{\n{code}\n}}"
    result = draft.pick(("sum", "sum", "sum / max(count, 1)"))
    last = f"{output.at()} = {result};" if output else store(draft, space, ctype, result)
    return "\n".join((f"using T = {ctype};", "T sum = 0;", "int count = 0;", code, last))


def convolution(draft, space, most_trips):
    """Over channels, with a stride and no padding. `z` is the output's channel."""
    data_type, ctype = draft.pick(TYPE_PAIRS)
    axes = [axis for axis in space.axes if axis != "z"]
    side = draft.size(draft.pick((2, 3, 3, 4, 5)), "side")
    stride = draft.size(draft.pick((1, 1, 2, 3)), "stride")
    channels = draft.size(draft.between(1, min(12, most_trips // side.value ** len(axes))), "channels")
    image_axes, weight_axes, positions = {}, {"c": channels}, {}
    for axis in axes:
        image_axes[axis] = draft.size((space.axes[axis].value - 1) * stride.value + side.value, "extent")
        weight_axes[f"d{axis}"] = side
        positions[axis] = f"{axis} * {stride} + d{axis}"
    if "z" in space.axes:
        weight_axes = {"z": space.axes["z"]} | weight_axes
    image = source(draft, data_type, draft.pick(({"c": channels} | image_axes, image_axes | {"c": channels})))
    weights = source(draft, data_type, weight_axes)
    code = f"sum += ({ctype}){image.at(**positions)} * {weights.at()};"
    for axis in reversed(axes):
        code = counted(draft, f"d{axis}", side, code)
    return "\n".join((f"{ctype} sum = 0;", counted(draft, "c", channels, code), store(draft, space, ctype, "sum")))
