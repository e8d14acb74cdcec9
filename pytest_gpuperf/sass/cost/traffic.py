"""What a warp's accesses ask of the L1 cache, and what a block's ask of the L2 cache."""

import math
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from functools import lru_cache
from itertools import pairwise
from typing import NamedTuple

from xdsl.dialects import arith
from xdsl.dialects.func import FuncOp
from xdsl.ir import Operation

from pytest_gpuperf.model.targets import WARP
from pytest_gpuperf.sass import dialect as sass
from pytest_gpuperf.sass.cost.spans import Spans
from pytest_gpuperf.sass.dialect import Value
from pytest_gpuperf.sass.nest.affine import Affine
from pytest_gpuperf.sass.nest.flow import dependents
from pytest_gpuperf.sass.nest.memory import Access, alignment_bytes
from pytest_gpuperf.sass.nest.ops import Nested, Sum
from pytest_gpuperf.sass.nest.ranges import Form, form_of, known
from pytest_gpuperf.sass.restructure.launching import BANKS, WORD_BYTES

SECTOR_BYTES, LINE_BYTES = 32, 128
# Stands for the distance between addresses that data decides: in different lines, and mostly in different banks.
_SCATTERED = 1037
_LINES_PER_CYCLE = 2  # that the L1 cache looks up
_MOST_PIECES_LISTED = 512


@dataclass(frozen=True)
class Traffic:
    requests: int  # of a warp, each time that it comes by
    words: int  # that those move for each thread
    wavefronts: float  # the cycles of the L1 cache that they take
    lines: float  # that they touch, counted for each request
    sectors: float  # likewise
    partial_sectors: float  # those of them that a request does not fill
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


class _Request(NamedTuple):
    """What one instruction of a warp touches."""

    lines: int
    sectors: int
    partial_sectors: int
    words_in_busiest_bank: int


@lru_cache(maxsize=1 << 10)
def _request(starts: tuple[int, ...], size_bytes: int) -> _Request:
    words = {(start + byte) // WORD_BYTES for start in starts for byte in range(0, size_bytes, WORD_BYTES)}
    lines = len({word * WORD_BYTES // LINE_BYTES for word in words})
    in_sectors = Counter(word * WORD_BYTES // SECTOR_BYTES for word in words).values()
    partial_sectors = sum(count * WORD_BYTES < SECTOR_BYTES for count in in_sectors)
    return _Request(lines, len(in_sectors), partial_sectors, max(Counter(word % BANKS for word in words).values()))


def _is_plain_in(access: Access, index: Value) -> bool:
    return not any(slope(term, index) for term in access.address.terms if term is not index)


@lru_cache(maxsize=1 << 10)
def _footprint(offsets: tuple[int, ...], size_bytes: int, walks: tuple[tuple[float, float], ...], slack: int) -> float:
    """`walks` are strides, each with a count. `slack` is what a run loses to its first and last sector."""
    starts, run, repeats = list(map(float, offsets)), float(size_bytes), 1.0
    for stride, count in sorted(walks):
        if stride <= max(run, SECTOR_BYTES):
            run += stride * (count - 1)
        elif len(starts) * count <= _MOST_PIECES_LISTED:
            starts = [start + stride * step for start in starts for step in range(math.ceil(count))]
        else:
            repeats *= count
    piece = max(run + slack, SECTOR_BYTES)
    gaps = (later - earlier for earlier, later in pairwise(sorted(starts)))
    return repeats * (piece + sum(min(gap, piece) for gap in gaps))


def _pieces(kernel: FuncOp, group: Sequence[Access], moving: Spans, address: Form) -> tuple[int, int]:
    """How many requests a thread's copies make once neighbours are joined, and the bytes of each."""
    first = group[0]
    offsets, unrelated = {access.address.constant for access in group}, 1
    for index, span in moving.items():
        factor = first.address.factor(index)
        if _is_plain_in(first, index):
            offsets = {offset + factor * (span.start + copy) for offset in offsets for copy in span.copies}
        else:
            unrelated *= len(span.copies)
    alignment = max(alignment_bytes(kernel, address), first.size_bytes)
    vectors = len({offset // alignment for offset in offsets})
    size_bytes = min(alignment, 1 << math.ceil(math.log2(first.size_bytes * len(offsets) / vectors)))
    return vectors * unrelated, size_bytes


def traffic_of(kernel: FuncOp, group: Sequence[Access], spans: Spans) -> Traffic:
    """For accesses of one kind that lie a constant apart."""
    first, pointer = group[0], group[0].op.operands[0]
    moving = {index: span for index, span in spans.items() if pointer in _moved_by(index)}
    address: Form = Affine(first.address.terms)  # of a thread's first copy, by the number of the thread
    for index, span in moving.items():
        address += Affine.of(index) * (first.address.factor(index) * (span.step - 1))
    requests, size_bytes = _pieces(kernel, group, moving, address)

    strides = [factor for factor in address.terms.values() if abs(factor) > SECTOR_BYTES]
    is_on_sectors = all(stride % SECTOR_BYTES == 0 for stride in strides)
    starts = [0.0 if is_on_sectors else float(size_bytes)] * WARP
    for index, span in moving.items():
        starts = [start + slope(pointer, index) * lane for start, lane in zip(starts, span.lanes, strict=True)]
    request = _request(tuple(map(int, starts)), size_bytes)

    walks = tuple((abs(slope(pointer, index)), span.extent) for index, span in moving.items())
    slack = 0 if is_on_sectors else SECTOR_BYTES - first.size_bytes
    return Traffic(
        requests,
        words=requests * math.ceil(size_bytes / WORD_BYTES),
        wavefronts=requests * max(request.lines / _LINES_PER_CYCLE, request.words_in_busiest_bank),
        lines=requests * request.lines,
        sectors=requests * request.sectors,
        partial_sectors=requests * request.partial_sectors,
        block_bytes=_footprint(tuple(access.address.constant for access in group), first.size_bytes, walks, slack),
    )
