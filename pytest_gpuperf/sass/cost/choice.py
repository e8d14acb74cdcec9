"""Which layout `optimized` takes, if any. In doubt it changes less, since it must not lose."""

from collections.abc import Sequence

from xdsl.dialects.func import FuncOp

from pytest_gpuperf.sass.cost.options import Option
from pytest_gpuperf.sass.cost.timing import Rates
from pytest_gpuperf.sass.cost.trips import is_data_driven
from pytest_gpuperf.sass.dialect import flag
from pytest_gpuperf.sass.nest.memory import Access, accesses_in
from pytest_gpuperf.sass.nest.ops import Loop, parallel_of, within
from pytest_gpuperf.sass.nest.size import size
from pytest_gpuperf.sass.plans import Stay

_SMALLEST_PREDICTED_GAIN = 1.2  # a smaller one is within the model's error
_MOST_PARTED_SHARE = 0.5  # copies that mostly take turns wait for each load alone, and lose what merging gains
_FEWEST_CYCLES = 3000  # with less work, the launch itself takes most of the time
# In loops with more instructions than this for each access, knowing the arrays gains nothing, and a new schedule
# from ptxas is as likely to lose some per cent as to gain them.
_ARITHMETIC_PER_ACCESS = 16


def _is_of_array(access: Access) -> bool:
    """Not of a table such as `sinf`'s, which is read-only and belongs to no argument."""
    return access.space == "global" and (access.buffer is not None or not access.is_fixed)


def _only_computes(kernel: FuncOp) -> bool:
    loops = [op for op in within(parallel_of(kernel)) if isinstance(op, Loop)]
    if not loops or flag(kernel, "kept_sums") or flag(kernel, "folded_division"):
        return False
    of_arrays = list(filter(_is_of_array, accesses_in(loops)))
    return size(loops) > _ARITHMETIC_PER_ACCESS * len(of_arrays)


def chosen(options: Sequence[Option], launched: Option, rates: Rates) -> Option | Stay:
    """`options` have the best first."""
    best = next(option for option in options if option.parted_share < _MOST_PARTED_SHARE)
    loops = [op for op in launched.kernel.walk() if isinstance(op, Loop)]
    is_counted = not any(is_data_driven(launched.kernel, loop) for loop in loops)
    if is_counted and launched.cycles - rates.launch_cycles < _FEWEST_CYCLES:
        return Stay.TOO_SHORT
    if best.cycles * _SMALLEST_PREDICTED_GAIN < launched.cycles:
        return best
    return Stay.NO_GAIN if _only_computes(launched.kernel) else launched
