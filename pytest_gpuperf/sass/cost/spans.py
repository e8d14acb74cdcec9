"""How a layout deals out the values of each index to a warp's lanes, and to a thread's copies."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from pytest_gpuperf.model.targets import WARP
from pytest_gpuperf.sass.dialect import Value
from pytest_gpuperf.sass.restructure.indices import Box
from pytest_gpuperf.sass.restructure.launching import lead_first


@dataclass(frozen=True)
class Span:
    lanes: tuple[int, ...] = (0,) * WARP  # what each lane of a warp adds to the index
    copies: tuple[int, ...] = (0,)  # likewise each copy in a thread
    step: int = 1  # a thread's first value is `start` plus a multiple of this
    start: int = 0
    extent: float = 1  # how many values a block sees


Spans = Mapping[Value, Span]


def lanes_in(sizes: Sequence[int], order: Sequence[int], lanes_each: int = 1) -> dict[int, tuple[int, ...]]:
    """For each axis, where a warp's lanes lie in a block of these sizes."""
    found, stride = {}, lanes_each
    for axis in order:
        found[axis] = tuple(lane // stride % sizes[axis] for lane in range(WARP))
        stride *= sizes[axis]
    return found


def in_flat_order(box: Box, threads: int, lanes_each: int = 1, lead: int = 0) -> list[Span]:
    """For threads that are simply numbered through the box."""
    order = lead_first(lead, len(box))
    lanes = lanes_in(list(map(len, box)), order, lanes_each)
    spans, left = {}, threads / lanes_each
    for axis in order:
        spans[axis] = Span(lanes[axis], start=box[axis].start, extent=max(1, min(left, len(box[axis]))))
        left /= len(box[axis])
    return [spans[axis] for axis in range(len(box))]
