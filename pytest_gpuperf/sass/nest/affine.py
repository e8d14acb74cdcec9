"""Sums of multiples of unknowns, and the intervals that they lie in."""

import math
from collections.abc import Hashable, Mapping
from dataclasses import dataclass
from typing import Generic, NamedTuple, TypeVar

Unknown = TypeVar("Unknown", bound=Hashable)


class Interval(NamedTuple):
    """Both ends are in it."""

    low: int
    high: int

    @classmethod
    def of_signed(cls, bits: int) -> "Interval":
        return cls(-(1 << bits - 1), (1 << bits - 1) - 1)

    @classmethod
    def of_unsigned(cls, bits: int) -> "Interval":
        return cls(0, (1 << bits) - 1)

    def holds(self, other: "Interval") -> bool:
        return self.low <= other.low and other.high <= self.high

    def joined(self, other: "Interval") -> "Interval":
        return Interval(min(self.low, other.low), max(self.high, other.high))

    def plus(self, other: "Interval") -> "Interval":
        return Interval(self.low + other.low, self.high + other.high)

    def times(self, other: "Interval") -> "Interval":
        corners = [a * b for a in self for b in other]
        return Interval(min(corners), max(corners))


@dataclass(frozen=True)
class Affine(Generic[Unknown]):
    terms: Mapping[Unknown, int]  # each unknown's factor, which is never 0
    constant: int = 0

    @classmethod
    def of(cls, unknown: Unknown) -> "Affine[Unknown]":
        return cls({unknown: 1})

    def __hash__(self) -> int:
        return hash((self.base, self.constant))

    @property
    def base(self) -> Hashable:
        """Equal for sums that lie a constant apart."""
        return frozenset(self.terms.items())

    @property
    def step(self) -> int:
        """It changes only by multiples of this."""
        return math.gcd(*self.terms.values())

    def factor(self, unknown: Unknown) -> int:
        return self.terms.get(unknown, 0)

    def without(self, *unknowns: Unknown) -> "Affine[Unknown]":
        return Affine({unknown: n for unknown, n in self.terms.items() if unknown not in unknowns}, self.constant)

    def __add__(self, other: "Affine[Unknown] | int") -> "Affine[Unknown]":
        if isinstance(other, int):
            return Affine(self.terms, self.constant + other)
        terms = dict(self.terms)
        for unknown, factor in other.terms.items():
            terms[unknown] = terms.get(unknown, 0) + factor
            if not terms[unknown]:
                del terms[unknown]
        return Affine(terms, self.constant + other.constant)

    def __mul__(self, factor: int) -> "Affine[Unknown]":
        if not factor:
            return Affine({})
        return Affine({unknown: own * factor for unknown, own in self.terms.items()}, self.constant * factor)

    def __sub__(self, other: "Affine[Unknown] | int") -> "Affine[Unknown]":
        return self + other * -1

    def __floordiv__(self, divisor: int) -> "Affine[Unknown]":
        """For a divisor of every factor."""
        return Affine({unknown: own // divisor for unknown, own in self.terms.items()}, self.constant // divisor)
