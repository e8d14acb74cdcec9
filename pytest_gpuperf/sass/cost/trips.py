"""How many trips a loop makes on average, or a guess where only the data can tell."""

import math
from functools import lru_cache

from xdsl.dialects.func import FuncOp

from pytest_gpuperf.sass.dialect import Load, Value, integers
from pytest_gpuperf.sass.nest.flow import dependents
from pytest_gpuperf.sass.nest.memory import Access, accesses_in, root_of
from pytest_gpuperf.sass.nest.ops import Loop, Repeat, parallel_of
from pytest_gpuperf.sass.nest.ranges import interval
from pytest_gpuperf.sass.restructure.lock_step import variation_of

_UNCOUNTED_TRIPS = 8
_MOST_BELIEVED_TRIPS = 1 << 20  # a count that may be larger than this has no known bound


@lru_cache(maxsize=64)
def _data_of(kernel: FuncOp) -> set[Value]:
    """All that is loaded, or follows from what is."""
    return dependents(result for op in kernel.walk() if isinstance(op, Load) for result in op.results)


def is_data_driven(kernel: FuncOp, loop: Loop) -> bool:
    if not isinstance(loop, Repeat) or loop.count in _data_of(kernel):
        return True
    fewest, most = interval(loop.count)
    return fewest < _MOST_BELIEVED_TRIPS < most


def _trips_through_array(kernel: FuncOp, loop: Repeat, access: Access) -> float | None:
    """If the threads share out the array that it walks, as the rows of a sparse matrix do."""
    root, stride = root_of(kernel, access.address), abs(access.address.factor(loop.index))
    if not (root and stride):
        return None
    box = parallel_of(kernel).box
    walkers = math.prod(len(box[axis]) for axis in variation_of(kernel).of(access.op.operands[0]))
    return integers(kernel, "buffer_bytes")[root.index] / stride / walkers


@lru_cache(maxsize=256)
def trips_of(kernel: FuncOp, loop: Loop) -> float:
    if not isinstance(loop, Repeat):
        return _UNCOUNTED_TRIPS
    if not is_data_driven(kernel, loop):
        return sum(interval(loop.count)) / 2
    guesses = [_trips_through_array(kernel, loop, access) for access in accesses_in(loop.steps)]
    guess = min(filter(None, guesses), default=_UNCOUNTED_TRIPS)
    return max(1, min(guess, interval(loop.count).high, _MOST_BELIEVED_TRIPS))
