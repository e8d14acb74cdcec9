"""Bytes as hex, with each long run of zeros as a count: `2a 00*4000 ff`."""

import re

# A shorter run takes about as much room as its count, and small scalars stay plain hex.
_SHORTEST_RUN_BYTES = 8
_ZEROS = re.compile(b"(\0{%d,})" % _SHORTEST_RUN_BYTES)
_COUNT = re.compile(r"00\*(\d+)")


def to_hex(data: bytes) -> str:
    words = []
    for part in _ZEROS.split(data):
        if _ZEROS.fullmatch(part):
            words.append(f"00*{len(part)}")
        elif part:
            words.append(part.hex())
    return " ".join(words)


def counted_bytes(text: str) -> int:
    """How many zeros `from_hex` would add."""
    return sum(map(int, _COUNT.findall(text)))


def from_hex(text: str) -> bytes:
    """Raises ValueError."""
    plain = _COUNT.sub(lambda run: "00" * int(run[1]), text)
    return bytes.fromhex(plain)
