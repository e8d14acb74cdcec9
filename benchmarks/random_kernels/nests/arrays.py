"""Arrays with named axes. An axis is named after the variable that usually indexes it, and `j` runs along a row."""

import math
from dataclasses import dataclass, replace

from random_kernels.nests.draft import Buffer, Size
from random_kernels.nests.values import FLOATS, ordinary

# Overlapping rows start up to this many elements apart, which is more than a vector holds.
_MOST_SHIFT = 5


@dataclass(frozen=True)
class Array:
    name: str
    axes: dict[str, Size]  # slowest first
    buffer: Buffer
    start: int

    @property
    def ctype(self):
        return self.buffer.ctype

    def at(self, **indices):
        """An element. Each axis takes the variable of its own name unless it is given."""
        address = ""
        for axis, extent in self.axes.items():
            if address:
                address = f"{_grouped(address)} * {extent} + "
            address += _grouped(str(indices.get(axis, axis)))
        return f"{self.name}[{address}]"

    def stride(self, axis):
        position = list(self.axes).index(axis)
        faster = list(self.axes.values())[position + 1 :]
        text = " * ".join(extent.text for extent in faster)
        return Size(text or "1", math.prod(extent.value for extent in faster))


def _grouped(expression):
    return expression if expression.isalnum() else f"({expression})"


def _count(axes):
    return math.prod(extent.value for extent in axes.values())


def _padded(draft, axes):
    fastest = list(axes)[-1]
    if len(axes) == 1 or not draft.chance(0.15):
        return axes
    padding = 4 if draft.is_round else draft.between(1, 5)
    return axes | {fastest: draft.size(axes[fastest].value + padding, "pitch")}


def _allocate(draft, ctype, axes, is_written, contents=ordinary):
    axes = _padded(draft, axes)
    is_misaligned = not draft.is_round and draft.chance(0.1)
    start = draft.between(1, 3) if is_misaligned else 0
    buffer = draft.buffer(ctype, start + _count(axes), is_written, contents)
    return Array(draft.pointer(buffer, start, is_written), axes, buffer, start)


def source(draft, ctype, axes, contents=ordinary):
    return _allocate(draft, ctype, axes, False, contents)


def target(draft, ctype, axes):
    return _allocate(draft, ctype, axes, True)


def alias(draft, array, shift=0, *, is_written=False):
    """Another parameter for the same buffer, `shift` elements further on."""
    start = array.start + shift
    return replace(array, name=draft.pointer(array.buffer, start, is_written), start=start)


def source_and_target(draft, ctype, source_axes, target_axes):
    """In one buffer with no element in common, so any thread may read the source."""
    buffer = draft.buffer(ctype, _count(source_axes) + _count(target_axes), True, ordinary)
    start = _count(source_axes)
    read = Array(draft.pointer(buffer, 0, False), source_axes, buffer, 0)
    written = Array(draft.pointer(buffer, start, True), target_axes, buffer, start)
    return read, written


def row_axes(draft, space, length):
    """A row for each point, which in memory may be a column."""
    axes = list(space.axes.items())
    position = draft.pick((len(axes), len(axes), len(axes) - 1, 0))
    axes.insert(position, ("j", length))
    return dict(axes)


def read_and_written_rows(draft, space, ctype, length):
    """If the kernel overlaps its buffers, the two rows of one point overlap, and never those of two points."""
    if draft.overlaps:
        shift = draft.between(0, _MOST_SHIFT)
        room = draft.size(length.value + shift, "pitch") if shift else length
        first = target(draft, ctype, row_axes(draft, space, room))
        second = alias(draft, first, shift * first.stride("j").value, is_written=True)
        return draft.shuffled((first, second))
    axes = row_axes(draft, space, length)
    if draft.chance(0.2):
        in_place = target(draft, ctype, axes)
        return in_place, in_place
    read = source(draft, ctype, axes)
    if draft.chance(0.15):
        axes = row_axes(draft, space, length)
    return read, target(draft, ctype, axes)


def row_and_part_of_it(draft, space, ctype, length, part_length):
    """The second parameter's row lies inside the first's."""
    row = target(draft, ctype, row_axes(draft, space, length))
    last = length.value - part_length
    shift = draft.pick((0, last, draft.between(0, last), draft.between(0, last)))
    return row, alias(draft, row, shift * row.stride("j").value, is_written=True)


def cells(draft, space, ctype):
    """An output with one element for each point."""
    if space.flat and draft.chance(0.7):
        return target(draft, ctype, {space.flat: Size(str(space.points), space.points)})
    if draft.chance(0.15):
        return target(draft, ctype, dict(draft.shuffled(space.axes.items())))
    return target(draft, ctype, space.axes)


def store(draft, space, ctype, value):
    """Statements that leave `value` in a new output."""
    output = cells(draft, space, ctype)
    cell = output.at()
    if draft.overlaps and draft.chance(0.7):
        same = alias(draft, output).at()
        if draft.chance(0.5):
            return f"{cell} = ({value}) - {same};"
        seen = cells(draft, space, ctype).at()
        return f"{seen} = {same};\n{cell} = {value};\n{seen} -= {same};"
    if ctype in FLOATS and draft.chance(0.2):
        return f"{cell} = {draft.factor()} * ({value}) + {draft.factor()} * {cell};"
    return f"{cell} {draft.pick(('=', '=', '+='))} {value};"
