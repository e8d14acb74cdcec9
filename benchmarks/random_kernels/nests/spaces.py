"""Index spaces: how threads find their coordinates `z`, `y` and `x`. No two threads get the same point."""

import math
from dataclasses import dataclass, field

from random_kernels.nests.draft import Size

_FEWEST_POINTS = 200
_BLOCKS = {
    1: ((32,), (64,), (96,), (128,), (128,), (256,), (256,), (50,), (512,)),
    2: ((16, 16), (16, 16), (32, 8), (32, 4), (8, 4), (8, 8), (32, 32), (64, 2), (96, 1), (4, 16), (12, 5)),
    3: ((8, 4, 2), (8, 8, 4), (32, 4, 1), (4, 4, 4), (16, 2, 3)),
}


@dataclass
class Space:
    axes: dict[str, Size]  # slowest first
    grid: tuple[int, ...] = ()
    block: tuple[int, ...] = ()
    flat: str | None = None  # the variable that numbers the points, if there is one
    margin: int = 0  # no point that runs is nearer to an edge
    lines: list[str] = field(default_factory=list)  # they leave their braces open
    is_in_loop: bool = False

    @property
    def points(self):
        return math.prod(extent.value for extent in self.axes.values())

    @property
    def number(self):
        """An expression that differs for each point, and is below `points`."""
        if self.flat:
            return self.flat
        number, *faster = self.axes
        for axis in faster:
            number = f"({number} * {self.axes[axis]} + {axis})"
        return number

    def around(self, body):
        opening = "\n".join(self.lines)
        closing = "\n}" * (opening.count("{") - opening.count("}"))
        return f"{opening}\n{body}{closing}"


