"""Arithmetic on indices, as sums and quotients. Then comparisons fold, and addresses show how they are related."""

import math
from abc import abstractmethod
from collections.abc import Sequence

from xdsl.dialects import arith
from xdsl.dialects.builtin import IntegerType, i1, i32, i64
from xdsl.ir import Attribute, BlockArgument, Operation

from pytest_gpuperf.sass import dialect as sass
from pytest_gpuperf.sass.builder import Builder
from pytest_gpuperf.sass.dialect import Value, width
from pytest_gpuperf.sass.folding import constant_of, made_by
from pytest_gpuperf.sass.nest.affine import Affine, Interval
from pytest_gpuperf.sass.nest.ops import Parallel, Repeat, Sum
from pytest_gpuperf.sass.nest.ranges import Form, as_signed, as_unsigned, bounds, division_of, form_of, interval, known

_EXTREMES = (arith.MinSIOp, arith.MaxSIOp, arith.MinUIOp, arith.MaxUIOp)
_PASSING_INDICES_ON = (*_EXTREMES, arith.SelectOp, arith.DivUIOp, arith.MuliOp)
_ALWAYS_SUMS = (sass.Offset, sass.ToInteger)
_WORD, _UNSIGNED_WORD, _UNSIGNED_LONG = Interval.of_signed(32), Interval.of_unsigned(32), Interval.of_unsigned(63)
# A longer sum is hardly an index, and writing it out at each use would cost more than it shows.
_MOST_TERMS = 12


def _trailing_zeros(form: Form) -> int:
    common = math.gcd(form.step, form.constant, 1 << 64)
    return common.bit_length() - 1


def _true_division(dividend: Form, divisor: int) -> tuple[Form, int]:
    """Compilers divide by multiplying with a large number and shifting. This undoes that, where it is exact."""
    multiplier = math.gcd(dividend.step, dividend.constant)
    if not 1 < multiplier < divisor:
        return dividend, divisor
    plain, meant = dividend // multiplier, -(-divisor // multiplier)
    low, high = bounds(plain)
    is_exact = low >= 0 and (multiplier * meant - divisor) * high < divisor
    return (plain, meant) if is_exact else (dividend, divisor)


def _in_lowest_terms(dividend: Form, divisor: int) -> tuple[Form, int]:
    """Terms that are too small to carry are dropped: with x below 8, (x + 8 y) / 40 is y / 5."""
    for common in sorted({math.gcd(factor, divisor) for factor in dividend.terms.values()}, reverse=True):
        large: Form = Affine({value: factor for value, factor in dividend.terms.items() if factor % common == 0})
        low, high = bounds(dividend - large)
        if low // common == high // common:
            return large // common + low // common, divisor // common
    return dividend, divisor


def _without_quotient(tested: Form) -> Form:
    """A sum that is negative just where this one is."""
    for value, factor in tested.terms.items():
        if abs(factor) == 1 and (division := division_of(value)):
            (dividend, divisor), rest = division, tested.without(value)
            plain = dividend + rest * divisor if factor == 1 else (rest + 1) * divisor - dividend - 1
            if len(plain.terms) <= len(tested.terms) and _WORD.holds(bounds(plain)):
                return plain
    return tested


