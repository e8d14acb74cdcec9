"""The passes over a nest, in their order."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass

from xdsl.dialects.func import FuncOp

from pytest_gpuperf.errors import LiftError
from pytest_gpuperf.model.facts import LaunchFacts
from pytest_gpuperf.sass.nest.copier import tidied
from pytest_gpuperf.sass.nest.flow import has_effect
from pytest_gpuperf.sass.nest.ops import Loop, parallel_of
from pytest_gpuperf.sass.nest.structure import structured
from pytest_gpuperf.sass.restructure.base import NestPass
from pytest_gpuperf.sass.restructure.counting import CountLoops
from pytest_gpuperf.sass.restructure.indices import TrimIndices, UnflattenIndices
from pytest_gpuperf.sass.restructure.parallelizing import ParallelizeLoops
from pytest_gpuperf.sass.restructure.prefetching import PrefetchLoads
from pytest_gpuperf.sass.restructure.regrouping import volume
from pytest_gpuperf.sass.restructure.rerolling import RerollLoops
from pytest_gpuperf.sass.restructure.speculation import OpenBranches
from pytest_gpuperf.sass.restructure.sums import KeepSums
from pytest_gpuperf.sass.restructure.unrolling import UnrollLongLoops, UnrollShortLoops
from pytest_gpuperf.sass.restructure.vectors import JoinAccesses

_INDICES = (TrimIndices(), UnflattenIndices(), TrimIndices())
_LOOPS = (CountLoops(), KeepSums(), RerollLoops(), UnrollShortLoops(4, 64), KeepSums())
_UNROLLING = (UnrollShortLoops(128, 640), KeepSums())
_OPENING = (OpenBranches(), RerollLoops())


@dataclass(frozen=True)
class Variant:
    """One form of a kernel's nest, for layouts to start from."""

    words: tuple[str, ...]  # that tell it from the others
    kernel: FuncOp
    is_for_merging: bool = False
    is_for_staging: bool = False
    is_for_spreading: bool = False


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


def _forms(words: tuple[str, ...], rolled: FuncOp) -> Iterator[Variant]:
    unrolled = through(_UNROLLING, rolled)
    forms = {words: rolled}
    if _loop_count(unrolled) < _loop_count(rolled):
        forms[*words, "unrolled"] = unrolled
    for own, kernel in forms.items():
        yield Variant(own, kernel, is_for_merging=True, is_for_staging=True)
        if _loop_count(kernel):
            yield Variant(own, through(_OPENING, kernel), is_for_spreading=True)


def variants_of(kernel: FuncOp) -> list[Variant]:
    variants = list(_forms((), kernel))
    widened = ParallelizeLoops().apply(kernel)
    if widened is not kernel:
        variants += _forms(("parallel loops",), tidied(widened))
    return variants


def laid_out(kernel: FuncOp, layout: NestPass, words_in_flight: int) -> FuncOp:
    for each in (layout, UnrollLongLoops(words_in_flight), JoinAccesses(), PrefetchLoads()):
        kernel = each.apply(kernel)
    return kernel