def _extents(draft, rank, most_points):
    if rank == 1:
        return {"x": draft.extent(_FEWEST_POINTS, most_points)}
    if rank == 2:
        first = draft.extent(20, min(150, most_points // 20))
        second = draft.extent(20, min(150, most_points // first))
        return dict(zip("yx", draft.shuffled((first, second)), strict=True))
    depth = draft.between(3, 6)
    height = draft.extent(7, min(36, most_points // (depth * 10)))
    width = draft.extent(10, min(60, most_points // (depth * height)))
    return {"z": depth, "y": height, "x": width}


def _require(draft, space, comparisons):
    """Each of `comparisons` is a pair whose first must be below its second."""
    if not comparisons:
        return
    if draft.chance(0.5):
        condition = " && ".join(f"{low} < {high}" for low, high in comparisons)
        space.lines.append(f"if ({condition}) {{")
    else:
        condition = " || ".join(f"{low} >= {high}" for low, high in comparisons)
        space.lines.append(f"if ({condition}) {'continue' if space.is_in_loop else 'return'};")


def _stride_loop(draft, space, variable, first, end, step):
    space.lines.append(f"for ({draft.index_type} {variable} = {first}; {variable} < {end}; {variable} += {step}) {{")
    space.is_in_loop = True


def _global_index(draft, dimension):
    cast = draft.pick(("", f"({draft.index_type})"))
    return f"{cast}blockIdx.{dimension} * blockDim.{dimension} + threadIdx.{dimension}"


def _cover(draft, space, variable, extent, dimension, threads, has_stride_loop):
    """Spreads a variable over one dimension of the grid. Returns the blocks there, and what remains to be required."""
    blocks = math.ceil(extent.value / threads)
    first = _global_index(draft, dimension)
    if has_stride_loop:
        _stride_loop(draft, space, variable, first, extent, f"gridDim.{dimension} * blockDim.{dimension}")
        return draft.between(math.ceil(blocks / 4), blocks), []
    space.lines.append(f"{draft.index_type} {variable} = {first};")
    if extent.value % threads == 0 and draft.chance(0.5):
        return blocks, []
    idle_blocks = 1 if draft.chance(0.08) else 0
    return blocks + idle_blocks, [(variable, extent)]


def _map_to_grid(draft, space):
    space.block = draft.pick(_BLOCKS[len(space.axes)])
    order = list(reversed(space.axes))
    if draft.chance(0.25):
        order.reverse()
    has_stride_loops = draft.chance(0.25)
    bounds = []
    for axis, dimension, threads in zip(order, "xyz", space.block, strict=False):
        blocks, bound = _cover(draft, space, axis, space.axes[axis], dimension, threads, has_stride_loops)
        space.grid += (blocks,)
        bounds += bound
    _require(draft, space, bounds)


def _map_to_flat_index(draft, space):
    space.flat = "flat"
    space.block = draft.pick(_BLOCKS[1])
    if draft.chance(0.5):
        total = draft.size(space.points, "total")
    else:
        total = Size(" * ".join(extent.text for extent in space.axes.values()), space.points)
    blocks, bound = _cover(draft, space, "flat", total, "x", space.block[0], draft.chance(0.3))
    space.grid = (blocks,)
    if bound and not draft.chance(0.2):
        _require(draft, space, bound)
        bound = []
    _take_apart(draft, space)
    if bound:
        slowest = next(iter(space.axes))
        _require(draft, space, [(slowest, space.axes[slowest])])


def _take_apart(draft, space):
    width, height = space.axes["x"], space.axes["y"]
    if len(space.axes) == 2:
        forms = (f"y = flat / {width}, x = flat % {width}", f"y = flat / {width}, x = flat - y * {width}")
    else:
        plane = f"({width} * {height})"
        forms = (
            f"x = flat % {width}, y = flat / {width} % {height}, z = flat / {plane}",
            f"x = flat % {width}, rest = flat / {width}, y = rest % {height}, z = rest / {height}",
            f"z = flat / {plane}, rest = flat % {plane}, y = rest / {width}, x = rest - y * {width}",
        )
    space.lines.append(f"{draft.pick(('int', draft.index_type))} {draft.pick(forms)};")


def _map_to_blocks_and_threads(draft, space):
    *block_axes, thread_axis = space.axes if "z" in space.axes else draft.shuffled(space.axes)
    for axis, dimension in zip(block_axes, "xy", strict=False):
        space.lines.append(f"{draft.index_type} {axis} = blockIdx.{dimension};")
        space.grid += (space.axes[axis].value,)
    extent = space.axes[thread_axis]
    if draft.chance(0.3):
        space.block = (draft.pick((16, 32, 64)),)
        _stride_loop(draft, space, thread_axis, "threadIdx.x", extent, "blockDim.x")
        return
    space.lines.append(f"{draft.index_type} {thread_axis} = threadIdx.x;")
    if draft.chance(0.5):
        space.block = (extent.value,)
    else:
        space.block = (32 * math.ceil(extent.value / 32),)
        _require(draft, space, [(thread_axis, extent)])


def _map_to_line_with_flat_blocks(draft, space):
    space.block = draft.pick(((8, 4), (16, 4), (32, 3), (5, 7)))
    space.grid = (math.ceil(space.points / math.prod(space.block)),)
    space.lines.append(f"{draft.index_type} x = (blockIdx.x * blockDim.y + threadIdx.y) * blockDim.x + threadIdx.x;")
    _require(draft, space, [("x", space.axes["x"])])


def _leave_points_out(draft, space):
    if draft.chance(0.12):
        space.margin = 1 if "z" in space.axes else draft.pick((1, 1, 2))
        bounds = []
        for axis, extent in space.axes.items():
            bounds += [(space.margin - 1, axis), (axis, f"{extent} - {space.margin}")]
        _require(draft, space, bounds)
    elif "y" in space.axes and draft.chance(0.12):
        triangles = (("x", "y"), ("y", "x + 1"), ("x", "y + 1"), ("x + y", space.axes["x"]))
        _require(draft, space, [draft.pick(triangles)])


def draw_space(draft, rank, most_points):
    extents = _extents(draft, rank, most_points)
    space = Space({axis: draft.size(extent, f"n{axis}") for axis, extent in extents.items()})
    if rank == 1:
        mappings = [_map_to_grid] * 7 + [_map_to_line_with_flat_blocks]
    else:
        mappings = [_map_to_grid] * 6 + [_map_to_flat_index] * 3 + [_map_to_blocks_and_threads] * 2
    draft.pick(mappings)(draft, space)
    _leave_points_out(draft, space)
    return space
