"""Other values for an array of floats, which keep what a kernel is likely to rely on."""

from typing import NamedTuple

import ml_dtypes
import numpy as np

# Of the bits that lie between a float and its double. A value then shrinks by 19% to 27%.
_STEP_SHARE = 3 / 8


class Shrinking(NamedTuple):
    """Each normal number gets nearer to zero. Signs, zeros, order and equality stay, as do small integers' bits."""

    width_bytes: int
    lowest: int  # these three are bits of a magnitude
    highest: int
    step: int


def shrinking_of(dtype: str) -> Shrinking | None:
    """None unless it is a type of floats, or of pairs of them."""
    if not dtype.startswith(("float", "bfloat", "complex")):
        return None
    info = ml_dtypes.finfo(dtype)  # type: ignore[no-untyped-call]
    if not 8 <= info.bits <= 64 or info.nmant < 2:  # with no mantissa to speak of, it is a scale
        return None
    width_bytes = info.bits // 8
    lowest, highest = np.array([info.smallest_normal, info.max], info.dtype).view(f"u{width_bytes}").tolist()
    return Shrinking(width_bytes, lowest, highest, int(_STEP_SHARE * 2**info.nmant))
