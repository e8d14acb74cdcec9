"""How many trips a loop makes, from the two sides of the test that ends it.

Two things are assumed: that it makes under 2^31 trips, and that no counter takes over 2^24 trips to wrap around.
"""

from dataclasses import dataclass

from xdsl.dialects.builtin import i32, i64
from xdsl.ir import Attribute

from pytest_gpuperf.sass import dialect as sass
from pytest_gpuperf.sass.dialect import Value, width
from pytest_gpuperf.sass.nest.affine import Affine, Interval
from pytest_gpuperf.sass.nest.emitter import Emitter
from pytest_gpuperf.sass.nest.ops import MOST_TRIPS
from pytest_gpuperf.sass.nest.ranges import Form, as_signed, as_unsigned, bounds, interval

# A counter that wraps must go all the way round before the loop can end. In fewer trips than this, that may be meant.
_TRIPS_TO_WRAP = 1 << 24
_WORD, _LONG = Interval.of_signed(32), Interval.of_signed(64)
_SMALL = Interval.of_signed(31)


@dataclass(frozen=True)
class Progression:
    first: Form  # the value on the first trip
    step: int  # what each trip adds


@dataclass(frozen=True)
class LoopTest:
    """The loop goes on while `left` stands in this order to `right`."""

    left: Progression
    order: str  # "ne", "lt" or "le"
    right: Progression
    kind: Attribute
    is_signed: bool

    @property
    def step(self) -> int:
        """How much nearer each trip brings the two sides."""
        return self.left.step - self.right.step

    @property
    def wraps_soon(self) -> bool:
        return self.step * _TRIPS_TO_WRAP > 1 << width(self.kind)


def _number(e: Emitter, form: Form, kind: Attribute, *, is_signed: bool) -> Form:
    """The number that a register holds. A long one is always taken as signed."""
    value = e.sum(form, kind)
    if is_signed or width(kind) > 32:
        return as_signed(value)
    return as_unsigned(value) or as_signed(e.resize(value, i64))


def _distance_to_equal(e: Emitter, test: LoopTest) -> Form | None:
    gap = test.right.first - test.left.first
    if not gap.terms:
        forwards = gap.constant % (1 << width(test.kind))
        return None if forwards % test.step else Affine({}, forwards)
    if test.wraps_soon:
        return None
    is_small = _SMALL.holds(interval(e.sum(gap, test.kind)))  # then it is negative only where no trip runs
    return _number(e, gap, test.kind, is_signed=is_small)


def _may_wrap(test: LoopTest, left: Interval, right: Interval) -> bool:
    """Of two sides that start in these intervals."""
    rise, fall = test.left.step, -test.right.step
    if rise < 0 or fall < 0:  # one chases the other, so either may wrap first
        return True
    if not test.is_signed and min(left.low, right.low) < fall:
        return True
    if not test.wraps_soon:
        return False
    whole = (Interval.of_signed if test.is_signed else Interval.of_unsigned)(width(test.kind))
    last_to_go_on = right.high if test.order == "le" else right.high - 1
    return not whole.holds(Interval(left.low - fall, last_to_go_on + rise))


def _distance_to_pass(e: Emitter, test: LoopTest) -> Form | None:
    is_inclusive = test.order == "le"
    has_pointer = any(value.type == sass.POINTER for value in test.left.first.terms)
    if has_pointer and width(test.kind) > 32:
        return _number(e, test.right.first - test.left.first, test.kind, is_signed=True) + is_inclusive
    left = _number(e, test.left.first, test.kind, is_signed=test.is_signed)
    right = _number(e, test.right.first, test.kind, is_signed=test.is_signed)
    if _may_wrap(test, bounds(left), bounds(right)):
        return None
    left -= is_inclusive
    if bounds(right - left).low < _LONG.low:  # the difference would wrap, and seem positive
        right = as_signed(e.most(e.sum(right, i64), e.sum(left, i64)))
    return right - left


def trip_count(e: Emitter, test: LoopTest) -> Value | None:
    """With the first trip, which comes before any test. None if the count cannot be told."""
    if not 0 < test.step <= MOST_TRIPS:
        return None
    distance = _distance_to_equal(e, test) if test.order == "ne" else _distance_to_pass(e, test)
    if distance is None:
        return None
    rounded = distance + (test.step - 1)
    kind = i32 if _WORD.holds(bounds(rounded)) else i64
    further, _ = e.divided(e.most(e.sum(rounded, kind), 0), test.step)
    if interval(further).low >= MOST_TRIPS:
        return None
    return e.add(e.resize(e.least(further, MOST_TRIPS - 1), i32), 1)
