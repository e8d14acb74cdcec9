"""Undoes the vendor's unrolling, so that a trip takes one element again and neighbouring lanes can take the next.

The first part of the body is taken as a guess. It is legal if, unrolled again, it gives the very same expressions.
"""

import math
from collections import defaultdict
from collections.abc import Hashable, Iterator, Sequence
from dataclasses import dataclass
from itertools import islice, product

from xdsl.dialects import arith
from xdsl.dialects.func import FuncOp
from xdsl.ir import Operation

from pytest_gpuperf.sass import dialect as sass
from pytest_gpuperf.sass.dialect import Value, text, width
from pytest_gpuperf.sass.folding import COMMUTATIVE
from pytest_gpuperf.sass.nest.affine import Affine
from pytest_gpuperf.sass.nest.copier import Copier, own_attributes
from pytest_gpuperf.sass.nest.emitter import Values
from pytest_gpuperf.sass.nest.flow import cone, has_effect, inputs_of
from pytest_gpuperf.sass.nest.memory import Access, accesses_in, is_access
from pytest_gpuperf.sass.nest.ops import MOST_TRIPS, Repeat, Sum, When, has_loop
from pytest_gpuperf.sass.nest.ranges import Form, form_of, interval, known
from pytest_gpuperf.sass.restructure.base import NestPass

_RENAMINGS = arith.BitcastOp | sass.Reinterpret
_LARGEST_FACTOR = 64
_MOST_GUESSES = 8

_Name = Affine[Hashable]  # of an expression


@dataclass(frozen=True)
class _Trip:
    """A part of a loop's body."""

    factor: int  # how many times the body holds it
    steps: Sequence[Operation]
    yielded: Values


def _commutes(op: Operation) -> bool:
    """In its first two operands."""
    return type(op) in COMMUTATIVE or text(op, "operation") in ("add", "mul", "fma", "min", "max")