class Algebra(Builder):
    """Arithmetic on data alone is left as the vendor wrote it."""

    counters: set[Value]  # arguments of loops that are to be taken for indices

    @abstractmethod
    def sum(self, form: Form, kind: Attribute = i32) -> Value: ...

    @abstractmethod
    def plain(
        self, kind: type[Operation], operands: Sequence[Value], result: Attribute, predicate: int | None = None
    ) -> Value:
        """The operation as it is."""

    def _is_index(self, value: Value) -> bool:
        op = value.owner
        if isinstance(value, BlockArgument):
            parent = value.block.parent_op()
            is_trip = isinstance(parent, Repeat) and value is parent.index
            return is_trip or isinstance(parent, Parallel) or value in self.counters
        return isinstance(op, Sum | sass.Special) or value in self.counters

    def note(self, value: Value) -> Value:
        op = value.owner
        if isinstance(op, _PASSING_INDICES_ON) and any(map(self._is_index, op.operands)):
            self.counters.add(value)
        return value

    def derived(
        self, kind: type[Operation], operands: Sequence[Value], result: Attribute, predicate: int | None
    ) -> Value | None:
        """A simpler way to the operation's result, if there is one."""
        if kind is arith.CmpiOp and operands[0].type != i1:
            assert predicate is not None
            return self._comparison(arith.CMPI_COMPARISON_OPERATIONS[predicate], *operands)
        if kind in _EXTREMES:
            return self._extreme(kind, *operands)
        is_number = isinstance(result, IntegerType) and width(result) >= 32
        if kind in _ALWAYS_SUMS or (is_number and (width(result) == 64 or any(map(self._is_index, operands)))):
            form = self._form(kind, operands)
            if form and (len(form.terms) <= _MOST_TERMS or kind in _ALWAYS_SUMS):
                return self.sum(form, result)
        return None

    def carry(self, a: Value, b: Value, *, subtracts: bool) -> Value | None:
        """If it is known."""
        first, second = as_unsigned(a), as_unsigned(b)
        if not (first and second):
            return None
        low, high = bounds(first - second if subtracts else first + second - (1 << 32))
        return self.constant(low >= 0, i1) if low >= 0 or high < 0 else None

    def _form(self, kind: type[Operation], operands: Sequence[Value]) -> Form | None:
        if kind in (arith.AddiOp, sass.Offset):
            return form_of(operands[0]) + form_of(operands[1])
        if kind is arith.SubiOp:
            return form_of(operands[0]) - form_of(operands[1])
        if kind in (arith.TruncIOp, sass.ToInteger):
            return form_of(operands[0]) if isinstance(operands[0].owner, Sum) or kind is sass.ToInteger else None
        if kind in (arith.ExtSIOp, arith.ExtUIOp) and operands[0].type == i32:
            return as_signed(operands[0]) if kind is arith.ExtSIOp else as_unsigned(operands[0])
        if kind is sass.High:
            return self.quotient(as_signed(operands[0]), 1 << 32)
        if kind is sass.Pack and any(map(self._is_index, operands)):
            low = as_unsigned(operands[0])
            return low and low + form_of(operands[1]) * (1 << 32)
        if kind is sass.AddHigh and all(operand.type == i32 or constant_of(operand) == 0 for operand in operands):
            return sum(map(form_of, operands), Affine({}))
        if len(operands) != 2:
            return None
        if kind is arith.OrIOp:
            return self._disjoint_sum(*operands) or self._disjoint_sum(*operands[::-1])
        value, other = operands
        if constant_of(value) is not None and kind in (arith.MuliOp, arith.AndIOp, arith.XOrIOp):
            value, other = other, value
        constant = constant_of(other)
        return None if constant is None else self._with_constant(kind, value, constant)

    def _with_constant(self, kind: type[Operation], value: Value, constant: int) -> Form | None:
        bits = width(value.type)
        if kind is arith.MuliOp:
            return form_of(value) * constant
        if kind is arith.ShLIOp and constant < bits:
            return form_of(value) * (1 << constant)
        if kind is arith.XOrIOp and constant == (1 << bits) - 1:
            return form_of(value) * -1 - 1
        if not self._is_index(value):
            return None
        if kind is arith.ShRSIOp and constant < bits:
            return self.quotient(as_signed(value), 1 << constant)
        if kind is arith.AndIOp and constant:
            return self._masked(value, constant)
        dividend = as_unsigned(value)
        if dividend and kind is arith.ShRUIOp and constant < bits:
            return self.quotient(dividend, 1 << constant)
        if dividend and constant and kind is arith.DivUIOp:
            return self.quotient(dividend, constant)
        if dividend and constant and kind is arith.RemUIOp:
            return self.remainder(dividend, constant)
        return None

    def _masked(self, value: Value, mask: int) -> Form | None:
        """For a mask whose ones are side by side."""
        lowest, past = mask & -mask, 1 << mask.bit_length()
        if mask != past - lowest:
            return None
        whole = as_signed(value)
        kept = whole if past >> width(value.type) else self.remainder(whole, past)
        dropped = self.remainder(whole, lowest)
        return kept - dropped if kept and dropped else None

    def _disjoint_sum(self, upper: Value, lower: Value) -> Form | None:
        room = Interval.of_unsigned(_trailing_zeros(form_of(upper)))
        return form_of(upper) + form_of(lower) if room.holds(interval(lower)) else None

    def remainder(self, dividend: Form, divisor: int) -> Form | None:
        quotient = self.quotient(dividend, divisor)
        return quotient and dividend - quotient * divisor

    def quotient(self, dividend: Form, divisor: int) -> Form | None:
        """Rounded down. None if the dividend may be anything."""
        dividend, divisor = _true_division(dividend, divisor)
        whole: Form = Affine({v: n // divisor for v, n in dividend.terms.items() if n % divisor == 0})
        rest = dividend - whole * divisor
        low, high = bounds(rest)
        if low // divisor == high // divisor:
            return whole + low // divisor
        if merged := self._merged_quotient(rest, divisor):
            return whole + merged
        rest, divisor = _in_lowest_terms(rest, divisor)
        # The least dividend that is not negative, so that equal quotients are written alike.
        moved = bounds(rest).low // divisor
        rest -= moved * divisor
        span = bounds(rest).joined(Interval(divisor, divisor))
        if not _UNSIGNED_LONG.holds(span):
            return None
        kind = i32 if _UNSIGNED_WORD.holds(span) else i64
        quotient = self.plain(arith.DivUIOp, (self.sum(rest, kind), self.constant(divisor, kind)), kind)
        self.counters.add(quotient)
        return whole + Affine.of(quotient) + moved

    def _merged_quotient(self, dividend: Form, divisor: int) -> Form | None:
        """A quotient of a quotient is one division."""
        for value, factor in dividend.terms.items():
            if factor == 1 and (inner := division_of(value)):
                merged = inner[0] + dividend.without(value) * inner[1]
                if len(merged.terms) <= len(inner[0].terms):
                    return self.quotient(merged, inner[1] * divisor)
        return None

    def _difference(self, a: Value, b: Value, *, is_signed: bool) -> Form | None:
        wrapping = form_of(a) - form_of(b)
        if _has_pointer(form_of(a)) and not _has_pointer(wrapping):  # no buffer wraps around
            return wrapping
        if is_signed:
            return as_signed(a) - as_signed(b)
        first, second = as_unsigned(a), as_unsigned(b)
        return first - second if first and second else None

    def _extreme(self, kind: type[Operation], a: Value, b: Value) -> Value | None:
        difference = self._difference(a, b, is_signed=kind in (arith.MinSIOp, arith.MaxSIOp))
        if difference is None:
            return None
        low, high = bounds(difference)
        if low < 0 < high:
            return None
        least, most = (a, b) if high <= 0 else (b, a)
        return least if kind in (arith.MinSIOp, arith.MinUIOp) else most

    def _comparison(self, relation: str, a: Value, b: Value) -> Value | None:
        """As a sum that is equal to 0, or not, or below 0."""
        if relation in ("slt", "sge") and constant_of(b) == 0 and (joined := made_by(a, arith.OrIOp)):
            tests = [self.compare(relation, part, 0) for part in joined]
            return self.or_(*tests) if relation == "slt" else self.and_(*tests)
        if relation == "sgt" and known(b) == -1 and made_by(a, arith.OrIOp):
            return self.compare("sge", a, 0)
        difference = self._difference(a, b, is_signed=relation[0] != "u")
        if difference is None:
            return None
        order = relation[-2:]
        if order in ("gt", "ge"):
            difference *= -1
        if order in ("le", "ge"):
            difference -= 1
        if order not in ("eq", "ne"):
            difference = _without_quotient(difference)
        low, high = bounds(difference)
        if order in ("eq", "ne") and (low > 0 or high < 0 or low == high):
            return self.constant((low == high == 0) == (order == "eq"), i1)
        if order not in ("eq", "ne") and (low >= 0 or high < 0):
            return self.constant(high < 0, i1)
        kind = i32 if _WORD.holds(Interval(low, high)) else i64
        is_affordable = width(kind) <= width(a.type) and Interval.of_signed(64).holds(Interval(low, high))
        if not is_affordable or not (self._is_index(a) or self._is_index(b)):
            return None
        predicate = arith.CMPI_COMPARISON_OPERATIONS.index(order if order in ("eq", "ne") else "slt")
        return self.plain(arith.CmpiOp, (self.sum(difference, kind), self.constant(0, kind)), i1, predicate)


def _has_pointer(form: Form) -> bool:
    return any(value.type == sass.POINTER for value in form.terms)
