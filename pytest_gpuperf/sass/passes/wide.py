"""Recovers 64-bit values from the pairs of words that the machine computes them in."""

from collections.abc import Sequence
from dataclasses import dataclass

from xdsl.dialects import arith
from xdsl.dialects.builtin import i1, i64
from xdsl.dialects.func import FuncOp
from xdsl.ir import BlockArgument, Operation

from pytest_gpuperf.model.facts import LaunchFacts
from pytest_gpuperf.sass import dialect as sass
from pytest_gpuperf.sass.builder import Builder
from pytest_gpuperf.sass.dialect import Value, flag
from pytest_gpuperf.sass.folding import constant_of, made_by
from pytest_gpuperf.sass.graph import edges_into, incoming, operations
from pytest_gpuperf.sass.passes.base import KernelPass

_DEEPEST_LOOK = 3


def _peeled(low: Value, terms: Sequence[Value]) -> tuple[list[tuple[Value, bool]], list[Value]]:
    """The terms of a low sum whose carries are among those of a high sum, each with whether it is subtracted.

    Also what is left of the high sum.
    """
    lows, rest = [], list(terms)
    while parts := made_by(low, arith.AddiOp) or made_by(low, arith.SubiOp):
        subtracts = isinstance(low.owner, arith.SubiOp)
        orders = (parts, parts[::-1])[: 2 - subtracts]
        carries = (term for term in rest if made_by(term, sass.Carry) in orders)
        carry = next(
            (c for c in carries if isinstance(c.owner, Operation) and flag(c.owner, "subtracts") == subtracts), None
        )
        if carry is None:
            break
        rest.remove(carry)
        low, term = made_by(carry, sass.Carry)
        lows.append((term, subtracts))
    return [(low, False), *lows[::-1]], rest


def _is_sign_of(low: Value, high: Value) -> bool:
    parts = made_by(high, arith.ShRSIOp)
    return bool(parts) and parts[0] is low and constant_of(parts[1]) == 31


def _selections(low: Value, high: Value) -> Sequence[tuple[Value, Value]]:
    """Their conditions, which are one, and their choices."""
    lows, highs = made_by(low, arith.SelectOp), made_by(high, arith.SelectOp)
    return list(zip(lows, highs, strict=True)) if lows and highs and lows[0] is highs[0] else ()


def _are_arguments(low: Value, high: Value) -> bool:
    is_joined = isinstance(low, BlockArgument) and bool(edges_into(low.block))
    return is_joined and low is not high and low.owner is high.owner


