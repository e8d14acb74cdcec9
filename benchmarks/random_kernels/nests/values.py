"""The contents of arrays. They come from a bit generator's raw stream, which no NumPy release changes."""

import numpy as np

DTYPES = {
    "float": np.float32,
    "double": np.float64,
    "int": np.int32,
    "unsigned": np.uint32,
    "short": np.int16,
    "unsigned char": np.uint8,
    "long long": np.int64,
    "size_t": np.uint64,
}
FLOATS = ("float", "double")
# A long sum of products of these fits an int.
_RANGES = {"unsigned char": (0, 255), "unsigned": (0, 1000), "size_t": (0, 1000)}
_SIGNED_RANGE = (-1000, 1000)
# Floats are cut off here, so that a row's largest value is often tied.
_LARGEST_FLOAT = 1.875


def rarely_exceeded(ctype):
    """A literal that about one ordinary value in a hundred is above."""
    if ctype in FLOATS:
        return "1.85f"
    low, high = _RANGES.get(ctype, _SIGNED_RANGE)
    return str(high - (high - low) // 100)


def whole_numbers(bits, count, low, high):
    """Both ends are included."""
    steps = bits.random_raw(count) % np.uint64(high - low + 1)
    return steps.astype(np.int64) + low


def ordinary(bits, ctype, count):
    """Floats have full mantissas and several exponents, so that the order of a sum shows in its bits."""
    if ctype not in FLOATS:
        return whole_numbers(bits, count, *_RANGES.get(ctype, _SIGNED_RANGE))
    fractions = whole_numbers(bits, count, -(2**52), 2**52) / 2.0**51
    values = fractions / 2 ** whole_numbers(bits, count, 0, 3)
    is_zero = whole_numbers(bits, count, 0, 49) == 0
    values[is_zero] *= 0  # of either sign
    return values.clip(-_LARGEST_FLOAT, _LARGEST_FLOAT)


def dividends(bits, ctype, count):
    """Of every magnitude, with the type's edges. The lowest signed value is left out, as -1 cannot divide it."""
    dtype = DTYPES[ctype]
    info = np.iinfo(dtype)
    values = bits.random_raw(count).astype(dtype)
    shifts = whole_numbers(bits, count, -info.bits // 2, info.bits - 1).clip(0)
    values >>= shifts.astype(dtype)
    edges = np.array([0, 1, info.max, info.max - 1, info.max // 2 + 1, info.min + 1], dtype)
    values[::7] = np.resize(edges, len(values[::7]))
    if info.min < 0:
        values[values == info.min] += 1
    return values


def below(limit):
    """Contents that can index `limit` elements."""
    return lambda bits, ctype, count: whole_numbers(bits, count, 0, limit - 1)


def row_starts(longest):
    """As in CSR, with some empty rows."""

    def contents(bits, ctype, count):
        lengths = whole_numbers(bits, count, -(longest // 8), longest).clip(0)
        return lengths.cumsum() - lengths

    return contents
