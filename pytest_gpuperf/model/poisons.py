"""What fills the memory that a kernel should not depend on, so that its results show it if it does."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Poison:
    byte: int
    signed_byte: int | None = None  # for an array of signed integers, if that needs another

    def byte_for(self, dtype: str) -> int:
        if self.signed_byte is not None and dtype.startswith("int"):
            return self.signed_byte
        return self.byte


# NaN in every float type. It spoils a sum or a product, but a minimum and a comparison pass over it.
ALL_ONES = Poison(0xFF)
# 48.6 in float32. It gets through a range check, and is small enough to show what is added to it.
ORDINARY = Poison(0x42)
# For a maximum and a minimum. They are finite in every float type: about 1e36 in float32, and 6e4 in float16.
HIGH = Poison(0x7B, signed_byte=0x7F)
LOW = Poison(0xFB, signed_byte=0x80)
# For a flag, and for the minimum of unsigned integers.
ZERO = Poison(0x00)
# A run each. The first comes again, to tell results that depend on the poison from results that merely vary.
POISONS = (ALL_ONES, ORDINARY, HIGH, LOW, ZERO, ALL_ONES)