class _Recovery:
    """Each pack is rewritten by one step, which may make more packs. Those wait in `pending`."""

    def __init__(self, builder: Builder, packs: list[Operation]) -> None:
        self._b, self.pending = builder, packs
        self._known: dict[tuple[Value, Value], Value] = {}
        self._lows: set[tuple[Value, Value]] = set()  # each recovered value, after its low word

    def _is_low_of(self, low: Value, whole: Value) -> bool:
        parts = made_by(whole, sass.Pack) or made_by(whole, arith.ExtUIOp) or made_by(whole, arith.ExtSIOp)
        return low in parts[:1] or (low, whole) in self._lows or whole in made_by(low, arith.TruncIOp)

    def _whole(self, low: Value, high: Value) -> Value | None:
        """An existing value that has these halves."""
        for whole in made_by(high, sass.High):
            narrow, wide = made_by(low, arith.ShLIOp), made_by(whole, arith.ShLIOp)
            count = constant_of(wide[1]) if narrow and wide else None
            is_shifted_alike = count and count == constant_of(narrow[1]) and self._is_low_of(narrow[0], wide[0])
            if is_shifted_alike or self._is_low_of(low, whole):
                return whole
        return None

    def _fit(self, low: Value, high: Value, depth: int = 0) -> bool:
        """Whether they look like the halves of one value. A wrong guess here costs speed, and nothing else."""
        if self._whole(low, high) or _is_sign_of(low, high) or _peeled(low, made_by(high, sass.AddHigh))[0][1:]:
            return True
        if constant_of(low) is not None and constant_of(high) is not None:
            return True
        if low.owner is high.owner and isinstance(low.owner, sass.Load):
            return True
        pairs: Sequence[tuple[Value, Value]] = _selections(low, high)[1:]
        if isinstance(low, BlockArgument) and isinstance(high, BlockArgument) and _are_arguments(low, high):
            pairs = list(zip(incoming(low), incoming(high), strict=True))
        pairs = pairs or [(low, term) for term in made_by(high, arith.AddiOp)]
        return depth < _DEEPEST_LOOK and any(self._fit(*pair, depth + 1) for pair in pairs)

    def _pack(self, low: Value, high: Value) -> Value:
        made = self._b.pack(low, high)
        if isinstance(made.owner, sass.Pack):
            self.pending.append(made.owner)
        return made

    def rewrite(self, op: Operation) -> None:
        low, high = op.operands
        if op.results[0].first_use and (whole := self._known.get((low, high)) or self._recovered(op, low, high)):
            op.results[0].replace_all_uses_with(whole)
            self._lows.add((low, whole))

    def _recovered(self, op: Operation, low: Value, high: Value) -> Value | None:
        b = self._b.before(op)
        if whole := self._whole(low, high):
            return whole
        if constant_of(high) == 0 or _is_sign_of(low, high):
            return b.resize(low, i64, is_signed=constant_of(high) is None)
        if isinstance(low, BlockArgument) and isinstance(high, BlockArgument) and _are_arguments(low, high):
            return self._argument(low, high) if self._fit(low, high) else None
        if choices := _selections(low, high):
            return (
                b.select(choices[0][0], *(self._pack(*pair) for pair in choices[1:])) if self._fit(low, high) else None
            )
        terms = made_by(high, sass.AddHigh)
        lows, rest = _peeled(low, terms)
        if lows[1:]:
            self._b.after(high)  # it depends on all the terms, and comes before every pack of these two
            self._known[low, high] = self._sum(lows, rest)
            return self._known[low, high]
        parts = made_by(high, arith.AddiOp)
        return self._sum([(low, False)], list(parts)) if any(self._fit(low, part) for part in parts) else None

    def _sum(self, lows: Sequence[tuple[Value, bool]], highs: list[Value]) -> Value:
        """Which high word goes with which low one does not change the sum."""
        b, total = self._b, self._b.constant(0, i64)
        highs = [b.resize(term, lows[0][0].type) if term.type == i1 else term for term in highs]
        partners: dict[int, Value] = {}
        for is_strict in (True, False):
            for at, (low, subtracts) in enumerate(lows):
                fitting = (t for t in highs if not is_strict or self._fit(low, b.not_(t) if subtracts else t))
                if at not in partners and (term := next(fitting, None)):
                    highs.remove(term)
                    partners[at] = term
        for at, (low, subtracts) in enumerate(lows):
            high = partners.get(at, b.constant(0))
            total = b.sub(total, self._pack(low, b.not_(high))) if subtracts else b.add(total, self._pack(low, high))
        for term in highs:
            total = b.add(total, b.shl(b.resize(term, i64), 32))
        return total

    def _argument(self, low: BlockArgument, high: BlockArgument) -> Value:
        whole = low.block.insert_arg(i64, len(low.block.args))
        for edge in edges_into(low.block):
            self._b.before(edge)
            edge.operands = [*edge.operands, self._pack(edge.operands[low.index], edge.operands[high.index])]
        b = self._b.after(whole)
        low.replace_all_uses_with(b.low(whole))
        high.replace_all_uses_with(b.high(whole))
        return whole


@dataclass(frozen=True)
class RecoverWide(KernelPass):
    name = "recover-wide"

    def rewrite(self, function: FuncOp, builder: Builder, launch: LaunchFacts) -> bool:
        recovery = _Recovery(builder, [op for op in reversed(operations(function)) if isinstance(op, sass.Pack)])
        while recovery.pending:
            recovery.rewrite(recovery.pending.pop())
        return True
