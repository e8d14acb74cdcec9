"""What fills the memory that a kernel should not depend on, so that its results show it if it does."""

from dataclasses import dataclass

from pytest_gpuperf.model.array_types import Bytes

# A GPU's memset takes four bytes at most. Twice those are within 2**32 of the extremes of int64.
_SIGNED_WORD_BYTES = {"int8": 1, "int16": 2, "int32": 4, "int64": 4}


@dataclass(frozen=True)
class Poison:
    byte: int
    as_int32: int | None = None  # for an array of signed integers, if that needs another. Narrower ones get its top

    def word_for(self, dtype: str) -> bytes:
        """What is repeated throughout an array of that type."""
        if self.as_int32 is None or dtype not in _SIGNED_WORD_BYTES:
            return bytes([self.byte])
        return self.as_int32.to_bytes(4, "little", signed=True)[-_SIGNED_WORD_BYTES[dtype] :]

    def fill(self, data: Bytes, dtype: str) -> Bytes:
        word = self.word_for(dtype)
        data.view(f"u{len(word)}").fill(int.from_bytes(word, "little"))
        return data


# NaN in every float type. It spoils a sum or a product, but a minimum and a comparison pass over it.
ALL_ONES = Poison(0xFF)
# 48.6 in float32. It gets through a range check, and is small enough to show what is added to it.
ORDINARY = Poison(0x42)
# For a maximum and a minimum. They are finite in every float type: about 1e36 in float32, and 6e4 in float16.
HIGH = Poison(0x7B, as_int32=2**31 - 1)
LOW = Poison(0xFB, as_int32=-(2**31))
# For a flag, and for the minimum of unsigned integers.
ZERO = Poison(0x00)
# A run each. The first comes again, to tell results that depend on the poison from results that merely vary.
POISONS = (ALL_ONES, ORDINARY, HIGH, LOW, ZERO, ALL_ONES)
