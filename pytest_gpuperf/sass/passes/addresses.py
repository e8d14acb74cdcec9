"""What can be told of addresses: how they are aligned, and which lie a constant apart."""

from collections import Counter

from xdsl.dialects import arith
from xdsl.dialects.func import FuncOp
from xdsl.ir import BlockArgument

from pytest_gpuperf.sass import dialect as sass
from pytest_gpuperf.sass.dialect import Value, width
from pytest_gpuperf.sass.folding import constant_of, signed
from pytest_gpuperf.sass.graph import blocks_of, entry_of, followers, sources
from pytest_gpuperf.sass.passes.facts import Launch

_MOST_ZEROS = 16  # more low zeros than this are of no use
_MOST_TERMS = 8
_LEAST_OF_ALL = (arith.AddiOp, arith.SubiOp, arith.OrIOp, arith.XOrIOp, sass.Offset)
_OF_THE_FIRST = (arith.ExtSIOp, arith.ExtUIOp, arith.TruncIOp, sass.Pack, sass.ToInteger)

# A value, or a sum of narrow ones with the way it is extended.
Atom = Value | tuple[type, frozenset[tuple["Atom", int]], int]
Sum = tuple[dict[Atom, int], int]  # factors, and a constant


def _low_zeros(number: int) -> int:
    return min((number & -number).bit_length() - 1, _MOST_ZEROS) if number else _MOST_ZEROS


class Addresses:
    def __init__(self, function: FuncOp, launch: Launch) -> None:
        blocks, parameters = blocks_of(function), entry_of(function).args
        values = [v for block in blocks for v in (*block.args, *(r for op in block.ops for r in op.results))]
        # From the most that could hold downwards, which lets a loop keep what its start and its step have.
        self._zeros: dict[Value, int] = dict.fromkeys(values, _MOST_ZEROS) | dict.fromkeys(parameters, 0)
        self._zeros |= {parameters[p.position]: _low_zeros(p.alignment_bytes) for p in launch.pointers or ()}
        pending = values[len(parameters) :][::-1]
        while pending:
            value = pending.pop()
            if (zeros := self._count_zeros(value)) < self._zeros[value]:
                self._zeros[value] = zeros
                pending += (follower for follower in followers(value) if self._zeros[follower])
        self._sums: dict[Value, Sum] = {}
        for value in values:
            self._sums[value] = self._sum(value)

    def _count_zeros(self, value: Value) -> int:
        op, zeros = value.owner, [self._zeros[source] for source in sources(value)]
        if (constant := constant_of(value)) is not None:
            return _low_zeros(constant)
        if isinstance(value, BlockArgument) or isinstance(op, _LEAST_OF_ALL):
            return min(zeros)
        if isinstance(op, arith.ShLIOp):
            return zeros[0] + (constant_of(op.rhs) or 0)
        if isinstance(op, arith.MuliOp | arith.AndIOp):
            return sum(zeros) if isinstance(op, arith.MuliOp) else max(zeros)
        return min(zeros[1:]) if isinstance(op, arith.SelectOp) else zeros[0] if isinstance(op, _OF_THE_FIRST) else 0

    def _sum(self, value: Value) -> Sum:
        """It wraps at the value's width."""
        op, terms, constant = value.owner, Counter[Atom](), constant_of(value)
        parts: list[tuple[Value, int]] = []
        if constant is not None:
            return {}, signed(constant, width(value.type))
        if isinstance(op, arith.AddiOp | arith.SubiOp | sass.Offset):
            parts = [(op.operands[0], 1), (op.operands[1], -1 if isinstance(op, arith.SubiOp) else 1)]
        elif isinstance(op, arith.ShLIOp | arith.MuliOp) and (factor := constant_of(op.operands[1])) is not None:
            parts = [(op.operands[0], factor if isinstance(op, arith.MuliOp) else 1 << min(factor, 64))]
        elif (
            isinstance(op, arith.OrIOp) and (low := constant_of(op.rhs)) is not None and not low >> self._zeros[op.lhs]
        ):
            parts = [(op.lhs, 1), (op.rhs, 1)]
        elif isinstance(op, arith.ExtSIOp | arith.ExtUIOp) and width(op.operands[0].type) == 32:
            # The part of the constant that only fills low zeros cannot make the narrow sum wrap.
            inner, constant = self._sums[op.operands[0]]
            free = constant % (1 << self._zeros_of(inner))
            return {(type(op), frozenset(inner.items()), constant - free): 1}, free
        constant = 0
        for part, factor in parts:
            terms.update({atom: factor * own for atom, own in self._sums[part][0].items()})
            constant += factor * self._sums[part][1]
        bits = width(value.type)
        return (
            (dict(terms), signed(constant % (1 << bits), bits))
            if parts and len(terms) <= _MOST_TERMS
            else ({value: 1}, 0)
        )

    def _zeros_of(self, terms: dict[Atom, int]) -> int:
        def of(atom: Atom) -> int:
            return (
                min(self._zeros_of(dict(atom[1])), _low_zeros(atom[2]))
                if isinstance(atom, tuple)
                else self._zeros[atom]
            )

        return min([_MOST_ZEROS, *(of(atom) + _low_zeros(factor) for atom, factor in terms.items())])

    def split(self, address: Value) -> tuple[object, int]:
        """A base that is equal for addresses a constant apart, and the distance from it."""
        terms, constant = self._sums[address]
        return frozenset(terms.items()), constant

    def alignment_bytes(self, address: Value) -> int:
        terms, constant = self._sums[address]
        return 1 << max(self._zeros[address], min(self._zeros_of(terms), _low_zeros(constant)))
