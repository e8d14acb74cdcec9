"""Finds the indices that a kernel really works on: within its bounds checks, taken apart, and away from its edges.

Legal always. Threads are left out only where a copy of the kernel, made for just those, has no effect.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import lru_cache

from xdsl.dialects import arith
from xdsl.dialects.builtin import i1
from xdsl.dialects.func import FuncOp
from xdsl.ir import Operation

from pytest_gpuperf.sass.dialect import Value
from pytest_gpuperf.sass.folding import relation_of
from pytest_gpuperf.sass.nest.affine import Affine
from pytest_gpuperf.sass.nest.copier import Copier, tidied
from pytest_gpuperf.sass.nest.emitter import Values
from pytest_gpuperf.sass.nest.flow import has_effect
from pytest_gpuperf.sass.nest.ops import Parallel, parallel_of
from pytest_gpuperf.sass.nest.ranges import Form, as_signed, bounds, division_of
from pytest_gpuperf.sass.restructure.base import NestPass

Box = tuple[range, ...]

_EXTREMES = arith.MinSIOp | arith.MaxSIOp | arith.MinUIOp | arith.MaxUIOp
MOST_AXES = 6
# An index that wraps around at the edges has a quotient of -1, 0 or 1.
_MOST_QUOTIENTS = 3
# What lies further in is no edge. Threads outside the interior run the slow way.
_DEEPEST_EDGE_SHARE = 0.125
# One clamp inside another folds only after that one has.
_EDGE_ROUNDS = 3


class _Restricted(Copier):
    def __init__(self, kernel: FuncOp, box: Box) -> None:
        super().__init__(kernel)
        self._box = box

    def parallel(self, op: Parallel) -> None:
        self.e.parallel(self._box, lambda indices: self.thread(op, indices), keeps_axes=True)


def restricted(kernel: FuncOp, box: Box) -> FuncOp:
    return _Restricted(kernel, box).run()


def _signs_tested(op: Operation) -> Iterator[Form]:
    """Sums whose being negative or not decides what the operation gives."""
    if isinstance(op, arith.CmpiOp | _EXTREMES) and op.lhs.type != i1:
        left, right = as_signed(op.lhs), as_signed(op.rhs)
        relation = relation_of(op.properties) if isinstance(op, arith.CmpiOp) else "slt"
        if relation[-2:] not in ("gt", "le"):
            yield left - right
        if relation[-2:] not in ("lt", "ge"):
            yield left - right - 1
        if relation[0] == "u" or isinstance(op, arith.MinUIOp | arith.MaxUIOp):
            yield from (left, right)
    elif op.results and (division := division_of(op.results[0])):
        dividend, divisor = division
        least, most = (end // divisor for end in bounds(dividend))
        if most - least < _MOST_QUOTIENTS:
            yield from (dividend - quotient * divisor for quotient in range(least + 1, most + 1))


def _undecided_zones(kernel: FuncOp, axis: int) -> Iterator[range]:
    """For each test, the indices between those where it always holds and those where it never does."""
    index = parallel_of(kernel).body.args[axis]
    for op in kernel.walk():
        for tested in _signs_tested(op):
            if not tested.factor(index):
                continue
            rising = tested if tested.factor(index) > 0 else tested * -1 - 1
            factor, rest = rising.factor(index), bounds(rising.without(index))
            yield range((-1 - rest.high) // factor + 1, -(rest.low // factor))


def _with_axis(box: Box, axis: int, indices: range) -> Box:
    return (*box[:axis], indices, *box[axis + 1 :])


def _without_idle_ends(kernel: FuncOp, box: Box, axis: int) -> range:
    def is_idle(indices: range) -> bool:
        return not any(map(has_effect, restricted(kernel, _with_axis(box, axis, indices)).walk()))

    start, stop = box[axis].start, box[axis].stop
    ends = {end for zone in _undecided_zones(kernel, axis) for end in (zone.start, zone.stop)}
    cuts = sorted(end for end in ends if start < end < stop)
    while cuts and is_idle(range(cuts[-1], stop)):
        stop = cuts.pop()
    while cuts and is_idle(range(start, cuts[0])):
        start = cuts.pop(0)
    return range(start, stop)


@dataclass(frozen=True)
class TrimIndices(NestPass):
    name = "trim-indices"

    def apply(self, kernel: FuncOp) -> FuncOp:
        box = whole = parallel_of(kernel).box
        for axis in range(len(box)):
            box = _with_axis(box, axis, _without_idle_ends(kernel, box, axis))
        return kernel if box == whole else tidied(restricted(kernel, box))


class _Unflattener(Copier):
    def __init__(self, kernel: FuncOp, axis: int, length: int) -> None:
        super().__init__(kernel)
        self._axis, self._length = axis, length

    def parallel(self, op: Parallel) -> None:
        axis, flat = self._axis, op.box[self._axis]
        outer = range(flat.start // self._length, flat.stop // self._length)

        def thread(indices: Values) -> None:
            joined = self.e.linear((indices[axis], 1), (indices[axis + 1], self._length))
            self.thread(op, [*indices[:axis], joined, *indices[axis + 2 :]])

        self.e.parallel([*op.box[:axis], range(self._length), outer, *op.box[axis + 1 :]], thread)


def _row_lengths(kernel: FuncOp, index: Value, indices: range) -> list[int]:
    """What the kernel divides the index by, if it is made of whole rows of that length."""
    divisions = [division_of(op.result) for op in kernel.walk() if isinstance(op, arith.DivUIOp)]
    lengths = []
    for dividend, length in filter(None, divisions):
        is_of_index = dividend.terms == Affine.of(index).terms and dividend.constant % length == 0
        if is_of_index and indices.start % length == indices.stop % length == 0:
            lengths.append(length)
    return lengths


@dataclass(frozen=True)
class UnflattenIndices(NestPass):
    """`i / n` and `i % n` become axes of their own. So do a block's and a thread's number, if they are used apart."""

    name = "unflatten-indices"

    def apply(self, kernel: FuncOp) -> FuncOp:
        axis = 0
        while axis < len((op := parallel_of(kernel)).box) < MOST_AXES:
            if lengths := _row_lengths(kernel, op.body.args[axis], op.box[axis]):
                kernel = tidied(_Unflattener(kernel, axis, min(lengths)).run())
            axis += 1
        return kernel


def _away_from_edges(indices: range, zones: Sequence[range]) -> range:
    depth = max(1, int(len(indices) * _DEEPEST_EDGE_SHARE))
    start = max([zone.stop for zone in zones if zone.stop <= indices.start + depth] + [indices.start])
    stop = min([zone.start for zone in zones if zone.start >= indices.stop - depth] + [indices.stop])
    return range(start, stop) if 2 * (stop - start) > len(indices) else indices


@lru_cache(maxsize=16)
def interior(kernel: FuncOp, whole_axis: int | None = None) -> FuncOp:
    """The kernel for those of its indices where tests for the edges, such as a stencil's, all come out one way."""
    for _ in range(_EDGE_ROUNDS):
        box = parallel_of(kernel).box
        inner = tuple(_away_from_edges(own, list(_undecided_zones(kernel, axis))) for axis, own in enumerate(box))
        if whole_axis is not None:
            inner = _with_axis(inner, whole_axis, box[whole_axis])
        if inner == box:
            break
        kernel = restricted(restricted(kernel, inner), inner)  # the second copy drops what the first made idle
    return kernel
