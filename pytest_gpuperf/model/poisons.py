"""What fills the memory that a kernel should not depend on, so that its results show it if it does."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

Bytes = NDArray[np.uint8]


@dataclass(frozen=True)
class Poison:
    """One byte for each kind of number. Memory of no known type, such as a struct's or shared memory, gets `floats`."""

    floats: int
    signed: int
    unsigned: int

    def byte_for(self, dtype: str) -> int:
        if dtype.startswith("int"):
            return self.signed
        if dtype.startswith(("uint", "bool")):
            return self.unsigned
        return self.floats


# NaN spoils any sum or product, but a minimum, a maximum and a comparison pass over it.
ALL_ONES = Poison(0xFF, 0xFF, 0xFF)
# Finite in every float type: about 1e36 in float32, and 6e4 in float16. Raw bytes, which may hold floats, get it too.
HIGH = Poison(floats=0x7B, signed=0x7F, unsigned=0x7B)
LOW = Poison(floats=0xFB, signed=0x80, unsigned=0x00)
# A run each. The first comes again, to tell results that depend on the poison from results that merely vary.
POISONS = (ALL_ONES, HIGH, LOW, ALL_ONES)


def outputs_under_each_poison(run: Callable[[Poison], Mapping[str, Bytes]]) -> dict[str, list[Bytes]]:
    """`run` gives one object for an output's equal bytes. The last run is spared if the others agree."""
    *different, again = POISONS
    runs = [run(poison) for poison in different]
    first = runs[0]
    all_agree = all(later[name] is first[name] for later in runs[1:] for name in first)
    runs.append(first if all_agree else run(again))
    return {name: [each[name] for each in runs] for name in first}
