"""Folds division by a value that the launch has made known.

The machine estimates a quotient from a reciprocal, and then corrects it by the remainder. With the exact quotient in
the estimate's place, the remainder is seen to be below the divisor, and the corrections fold away.
"""

from collections.abc import Iterator
from dataclasses import dataclass

from xdsl.dialects import arith
from xdsl.dialects.builtin import i32
from xdsl.dialects.func import FuncOp
from xdsl.ir import Operation

from pytest_gpuperf.model.facts import LaunchFacts
from pytest_gpuperf.sass import dialect as sass
from pytest_gpuperf.sass.builder import Builder
from pytest_gpuperf.sass.dialect import Value, flag, text
from pytest_gpuperf.sass.folding import constant_of, made_by, signed
from pytest_gpuperf.sass.graph import entry_of, operations
from pytest_gpuperf.sass.passes.base import KernelPass
from pytest_gpuperf.sass.simplify import simplify

_WORDS = 1 << 32
# Added to a float's bits, this multiplies it by 2^32 and takes off two units, so that the guess is never too large.
_SCALING = 0x0FFFFFFE


def _product_words(value: Value) -> list[Value]:
    """The two words, if it is the high word of their unsigned product. A constant one has 64 bits."""
    products = made_by(value, sass.High)
    words: list[Value] = []
    for factor in made_by(products[0], arith.MuliOp) if products else ():
        constant = constant_of(factor)
        words += [factor] if constant is not None and constant < _WORDS else made_by(factor, arith.ExtUIOp)
    return words if len(words) == 2 else []


def _divisor_of_guess(guess: Value) -> int | None:
    """If it is the first guess at 2^32 over a constant."""
    value = guess
    for kind in (sass.Convert, arith.BitcastOp, arith.AddiOp, arith.BitcastOp, sass.Approximate, sass.Convert):
        op = value.owner
        if not isinstance(op, kind):
            return None
        if kind is arith.AddiOp and constant_of(op.operands[1]) != _SCALING:
            return None
        if kind is sass.Approximate and not flag(op, "refined"):
            return None
        value = op.operands[0]
    assert isinstance(op, Operation)
    divisor = constant_of(value)
    if divisor is None or text(op, "source") not in ("s32", "u32"):
        return None
    return abs(signed(divisor, 32)) if text(op, "source") == "s32" else divisor


def _divisor_of(reciprocal: Value) -> int | None:
    """If it is such a guess after one of Newton's steps."""
    terms = made_by(reciprocal, arith.AddiOp)
    for guess, step in (terms, terms[::-1]) if terms else ():
        if guess in _product_words(step):
            return _divisor_of_guess(guess)
    return None


def _multiples(value: Value, factor: int = 1) -> Iterator[tuple[Value, int]]:
    """It, and what is computed from it by negating and by multiplying with constants."""
    yield value, factor % _WORDS
    for op in [use.operation for use in value.uses]:
        if isinstance(op, arith.SubiOp) and constant_of(op.lhs) == 0:
            yield from _multiples(op.result, -factor)
        elif isinstance(op, arith.MuliOp):
            other = constant_of(op.rhs if op.lhs is value else op.lhs)
            if other is not None:
                yield from _multiples(op.result, factor * other)


def _fold(builder: Builder, estimate: Operation, dividend: Value, divisor: int) -> None:
    b = builder.before(estimate)
    dividend = b.resize(dividend, i32)
    quotient = b.binary(arith.DivUIOp, dividend, divisor)
    remainder = b.binary(arith.RemUIOp, dividend, divisor)
    for multiple, factor in list(_multiples(estimate.results[0])):
        if factor == -divisor % _WORDS:
            for op in [use.operation for use in multiple.uses]:
                if isinstance(op, arith.AddiOp) and dividend in op.operands:
                    op.result.replace_all_uses_with(remainder)
    estimate.results[0].replace_all_uses_with(quotient)


@dataclass(frozen=True)
class FoldDivision(KernelPass):
    name = "fold-division"

    def rewrite(self, function: FuncOp, builder: Builder, launch: LaunchFacts) -> bool:
        """A quotient of known values may itself be a divisor."""
        while self._fold_all(function):
            function.attributes |= sass.attributes(folded_division=True)
            simplify(function)
        return False

    def _fold_all(self, function: FuncOp) -> bool:
        builder, has_folded = Builder(entry_of(function)), False
        for op in operations(function):
            words = _product_words(op.results[0]) if isinstance(op, sass.High) else []
            for reciprocal, dividend in (words, words[::-1]) if words else ():
                if divisor := _divisor_of(reciprocal):
                    _fold(builder, op, dividend, divisor)
                    has_folded = True
                    break
        return has_folded
