"""What is known of a nest's integers: each as a sum of others, and the interval that it lies in."""

import math
from fractions import Fraction
from functools import lru_cache

from xdsl.dialects import arith
from xdsl.ir import BlockArgument, Operation

from pytest_gpuperf.sass import dialect as sass
from pytest_gpuperf.sass.dialect import Value, number, width
from pytest_gpuperf.sass.folding import constant_of, made_by, signed
from pytest_gpuperf.sass.nest.affine import Affine, Interval
from pytest_gpuperf.sass.nest.ops import Parallel, Repeat, Sum, When, numbers

Form = Affine[Value]

# No value of a nest ever changes, so answers keep. This many cover the largest kernel that is restructured.
_remembered = lru_cache(maxsize=1 << 15)


def known(value: Value) -> int | None:
    """A constant, as a signed number."""
    constant = constant_of(value)
    return None if constant is None else signed(constant, width(value.type))


@_remembered
def form_of(value: Value) -> Form:
    """Equal to the value but for multiples of two to its width."""
    if (constant := known(value)) is not None:
        return Affine({}, constant)
    op = value.owner
    if not isinstance(op, Sum):
        return Affine.of(value)
    *factors, constant = numbers(op, "factors")
    return Affine(dict(zip(op.operands, factors, strict=True)), constant)


def _moved_into(window: Interval, form: Form) -> Form | None:
    size = window.high - window.low + 1
    found = bounds(form)
    shift = (found.low - window.low) // size * size
    return form - shift if found.high - shift <= window.high else None


@_remembered
def as_signed(value: Value) -> Form:
    """Equal to the value."""
    return _moved_into(Interval.of_signed(width(value.type)), form_of(value)) or Affine.of(value)


@_remembered
def as_unsigned(value: Value) -> Form | None:
    """Equal to the value, taken as unsigned."""
    return _moved_into(Interval.of_unsigned(width(value.type)), form_of(value))


@_remembered
def division_of(value: Value) -> tuple[Form, int] | None:
    """The dividend and the divisor, if it is a quotient of a sum."""
    operands = made_by(value, arith.DivUIOp)
    dividend = as_unsigned(operands[0]) if operands else None
    divisor = constant_of(operands[1]) if operands else None
    return (dividend, divisor) if dividend and divisor else None


def bounds(form: Form) -> Interval:
    low = high = form.constant
    for value, factor in form.terms.items():
        own = interval(value)
        low += factor * (own.low if factor > 0 else own.high)
        high += factor * (own.high if factor > 0 else own.low)
    if len(form.terms) > 1 and any(map(division_of, form.terms)):
        closer = _bounds_by_remainders(form)
        return Interval(max(low, closer.low), min(high, closer.high))
    return Interval(low, high)


def _bounds_by_remainders(form: Form) -> Interval:
    """With each quotient as a fraction less a remainder, `i - 8 * (i / 8)` is seen to be below 8."""
    factors: dict[Value, Fraction] = {}
    low = high = constant = Fraction(0)
    for value, factor in form.terms.items():
        dividend, divisor = division_of(value) or (Affine.of(value), 1)
        share = Fraction(factor, divisor)
        for unknown, own in dividend.terms.items():
            factors[unknown] = factors.get(unknown, 0) + share * own
        constant += share * dividend.constant
        if share > 0:
            low -= share * (divisor - 1)
        else:
            high -= share * (divisor - 1)
    for value, share in factors.items():
        ends = [share * end for end in interval(value)]
        low += min(ends)
        high += max(ends)
    return Interval(math.ceil(low + constant) + form.constant, math.floor(high + constant) + form.constant)


@_remembered
def interval(value: Value) -> Interval:
    """Of the value, taken as signed."""
    whole = Interval.of_signed(width(value.type))
    if (constant := known(value)) is not None:
        return Interval(constant, constant)
    owner = value.owner
    if isinstance(value, BlockArgument):
        found = _of_argument(value)
    elif isinstance(owner, Sum):
        form = _moved_into(whole, form_of(value))
        found = bounds(form) if form else None
    elif isinstance(owner, When):  # where it is undefined, nothing depends on it
        found = interval(owner.yielded[owner.results.index(value)])
    else:
        assert isinstance(owner, Operation)
        found = _of_result(owner)
    return found if found and whole.holds(found) else whole


def _of_argument(argument: BlockArgument) -> Interval | None:
    op = argument.block.parent_op()
    if isinstance(op, Parallel):
        indices = op.box[argument.index]
        return Interval(indices.start, indices.stop - 1)
    if isinstance(op, Repeat) and argument is op.index:
        return Interval(0, max(interval(op.count).high - 1, 0))
    return None


def _unsigned(value: Value) -> Interval:
    own = interval(value)
    return own if own.low >= 0 else Interval.of_unsigned(width(value.type))


def _of_result(op: Operation) -> Interval | None:
    match op:
        case sass.Special() if number(op, "limit"):
            return Interval(0, number(op, "limit") - 1)
        case arith.ExtUIOp():
            return _unsigned(op.operands[0])
        case arith.ExtSIOp() | arith.TruncIOp():
            return interval(op.operands[0])
        case arith.SelectOp():
            return interval(op.lhs).joined(interval(op.rhs))
        case arith.AddiOp():
            return interval(op.lhs).plus(interval(op.rhs))
        case arith.SubiOp():
            return interval(op.lhs).plus(interval(op.rhs).times(Interval(-1, -1)))
        case arith.MuliOp():
            return interval(op.lhs).times(interval(op.rhs))
        case arith.ShLIOp() if (shift := constant_of(op.rhs)) is not None and shift < width(op.result.type):
            return interval(op.lhs).times(Interval(1 << shift, 1 << shift))
        case arith.MinSIOp() | arith.MaxSIOp():
            extreme = min if isinstance(op, arith.MinSIOp) else max
            return Interval(*map(extreme, interval(op.lhs), interval(op.rhs)))
        case arith.MinUIOp() | arith.AndIOp():
            return Interval(0, min(_unsigned(op.lhs).high, _unsigned(op.rhs).high))
        case arith.MaxUIOp() | arith.OrIOp() | arith.XOrIOp():
            bits = max(_unsigned(op.lhs).high, _unsigned(op.rhs).high).bit_length()
            return Interval.of_unsigned(bits)
        case arith.DivUIOp() if divisor := constant_of(op.rhs):
            dividend = as_unsigned(op.lhs)
            low, high = bounds(dividend) if dividend else _unsigned(op.lhs)
            return Interval(low // divisor, high // divisor)
        case arith.RemUIOp() if divisor := constant_of(op.rhs):
            return Interval(0, divisor - 1)
    return None
