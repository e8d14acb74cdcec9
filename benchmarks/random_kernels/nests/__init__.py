"""Random loop nests whose threads are independent, to test the passes that restructure such kernels.

A kernel is an index space and one to three parts. One thread runs each point of the space. A part writes only elements
that its point owns, and reads only those or what no thread writes, so there are no races. Parts share no arrays.
"""

from pytest_gpuperf import Kernel
from random_kernels.nests import division, memory, products, reductions, windows
from random_kernels.nests.draft import Draft
from random_kernels.nests.spaces import draw_space

# Loop iterations in a whole launch, which the CPU emulator gets through in a moment.
_LEAD_ITERATIONS, _FOLLOWER_ITERATIONS = 700_000, 150_000
_MOST_FOLLOWER_TRIPS = 24
# With more points than `_FEW_POINTS`, the iterations do not last for a long loop.
_FEW_POINTS, _MANY_POINTS = 2000, 6000

_ROWS, _MATRICES, _IMAGES, _ANY = (1, 1, 1, 1, 2, 2, 3), (2, 2, 2, 2, 2, 3), (1, 2, 2, 2, 3), (1, 2, 3)
# A part, its weight as a kernel's lead, the ranks of its space, and the most points in that.
_PARTS = (
    (reductions.reduction, 15, _ROWS, _FEW_POINTS),
    (reductions.normalization, 6, _ROWS, _FEW_POINTS // 2),
    (reductions.scan, 5, _ROWS, _FEW_POINTS),
    (reductions.sparse_rows, 4, (1,), _FEW_POINTS),
    (products.product, 22, _MATRICES, _MANY_POINTS),
    (memory.sum_into_one_address, 7, _ROWS, _FEW_POINTS),
    (memory.sums_into_a_short_row, 6, _ROWS, _FEW_POINTS),
    (memory.recurrence, 6, _ROWS, _FEW_POINTS),
    (memory.short_rows, 4, _ANY, _MANY_POINTS),
    (memory.local_array, 2, _ANY, _FEW_POINTS),
    (memory.atomic_sums, 2, _ANY, _FEW_POINTS),
    (windows.window, 12, _IMAGES, _MANY_POINTS),
    (windows.convolution, 3, _IMAGES, _FEW_POINTS),
    (division.quotients, 4, _ANY, _MANY_POINTS),
    (division.gather, 2, _ANY, _MANY_POINTS),
)
_LEADS = [(part, ranks, most_points) for part, weight, ranks, most_points in _PARTS for _ in range(weight)]
_FOLLOWERS = (
    reductions.reduction,
    reductions.scan,
    memory.sum_into_one_address,
    memory.recurrence,
    memory.short_rows,
    memory.atomic_sums,
    windows.window,
    division.quotients,
    division.quotients,
    division.gather,
)
# A pass may decline a whole kernel for one part, so most kernels have no other than their lead.
_FOLLOWER_COUNTS = (0, 0, 0, 0, 0, 0, 0, 1, 1, 2)


def _scope(part, draft, space, most_trips):
    return f"{{  // {part.__name__}\n{part(draft, space, most_trips)}\n}}"


def _compose(seed):
    draft = Draft(seed)
    lead, ranks, most_points = draft.pick(_LEADS)
    space = draw_space(draft, draft.pick(ranks), most_points)
    scopes = [_scope(lead, draft, space, _LEAD_ITERATIONS // space.points)]
    follower_trips = min(_MOST_FOLLOWER_TRIPS, _FOLLOWER_ITERATIONS // space.points)
    for _ in range(draft.pick(_FOLLOWER_COUNTS)):
        scopes.append(_scope(draft.pick(_FOLLOWERS), draft, space, follower_trips))
    body = space.around("\n".join(draft.shuffled(scopes)))
    return draft, space, body


def _indented(code):
    lines, depth = [], 1
    for line in filter(None, code.splitlines()):
        indent = "  " * (depth - line.startswith("}"))
        lines.append(indent + line)
        depth += line.count("{") - line.count("}")
    return "\n".join(lines)


def kernel_source(seed):
    draft, _, body = _compose(seed)
    parameters = ",\n    ".join(parameter.declaration for parameter in draft.parameters)
    return f'\nextern "C" __global__ void nest_{seed}(\n    {parameters}) {{\n{_indented(body)}\n}}\n'


def write_source(seeds, path):
    path.write_text("".join(kernel_source(seed) for seed in seeds))


def launch(seed, path):
    draft, space, _ = _compose(seed)
    arguments = [parameter.argument() for parameter in draft.parameters]
    return Kernel(path, f"nest_{seed}")(space.grid, space.block, arguments)
