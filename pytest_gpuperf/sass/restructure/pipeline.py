"""The passes over a nest, in their order."""

from collections.abc import Iterable

from xdsl.dialects.func import FuncOp

from pytest_gpuperf.errors import LiftError
from pytest_gpuperf.model.facts import LaunchFacts
from pytest_gpuperf.sass.nest.copier import tidied
from pytest_gpuperf.sass.nest.flow import has_effect
from pytest_gpuperf.sass.nest.ops import Loop, parallel_of, volume
from pytest_gpuperf.sass.nest.size import size
from pytest_gpuperf.sass.nest.structure import structured
from pytest_gpuperf.sass.restructure.advancing import AdvanceLoads
from pytest_gpuperf.sass.restructure.base import NestPass
from pytest_gpuperf.sass.restructure.batching import UnrollLongLoops
from pytest_gpuperf.sass.restructure.counting import CountLoops
from pytest_gpuperf.sass.restructure.hoisting import HoistInvariants
from pytest_gpuperf.sass.restructure.indices import TrimIndices, UnflattenIndices
from pytest_gpuperf.sass.restructure.parallelizing import ParallelizeLoops
from pytest_gpuperf.sass.restructure.prefetching import PrefetchLoads
from pytest_gpuperf.sass.restructure.regrouping import RegroupThreads
from pytest_gpuperf.sass.restructure.rerolling import RerollLoops
from pytest_gpuperf.sass.restructure.speculation import OpenBranches
from pytest_gpuperf.sass.restructure.spreading import SpreadLoops
from pytest_gpuperf.sass.restructure.staging import StageOperands
from pytest_gpuperf.sass.restructure.sums import KeepSums
from pytest_gpuperf.sass.restructure.unrolling import UnrollShortLoops
from pytest_gpuperf.sass.restructure.vectors import JoinAccesses

Layout = RegroupThreads | SpreadLoops | StageOperands
LAYOUTS: dict[str, type[Layout]] = {kind.name: kind for kind in (RegroupThreads, SpreadLoops, StageOperands)}

LoopForm = tuple[str, ...]  # of these steps, in this order
PARALLEL_LOOPS, UNROLLED, OPENED = "parallel loops", "unrolled", "branch-free"

# Trimming may leave a last row short, or be what makes the rows whole.
_INDICES = (UnflattenIndices(), TrimIndices(), UnflattenIndices(), TrimIndices())
_MOST_UNROLLED_INSTRUCTIONS = 2600  # the size of triangular loops is known only once they are unrolled
_LOOPS = (CountLoops(), KeepSums(), RerollLoops(), UnrollShortLoops(most_trips=4, most_instructions=64), KeepSums())


def through(passes: Iterable[NestPass], kernel: FuncOp) -> FuncOp:
    for each in passes:
        kernel = tidied(each.apply(kernel))
    return kernel


def nest_of(function: FuncOp, launch: LaunchFacts) -> FuncOp:
    """Raises LiftError, saying why the kernel's threads must stay as they are."""
    kernel = tidied(structured(function, launch))
    for each in (*_INDICES, *_LOOPS):
        if not any(map(has_effect, kernel.walk())) or volume(parallel_of(kernel).box) == 1:
            raise LiftError("at most one of its threads does anything")
        kernel = through([each], kernel)
    return kernel


def _loop_count(kernel: FuncOp) -> int:
    return sum(isinstance(op, Loop) for op in kernel.walk())


class LoopForms:
    """The forms that a kernel's loops can take before it is laid out. Each is made when it is first asked for."""

    def __init__(self, nest: FuncOp) -> None:
        self._made: dict[LoopForm, FuncOp | None] = {(): nest}

    def get(self, form: LoopForm) -> FuncOp | None:
        """None if its last step would change nothing."""
        if form not in self._made:
            before = self.get(form[:-1])
            self._made[form] = None if before is None else _STEPS[form[-1]](before)
        return self._made[form]


def _with_parallel_loops(kernel: FuncOp) -> FuncOp | None:
    after = ParallelizeLoops().apply(kernel)
    return None if after is kernel else tidied(after)


def _unrolled(kernel: FuncOp) -> FuncOp | None:
    after = through([UnrollShortLoops(most_trips=128, most_instructions=1200)], kernel)
    if _loop_count(after) >= _loop_count(kernel) or size([parallel_of(after)]) > _MOST_UNROLLED_INSTRUCTIONS:
        return None
    return through([KeepSums(), HoistInvariants()], after)


def _opened(kernel: FuncOp) -> FuncOp | None:
    after = OpenBranches().apply(kernel)
    return None if after is kernel else through([RerollLoops()], after)


_STEPS = {PARALLEL_LOOPS: _with_parallel_loops, UNROLLED: _unrolled, OPENED: _opened}


def laid_out(kernel: FuncOp, layout: NestPass, words_in_flight: int) -> FuncOp:
    for each in (
        layout,
        UnrollLongLoops(words_in_flight),
        JoinAccesses(),
        AdvanceLoads(words_in_flight),
        PrefetchLoads(),
    ):
        kernel = each.apply(kernel)
    return kernel
