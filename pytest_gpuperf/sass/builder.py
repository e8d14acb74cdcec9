"""Writes operations into a function, leaving out those that fold."""

from collections.abc import Sequence
from functools import cache

from xdsl.dialects import arith
from xdsl.dialects.builtin import IntegerAttr, IntegerType, VectorType, i1, i32, i64
from xdsl.ir import Attribute, Block, Operation

from pytest_gpuperf.sass import dialect as sass
from pytest_gpuperf.sass.dialect import Setting, Value, attributes, width
from pytest_gpuperf.sass.folding import COMMUTATIVE, FOLDABLE, constant_of, fold, ones, signed

Term = Value | int  # a number takes the other operand's type


@cache
def integer_type(bits: int) -> IntegerType:
    return IntegerType(bits)


@cache
def _predicate(index: int) -> dict[str, Attribute]:
    return {"predicate": IntegerAttr(index, i64)}


class Builder:
    """Constants stand once, at the top of the entry block."""

    def __init__(self, entry: Block) -> None:
        self._entry = self._block = entry
        self._before: Operation | None = None
        self._made: dict[object, Value] = {}  # at this insertion point
        self._constants: dict[tuple[int | None, int], Value] = {
            (constant_of(op.result), width(op.result.type)): op.result
            for op in entry.ops
            if isinstance(op, arith.ConstantOp)
        }

    def move_to(self, block: Block, before: Operation | None = None) -> "Builder":
        self._block, self._before, self._made = block, before, {}
        return self

    def before(self, op: Operation) -> "Builder":
        assert op.parent
        return self.move_to(op.parent, op)

    def after(self, value: Value) -> "Builder":
        owner = value.owner
        if isinstance(owner, Operation) and not isinstance(owner, arith.ConstantOp):
            assert owner.parent
            return self.move_to(owner.parent, owner.next_op)
        block = owner if isinstance(owner, Block) else self._entry
        return self.move_to(block, next((op for op in block.ops if not isinstance(op, arith.ConstantOp)), None))

    def insert(self, op: Operation) -> Operation:
        if self._before is None:
            self._block.add_op(op)
        else:
            self._block.insert_op_before(op, self._before)
        return op

    def constant(self, number: int, kind: Attribute = i32) -> Value:
        key = number & ones(kind), width(kind)
        if key not in self._constants:
            attribute = IntegerAttr(signed(*key), integer_type(key[1]))
            op = arith.ConstantOp.create(result_types=[kind], properties={"value": attribute})
            if first := self._entry.first_op:
                self._entry.insert_op_before(op, first)
            else:
                self._entry.add_op(op)
            self._constants[key] = op.result
        return self._constants[key]

    def many(
        self, kind: type[Operation], operands: Sequence[Value], results: Sequence[Attribute], **settings: Setting
    ) -> Sequence[Value]:
        return self.insert(
            kind.create(operands=operands, result_types=results, attributes=attributes(**settings))
        ).results

    def pure(
        self,
        kind: type[Operation],
        operands: Sequence[Value],
        result: Attribute,
        predicate: int | None = None,
        **settings: Setting,
    ) -> Value:
        key = kind, *operands, id(result), predicate, *settings.items()
        if key not in self._made:
            properties, given = {} if predicate is None else _predicate(predicate), attributes(**settings)
            value = fold(kind, operands, result, properties or given) if kind in FOLDABLE else None
            if value is None:
                op = kind.create(operands=operands, result_types=[result], properties=properties, attributes=given)
                value = self.insert(op).results[0]
            self._made[key] = self.constant(value, result) if isinstance(value, int) else value
        return self._made[key]

    def _pair(self, a: Term, b: Term) -> tuple[Value, Value]:
        kind = a.type if not isinstance(a, int) else b.type if not isinstance(b, int) else i32
        return self.constant(a, kind) if isinstance(a, int) else a, self.constant(b, kind) if isinstance(b, int) else b

    def binary(self, kind: type[Operation], a: Term, b: Term) -> Value:
        a, b = self._pair(a, b)
        if kind in COMMUTATIVE and constant_of(a) is not None:
            a, b = b, a
        return self.pure(kind, (a, b), a.type)

    def add(self, a: Term, b: Term) -> Value:
        return self.binary(arith.AddiOp, a, b)

    def sub(self, a: Term, b: Term) -> Value:
        return self.binary(arith.SubiOp, a, b)

    def mul(self, a: Term, b: Term) -> Value:
        a, b = self._pair(a, b)
        for value, factor in ((a, constant_of(b)), (b, constant_of(a))):
            if factor and factor.bit_count() == 1:
                return self.shl(value, factor.bit_length() - 1)
        return self.binary(arith.MuliOp, a, b)

    def and_(self, a: Term, b: Term) -> Value:
        return self.binary(arith.AndIOp, a, b)

    def or_(self, a: Term, b: Term) -> Value:
        return self.binary(arith.OrIOp, a, b)

    def xor(self, a: Term, b: Term) -> Value:
        return self.binary(arith.XOrIOp, a, b)

    def not_(self, a: Value) -> Value:
        return self.xor(a, -1)

    def shl(self, a: Term, count: Term) -> Value:
        return self.binary(arith.ShLIOp, a, count)

    def shr(self, a: Term, count: Term, *, is_signed: bool = False) -> Value:
        return self.binary(arith.ShRSIOp if is_signed else arith.ShRUIOp, a, count)

    def compare(self, relation: str, a: Term, b: Term) -> Value:
        return self.pure(arith.CmpiOp, self._pair(a, b), i1, arith.CMPI_COMPARISON_OPERATIONS.index(relation))

    def compare_floats(self, relation: str, a: Value, b: Value) -> Value:
        return self.pure(arith.CmpfOp, (a, b), i1, arith.CMPF_COMPARISON_OPERATIONS.index(relation))

    def select(self, condition: Value, a: Term, b: Term) -> Value:
        a, b = self._pair(a, b)
        return self.pure(arith.SelectOp, (condition, a, b), a.type)

    def resize(self, a: Value, kind: Attribute, *, is_signed: bool = False) -> Value:
        if width(kind) == width(a.type):
            return a
        widening = arith.ExtSIOp if is_signed else arith.ExtUIOp
        return self.pure(arith.TruncIOp if width(kind) < width(a.type) else widening, (a,), kind)

    def bitcast(self, a: Value, kind: Attribute) -> Value:
        is_pair = isinstance(kind, VectorType) or isinstance(a.type, VectorType)
        return a if a.type == kind else self.pure(sass.Reinterpret if is_pair else arith.BitcastOp, (a,), kind)

    def bits(self, a: Value) -> Value:
        return self.bitcast(a, integer_type(width(a.type)))

    def low(self, a: Value) -> Value:
        return self.resize(a, i32)

    def high(self, a: Value) -> Value:
        return self.pure(sass.High, (a,), i32)

    def pack(self, low: Term, high: Term) -> Value:
        return self.pure(sass.Pack, self._pair(low, high), i64)