class _Expressions:
    """Runs steps on names. Two values have one name only if they are sure to be equal."""

    def __init__(self, loop: Repeat, numbers: dict[Hashable, int]) -> None:
        self._loop, self._numbers = loop, numbers
        self._names: dict[Value, _Name] = {}
        self._writes: list[tuple[Access, _Name, _Name]] = []  # each with the names of its address and of itself
        self.carried: list[_Name] = [Affine.of(value) for value in loop.carried]

    @property
    def outcome(self) -> object:
        return self.carried, {name for _, _, name in self._writes}, len(self._writes)

    def _named(self, *parts: Hashable) -> _Name:
        return Affine.of(self._numbers.setdefault(parts, len(self._numbers)))

    def _of(self, value: Value) -> _Name:
        constant = known(value)
        return self._names.get(value) or (Affine.of(value) if constant is None else Affine({}, constant))

    def run(self, trip: _Trip, number: int) -> None:
        self._names = dict(zip(self._loop.carried, self.carried, strict=True))
        for op in trip.steps:
            self._step(op, trip.factor, number, ())
        self.carried = list(map(self._of, trip.yielded))

    def _step(self, op: Operation, factor: int, number: int, conditions: tuple[_Name, ...]) -> None:
        operands = list(map(self._of, op.operands))
        if isinstance(op, When):
            for inner in op.steps:
                self._step(inner, factor, number, (*conditions, operands[0]))
            names = [self._named("when", operands[0], self._of(value)) for value in op.yielded]
        elif isinstance(op, Sum):
            form = form_of(op.results[0])
            terms = frozenset((self._of(value), own) for value, own in form.terms.items())
            base = self._named("sum", width(op.results[0].type), terms)
            names = [base + (form.constant + form.factor(self._loop.index) // factor * number)]
        elif isinstance(op, _RENAMINGS):
            names = operands
        else:
            given = (frozenset(operands[:2]), *operands[2:]) if _commutes(op) else operands
            settings = frozenset((own_attributes(op) | op.properties).items())
            whole = self._named(op.name, settings, *op.result_types, *given, *self._writes_before(op, operands))
            names = [self._named(whole, result.index) for result in op.results]
            if has_effect(op):
                self._writes.append((Access(op), operands[0], self._named(whole, conditions)))
        self._names.update(zip(op.results, names, strict=True))

    def _writes_before(self, op: Operation, operands: Sequence[_Name]) -> Iterator[_Name]:
        """Those that an access has to come after."""
        if not is_access(op):
            return
        access = Access(op)
        for write, address, name in self._writes:
            distance = operands[0] - address
            is_apart = not distance.terms and not -access.size_bytes < distance.constant < write.size_bytes
            if access.may_share_buffer(write) and not is_apart:
                yield name


def _first_writes(loop: Repeat, factor: int) -> list[Operation] | None:
    """The steps with effects that belong to the first trip."""
    streams: dict[object, list[tuple[int, Operation]]] = defaultdict(list)
    for op in loop.steps:
        if writes := [access for access in accesses_in([op]) if access.writes]:
            address = writes[0].address
            streams[address.base].append((address.constant * address.factor(loop.index), op))
    found = []
    for stream in streams.values():
        if len(stream) % factor:
            return None
        found += [op for _, op in sorted(stream, key=lambda entry: entry[0])[: len(stream) // factor]]
    return found


def _first_updates(loop: Repeat, position: int, factor: int) -> list[Value]:
    """What a carried value may be after the first trip: a value with the right share of the chain behind it."""
    behind: dict[Value, frozenset[Operation]] = {loop.carried[position]: frozenset()}
    for op in cone(loop.steps, [loop.yielded[position]]):
        if reached := [behind[value] for value in inputs_of(op) if value in behind]:
            own = frozenset().union(*reached, () if isinstance(op, _RENAMINGS) else [op])
            behind.update(dict.fromkeys(op.results, own))
    length = len(behind.get(loop.yielded[position], ()))
    bits = width(loop.carried[position].type)
    fitting = [value for value, ops in behind.items() if len(ops) * factor == length and width(value.type) == bits]
    return [value for value in fitting if not isinstance(value.owner, _RENAMINGS)] if length else []


def _guesses(loop: Repeat) -> Iterator[_Trip]:
    strides = [0]
    for use in loop.index.uses:
        strides.append(form_of(use.operation.results[0]).factor(loop.index) if isinstance(use.operation, Sum) else 1)
    common = math.gcd(*strides)
    for factor in range(min(common, _LARGEST_FACTOR), 1, -1):
        writes = None if common % factor else _first_writes(loop, factor)
        if writes is None:
            continue
        updates = [_first_updates(loop, position, factor) for position in range(len(loop.carried))]
        for yielded in islice(product(*updates), _MOST_GUESSES):
            used = [value for op in writes for value in inputs_of(op)]
            steps = {*writes, *cone(loop.steps, [*yielded, *used])}
            yield _Trip(factor, [op for op in loop.steps if op in steps], yielded)


def _single_trip(loop: Repeat) -> _Trip | None:
    if has_loop(loop.steps):
        return None
    numbers: dict[Hashable, int] = {}
    whole = _Expressions(loop, numbers)
    whole.run(_Trip(1, loop.steps, loop.yielded), 0)
    for guess in _guesses(loop):
        unrolled = _Expressions(loop, numbers)
        for number in range(guess.factor):
            unrolled.run(guess, number)
        if unrolled.outcome == whole.outcome:
            return guess
    return None


class _Reroller(Copier):
    def __init__(self, kernel: FuncOp) -> None:
        super().__init__(kernel)
        self._factors: dict[Value, int] = {}  # by a loop's index

    def form(self, old: Value) -> Form:
        form, before = super().form(old), form_of(old)
        for index, factor in self._factors.items():
            stride = before.factor(index)
            form += form_of(self[index]) * (stride // factor - stride)
        return form

    def repeat(self, op: Repeat) -> Values:
        single = _single_trip(op)
        if single is None or interval(op.count).low * single.factor > MOST_TRIPS:
            return super().repeat(op)

        def trip(index: Value, carried: Values) -> Values:
            inner = self.fork(zip([op.index, *op.carried], [index, *carried], strict=True))
            inner._factors = {op.index: single.factor}
            inner.steps(single.steps)
            return [self.e.bitcast(inner[new], old.type) for new, old in zip(single.yielded, carried, strict=True)]

        count = self.e.least(self[op.count], MOST_TRIPS // single.factor)  # which shows the product's range
        return self.e.repeat(self.e.mul(count, single.factor), self.initial(op), trip)


@dataclass(frozen=True)
class RerollLoops(NestPass):
    """For a nest that has nothing idle in it."""

    name = "reroll-loops"

    def apply(self, kernel: FuncOp) -> FuncOp:
        return _Reroller(kernel).run()
