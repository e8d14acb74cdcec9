"""A kernel in the making: its random choices and its parameters. Only `random.random` is drawn on."""

import random
from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from pytest_gpuperf import At, InOut
from random_kernels.nests.values import DTYPES

_MOST_TRIPS = 400


@dataclass(frozen=True)
class Size:
    """A literal or a parameter's name, with its value in the launch. An array's slowest axis needs no text."""

    text: str
    value: int

    def __str__(self):
        return self.text


@dataclass
class Buffer:
    ctype: str
    count: int
    is_written: bool
    contents: Callable
    seed: int

    @cached_property
    def argument(self):
        """One object, as that is what makes two parameters overlap."""
        values = self.contents(np.random.PCG64(self.seed), self.ctype, self.count)
        array = values.astype(DTYPES[self.ctype])
        return InOut(array) if self.is_written else array


@dataclass(frozen=True)
class _Pointer:
    declaration: str
    buffer: Buffer
    start: int

    def argument(self):
        return At(self.buffer.argument, self.start) if self.start else self.buffer.argument


@dataclass(frozen=True)
class _Scalar:
    declaration: str
    value: np.generic

    def argument(self):
        return self.value


class Draft:
    def __init__(self, seed):
        self.random = random.Random(seed).random
        self.parameters = []
        self.index_type = self.pick(("int", "int", "int", "int", "unsigned", "unsigned", "size_t", "long long"))
        self.is_round = self.chance(0.25)  # sizes are multiples of 4 at least, and arrays are aligned
        self.overlaps = self.chance(0.22)
        self._restricts = not self.overlaps and self.chance(0.45)
        self._size_type = self.pick(("int", self.index_type))
        self._literal_share = self.pick((0, 0, 0.3, 1))

    def chance(self, probability):
        return self.random() < probability

    def pick(self, choices):
        return choices[int(self.random() * len(choices))]

    def between(self, low, high):
        """Both ends are included."""
        return low + int(self.random() * (high - low + 1))

    def shuffled(self, items):
        return sorted(items, key=lambda _: self.random())

    def extent(self, low, high):
        value = self.between(low, high)
        if self.is_round:
            multiples = [value - value % step for step in (self.pick((4, 16, 32)), 4)]
            return next((multiple for multiple in multiples if multiple >= low), value)
        return value

    def trips(self, most, least=3):
        """Mostly long, where `most` allows it."""
        most = max(least, min(most, _MOST_TRIPS))
        if self.chance(0.85):
            least = max(least, most // 4)
        return self.size(self.extent(least, most), "n")

    def size(self, value, stem):
        if self.chance(self._literal_share):
            return Size(str(value), value)
        return Size(self.scalar(self._size_type, value, stem), value)

    def factor(self):
        """A float between a quarter and a half, so that what it feeds back dies down."""
        value = self.between(251, 499) / 1000
        if self.chance(self._literal_share):
            return f"{value}f"
        return self.scalar("float", value, "factor")

    def scalar(self, ctype, value, stem):
        name = self._name(stem)
        self.parameters.append(_Scalar(f"{ctype} {name}", DTYPES[ctype](value)))
        return name

    def buffer(self, ctype, count, is_written, contents):
        return Buffer(ctype, count, is_written, contents, self.between(0, 2**32))

    def pointer(self, buffer, start, is_written):
        name = self._name("out" if is_written else "in")
        const = "" if is_written else "const "
        restrict = " __restrict__" if self._restricts else ""
        self.parameters.append(_Pointer(f"{const}{buffer.ctype}*{restrict} {name}", buffer, start))
        return name

    def _name(self, stem):
        return f"{stem}_{len(self.parameters)}"
