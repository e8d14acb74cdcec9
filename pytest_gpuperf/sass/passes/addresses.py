"""What can be told of addresses: how they are aligned, and which lie a constant apart."""

from collections import Counter
from collections.abc import Hashable, Sequence
from functools import reduce
from typing import NamedTuple

from xdsl.dialects import arith
from xdsl.dialects.func import FuncOp
from xdsl.ir import BlockArgument

from pytest_gpuperf.model.facts import LaunchFacts
from pytest_gpuperf.sass import dialect as sass
from pytest_gpuperf.sass.dialect import Value, width
from pytest_gpuperf.sass.folding import constant_of, signed
from pytest_gpuperf.sass.graph import blocks_of, entry_of, followers, sources

_MOST_BITS = 16  # knowing more is of no use
_MOST_TERMS = 8
_KEEPING_LOW_BITS = (arith.ExtSIOp, arith.ExtUIOp, arith.TruncIOp, sass.Pack, sass.ToInteger)

Sum = tuple[dict[Hashable, int], int]  # the factor of each term, and a constant


class LowBits(NamedTuple):
    """How many of a value's lowest bits are known, and what they are."""

    known: int
    value: int

    @classmethod
    def of(cls, known: int, value: int) -> "LowBits":
        known = min(known, _MOST_BITS)
        return cls(known, value % (1 << known))

    @property
    def zeros(self) -> int:
        return (self.value & -self.value).bit_length() - 1 if self.value else self.known

    def either(self, other: "LowBits") -> "LowBits":
        return LowBits.of(LowBits.of(min(self.known, other.known), self.value ^ other.value).zeros, self.value)


_NOTHING = LowBits(0, 0)


def _of_two(op: object, a: LowBits, b: LowBits) -> LowBits:
    both = min(a.known, b.known)
    if isinstance(op, arith.AddiOp | sass.Offset | arith.SubiOp):
        return LowBits.of(both, a.value - b.value if isinstance(op, arith.SubiOp) else a.value + b.value)
    if isinstance(op, arith.OrIOp | arith.XOrIOp):
        return LowBits.of(both, a.value | b.value if isinstance(op, arith.OrIOp) else a.value ^ b.value)
    if isinstance(op, arith.AndIOp):
        return LowBits.of(max(both, a.zeros, b.zeros), a.value & b.value)
    if isinstance(op, arith.MuliOp):
        return LowBits.of(min(a.known + b.zeros, b.known + a.zeros), a.value * b.value)
    if isinstance(op, arith.ShLIOp):
        count = b.value % 64
        return LowBits.of(a.known + count, a.value << count) if b.known >= 6 else LowBits(a.zeros, 0)
    return _NOTHING


def _low_bits(value: Value, given: Sequence[LowBits | None]) -> LowBits | None:
    """None stands for a value that has not been reached yet, as on a loop's first pass."""
    op = value.owner
    if (constant := constant_of(value)) is not None:
        return LowBits.of(width(value.type), constant)
    if isinstance(value, BlockArgument) or isinstance(op, arith.SelectOp):
        choices = [bits for bits in given[isinstance(op, arith.SelectOp) :] if bits]
        return reduce(LowBits.either, choices) if choices else None
    known = [bits for bits in given if bits]
    if len(known) < len(given):
        return None
    result = known[0] if isinstance(op, _KEEPING_LOW_BITS) else _of_two(op, *known) if len(known) == 2 else _NOTHING
    return LowBits.of(min(result.known, width(value.type)), result.value)


class Addresses:
    def __init__(self, function: FuncOp, launch: LaunchFacts) -> None:
        blocks, parameters = blocks_of(function), entry_of(function).args
        values = [v for block in blocks for v in (*block.args, *(r for op in block.ops for r in op.results))]
        self._bits: dict[Value, LowBits] = dict.fromkeys(parameters, _NOTHING)
        for pointer in launch.pointers or ():
            if parameters[pointer.position].type != sass.AGGREGATE:
                self._bits[parameters[pointer.position]] = LowBits(pointer.alignment_bytes.bit_length() - 1, 0)
        pending = values[len(parameters) :][::-1]
        while pending:
            value = pending.pop()
            old, new = self._bits.get(value), _low_bits(value, list(map(self._bits.get, sources(value))))
            if new and (new := old.either(new) if old else new) != old:
                self._bits[value] = new
                pending += (follower for follower in followers(value) if follower in self._bits)
        self._sums: dict[Value, Sum] = {}
        for value in values:
            self._sums[value] = self._sum(value)

    def _sum(self, value: Value) -> Sum:
        """It wraps at the value's width."""
        op, bits = value.owner, width(value.type)
        if (constant := constant_of(value)) is not None:
            return {}, signed(constant, bits)
        if isinstance(op, arith.ExtSIOp | arith.ExtUIOp) and width(op.operands[0].type) == 32:
            # With the known low bits taken out, adding them again cannot make the narrow sum wrap.
            (inner, constant), low = self._sums[op.operands[0]], self._bits[op.operands[0]].value
            return {(type(op), frozenset(inner.items()), constant - low): 1}, low
        terms, constant, parts = Counter[Hashable](), 0, self._parts(op)
        for part, factor in parts:
            terms.update({term: factor * own for term, own in self._sums[part][0].items()})
            constant += factor * self._sums[part][1]
        return (
            (dict(terms), signed(constant % (1 << bits), bits))
            if parts and len(terms) <= _MOST_TERMS
            else ({value: 1}, 0)
        )

    def _parts(self, op: object) -> list[tuple[Value, int]]:
        if isinstance(op, arith.AddiOp | arith.SubiOp | sass.Offset):
            return [(op.operands[0], 1), (op.operands[1], -1 if isinstance(op, arith.SubiOp) else 1)]
        if not isinstance(op, arith.ShLIOp | arith.MuliOp | arith.OrIOp) or (constant := constant_of(op.rhs)) is None:
            return []
        if isinstance(op, arith.OrIOp):
            return [] if constant >> self._bits[op.lhs].zeros else [(op.lhs, 1), (op.rhs, 1)]
        return [(op.lhs, constant if isinstance(op, arith.MuliOp) else 1 << min(constant, 64))]

    def split(self, address: Value) -> tuple[Hashable, int]:
        """A base that is equal for addresses a constant apart, and the distance from it."""
        terms, constant = self._sums[address]
        return frozenset(terms.items()), constant

    def alignment_bytes(self, address: Value) -> int:
        return 1 << self._bits[address].zeros
