"""What a warp's accesses ask of the L1 cache, and what a block's ask of the L2 cache."""

import math
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import lru_cache

import numpy as np
from xdsl.dialects import arith
from xdsl.dialects.func import FuncOp
from xdsl.ir import Operation

from pytest_gpuperf.model.targets import WARP
from pytest_gpuperf.sass import dialect as sass
from pytest_gpuperf.sass.dialect import Value
from pytest_gpuperf.sass.nest.affine import Affine
from pytest_gpuperf.sass.nest.flow import dependents
from pytest_gpuperf.sass.nest.memory import Access, alignment_bytes
from pytest_gpuperf.sass.nest.ops import Nested, Sum
from pytest_gpuperf.sass.nest.ranges import form_of, known
from pytest_gpuperf.sass.restructure.launching import BANKS, WORD_BYTES

SECTOR_BYTES, LINE_BYTES = 32, 128
# Stands for the distance between addresses that data decides: in different lines, and mostly in different banks.
_SCATTERED = 1037
_LINES_PER_CYCLE = 2  # that the L1 cache looks up
_MOST_PIECES_LISTED = 512


@dataclass(frozen=True)
class Span:
    """How a layout deals out the values of an index."""

    lanes: tuple[int, ...] = (0,) * WARP  # what each lane of a warp adds to it
    copies: tuple[int, ...] = (0,)  # likewise each copy in a thread
    step: int = 1  # a thread's first value is `start` plus a multiple of this
    start: int = 0
    extent: float = 1  # how many values a block sees


Spans = Mapping[Value, Span]


@dataclass(frozen=True)
class Traffic:
    requests: int  # of a warp, each time that it comes by
    words: int  # that those move for each thread
    wavefronts: float  # the cycles of the L1 cache that they take
    sectors: float  # that they touch, counted for each request
    block_bytes: float  # that a block touches in all, in whole sectors


@lru_cache(maxsize=64)
def _moved_by(index: Value) -> set[Value]:
    return dependents([index])


@lru_cache(maxsize=1 << 14)
def slope(value: Value, index: Value) -> float:
    """About how much it changes from one value of the index to the next."""
    if value is index or value not in _moved_by(index):
        return value is index
    op = value.owner
    if not isinstance(op, Operation) or isinstance(op, sass.Load | Nested):
        return _SCATTERED
    if isinstance(op, Sum):
        return sum(factor * slope(term, index) for term, factor in form_of(value).terms.items())
    if isinstance(op, arith.DivUIOp):
        return slope(op.lhs, index) / (known(op.rhs) or 1)
    own = max((slope(operand, index) for operand in op.operands[isinstance(op, arith.SelectOp) :]), key=abs)
    return own * (known(op.rhs) or 1) if isinstance(op, arith.MuliOp) else own


@lru_cache(maxsize=1 << 10)
def _request(starts: tuple[int, ...], size_bytes: int) -> tuple[int, int, int]:
    """The lines and the sectors that it touches, and how many of its words are in the busiest bank."""
    words = {(start + byte) // WORD_BYTES for start in starts for byte in range(0, size_bytes, WORD_BYTES)}
    lines = len({word * WORD_BYTES // LINE_BYTES for word in words})
    sectors = len({word * WORD_BYTES // SECTOR_BYTES for word in words})
    return lines, sectors, max(Counter(word % BANKS for word in words).values())


def _is_plain_in(access: Access, index: Value) -> bool:
    return not any(slope(term, index) for term in access.address.terms if term is not index)


def _footprint(offsets: Sequence[int], size_bytes: int, walks: Sequence[tuple[float, float]], slack: int) -> float:
    """`walks` are strides, each with a count. `slack` is what a run loses to its first and last sector."""
    starts, run, repeats = np.array(offsets, float), float(size_bytes), 1.0
    for stride, count in sorted(walks):
        if stride <= max(run, SECTOR_BYTES):
            run += stride * (count - 1)
        elif len(starts) * count <= _MOST_PIECES_LISTED:
            starts = np.add.outer(starts, stride * np.arange(math.ceil(count))).ravel()
        else:
            repeats *= count
    piece = max(run + slack, SECTOR_BYTES)
    return repeats * (piece + float(np.minimum(np.diff(np.sort(starts)), piece).sum()))


def traffic_of(kernel: FuncOp, group: Sequence[Access], spans: Spans) -> Traffic:
    """For accesses of one kind that lie a constant apart."""
    first, address = group[0], group[0].op.operands[0]
    moving = {index: span for index, span in spans.items() if address in _moved_by(index)}
    offsets, unrelated = {access.address.constant for access in group}, 1
    own_address = Affine(first.address.terms)
    for index, span in moving.items():
        factor = first.address.factor(index)
        own_address += Affine.of(index) * (factor * (span.step - 1))
        if _is_plain_in(first, index):
            offsets = {offset + factor * (span.start + copy) for offset in offsets for copy in span.copies}
        else:
            unrelated *= len(span.copies)
    alignment = max(alignment_bytes(kernel, own_address), first.size_bytes)
    vectors = len({offset // alignment for offset in offsets})
    size_bytes = min(alignment, 1 << math.ceil(math.log2(first.size_bytes * len(offsets) / vectors)))

    is_on_sectors = all(factor % SECTOR_BYTES == 0 or abs(factor) < SECTOR_BYTES for factor in own_address.terms.values())
    starts = [0.0 if is_on_sectors else float(size_bytes)] * WARP
    for index, span in moving.items():
        starts = [start + slope(address, index) * lane for start, lane in zip(starts, span.lanes, strict=True)]
    lines, sectors, busiest = _request(tuple(map(int, starts)), size_bytes)

    walks = [(abs(slope(address, index)), span.extent) for index, span in moving.items()]
    slack = 0 if is_on_sectors else SECTOR_BYTES - first.size_bytes
    block_bytes = _footprint([access.address.constant for access in group], first.size_bytes, walks, slack)
    requests = vectors * unrelated
    words = requests * math.ceil(size_bytes / WORD_BYTES)
    return Traffic(requests, words, requests * max(lines / _LINES_PER_CYCLE, busiest), requests * sectors, block_bytes)
