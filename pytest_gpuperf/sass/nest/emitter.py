"""Writes a nest, folding what is known and sharing what has been computed."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager

from xdsl.dialects import arith
from xdsl.dialects.builtin import IntegerType, i1, i32
from xdsl.ir import Attribute, Block, Operation, Region

from pytest_gpuperf.sass import dialect as sass
from pytest_gpuperf.sass.builder import Term, integer_type
from pytest_gpuperf.sass.dialect import Setting, Value, width
from pytest_gpuperf.sass.folding import constant_of, made_by, signed
from pytest_gpuperf.sass.nest.affine import Affine
from pytest_gpuperf.sass.nest.algebra import Algebra
from pytest_gpuperf.sass.nest.ops import Numbers, Parallel, Repeat, Sum, When, While, Yield, block_of, is_inside
from pytest_gpuperf.sass.nest.ranges import Form, as_signed, interval
from pytest_gpuperf.sass.nest.spelling import respelled

Values = Sequence[Value]


class Emitter(Algebra):
    def __init__(self, entry: Block) -> None:
        super().__init__(entry)
        self.counters = set()
        self._shared: dict[object, Values] = {}  # loads that always read the same

    def pure(
        self,
        kind: type[Operation],
        operands: Values,
        result: Attribute,
        predicate: int | None = None,
        **settings: Setting,
    ) -> Value:
        if isinstance(result, IntegerType):  # the builder tells types apart by their identity
            result = integer_type(width(result))
        if normal := respelled(self, kind, operands, result, predicate):
            return normal
        are_constants = all(constant_of(operand) is not None for operand in operands)
        simpler = None if are_constants else self.derived(kind, operands, result, predicate)
        if kind is sass.Carry:
            simpler = self.carry(*operands, subtracts=bool(settings.get("subtracts")))
        return simpler or self.note(super().pure(kind, operands, result, predicate, **settings))

    def plain(self, kind: type[Operation], operands: Values, result: Attribute, predicate: int | None = None) -> Value:
        return super().pure(kind, operands, integer_type(width(result)), predicate)

    def sum(self, form: Form, kind: Attribute = i32) -> Value:
        bits = width(kind)
        terms = {value: _wrapped(factor, bits) for value, factor in form.terms.items() if _wrapped(factor, bits)}
        constant = _wrapped(form.constant, bits)
        if not terms:
            return self.constant(constant, kind)
        (first, factor), *others = terms.items()
        if factor == 1 and not others and not constant and first.type == kind:
            return first
        key = Affine(terms, constant), bits, kind == sass.POINTER
        if key not in self._made:
            factors = {"factors": Numbers((*terms.values(), constant))}
            op = Sum.create(operands=list(terms), result_types=[kind], attributes=factors)
            self._made[key] = self.insert(op).results[0]
        return self._made[key]

    def zero(self, kind: Attribute) -> Value:
        """Stands for a value that nothing will depend on."""
        if kind == sass.POINTER:
            return next(argument for argument in self._entry.args if argument.type == kind)
        return self.bitcast(self.constant(0, integer_type(width(kind))), kind)

    def both(self, first: Value, second: Value) -> Value:
        """Where the first is false, the second may be undefined."""
        return self.select(first, second, self.constant(0, i1))

    def either(self, first: Value, second: Value) -> Value:
        return self.select(first, self.constant(1, i1), second)

    def divided(self, dividend: Value, divisor: int) -> tuple[Value, Value]:
        """The quotient and the remainder of an index that is not negative."""
        return self.binary(arith.DivUIOp, dividend, divisor), self.binary(arith.RemUIOp, dividend, divisor)

    def least(self, a: Term, b: Term) -> Value:
        return self.binary(arith.MinSIOp, a, b)

    def most(self, a: Term, b: Term) -> Value:
        return self.binary(arith.MaxSIOp, a, b)

    def linear(self, *terms: tuple[Value, int], plus: int = 0) -> Value:
        form: Form = Affine({}, plus)
        for value, factor in terms:
            form += as_signed(value) * factor
        return self.sum(form)

    def position(self, register: str, count: int) -> Value:
        """Of the thread in its block, or of the block in the grid."""
        return self.constant(0) if count == 1 else self.pure(sass.Special, (), i32, register=register, limit=count)

    def effect(
        self,
        kind: type[Operation],
        operands: Values,
        results: Sequence[Attribute],
        attributes: Mapping[str, Attribute],
        guard: Value | None = None,
    ) -> Values:
        """`operands` and `attributes` are without the guard."""
        if guard is not None and constant_of(guard) == 0:
            return [self.zero(result) for result in results]
        if guard is not None and constant_of(guard) is None:
            operands, attributes = [*operands, guard], {**attributes, **sass.attributes(guarded=True)}
        key = kind, *operands, len(results), *map(width, results), attributes.get("bank")
        if key in self._shared:
            return self._shared[key]
        made = self.insert(kind.create(operands=operands, result_types=results, attributes=attributes))
        if reads_fixed_memory(made):
            self._shared[key] = made.results
        return made.results

    @contextmanager
    def inside(self, block: Block) -> Iterator[None]:
        outer = self._block, self._made, self._shared
        self._block, self._made, self._shared = block, dict(self._made), dict(self._shared)
        yield
        self._block, self._made, self._shared = outer

    def _close(self, block: Block, yielded: Values) -> None:
        block.add_op(Yield.create(operands=yielded))

    def when(self, condition: Value, write: Callable[[], Values]) -> Values:
        if constant_of(condition) == 1:
            return write()
        block = Block()
        with self.inside(block):
            values = write()
        own = list(dict.fromkeys(value for value in values if block_of(value) is block))
        self._close(block, own)
        op = When.create(operands=[condition], result_types=[value.type for value in own], regions=[Region(block)])
        results = dict(zip(own, self.insert(op).results, strict=True))
        return [results.get(value, value) for value in values]

    def repeat(
        self, count: Value, initial: Values, write: Callable[[Value, Values], Values], **settings: Setting
    ) -> Values:
        """`write` takes the trip's index and the carried values."""
        fewest, most = interval(count)
        if most <= 0:
            return initial
        if fewest == most == 1:
            return write(self.constant(0), initial)
        types = [value.type for value in initial]
        block = Block(arg_types=[i32, *types])
        op = Repeat.create(
            operands=[count, *initial],
            result_types=types,
            attributes=sass.attributes(**settings),
            regions=[Region(block)],
        )
        self.insert(op)
        with self.inside(block):
            yielded = write(block.args[0], block.args[1:])
        self._close(block, yielded)
        return self._last_values(op) if fewest > 0 else op.results

    def repeat_while(self, initial: Values, write: Callable[[Values], tuple[Values, Value]]) -> Values:
        """`write` takes the carried values, and gives the next ones, maybe with more, and whether to go on."""
        block = Block(arg_types=[value.type for value in initial])
        with self.inside(block):
            yielded, goes_on = write(block.args)
        extra = [value.type for value in yielded[len(initial) :]]
        for kind in extra:
            block.insert_arg(kind, len(block.args))
        self._close(block, [*yielded, goes_on])
        operands = [*initial, *map(self.zero, extra)]
        op = While.create(operands=operands, result_types=block.arg_types, regions=[Region(block)])
        self.insert(op)
        return self._last_values(op)

    def _last_values(self, loop: Repeat | While) -> Values:
        """Of a loop that makes at least one trip. Bits that are yielded twice have one result."""
        results: dict[Value, Value] = {}
        found = []
        for value, result in zip(loop.yielded, loop.results, strict=True):
            first = results.setdefault(_without_renaming(value), result if is_inside(value, loop) else value)
            found.append(self.bitcast(first, value.type))
        return found

    def parallel(self, box: Sequence[range], write: Callable[[Values], object], *, keeps_axes: bool = False) -> None:
        """Otherwise an axis with one index is left out, and `write` gets that as a constant."""
        axes = [indices for indices in box if keeps_axes or len(indices) != 1]
        block = Block(arg_types=[i32] * len(axes))
        starts = Numbers(tuple(indices.start for indices in axes))
        stops = Numbers(tuple(indices.stop for indices in axes))
        self.insert(Parallel.create(attributes={"starts": starts, "stops": stops}, regions=[Region(block)]))
        arguments = iter(block.args)
        with self.inside(block):
            write([next(arguments) if indices in axes else self.constant(indices[0]) for indices in box])
        self._close(block, ())


def reads_fixed_memory(op: Operation) -> bool:
    is_constant = sass.text(op, "space") in ("parameter", "constant")
    return isinstance(op, sass.Load) and (is_constant or sass.flag(op, "read_only"))


def _wrapped(number: int, bits: int) -> int:
    return signed(number % (1 << bits), bits)


def _without_renaming(value: Value) -> Value:
    return (made_by(value, arith.BitcastOp) or [value])[0]
