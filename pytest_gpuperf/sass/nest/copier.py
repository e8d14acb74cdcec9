"""Copies a nest, without what nothing depends on. A pass is a copier that writes some operations differently."""

import copy
from collections.abc import Iterable, Mapping
from functools import lru_cache
from typing import Any, Self

from xdsl.dialects import arith
from xdsl.dialects.builtin import IntegerAttr
from xdsl.dialects.func import FuncOp, ReturnOp
from xdsl.ir import Attribute, Block, Operation, Region

from pytest_gpuperf.sass import dialect as sass
from pytest_gpuperf.sass.dialect import Setting, Value, guard_of, width
from pytest_gpuperf.sass.folding import constant_of
from pytest_gpuperf.sass.graph import entry_of
from pytest_gpuperf.sass.nest.affine import Affine
from pytest_gpuperf.sass.nest.emitter import Emitter, Values
from pytest_gpuperf.sass.nest.flow import has_effect, needed
from pytest_gpuperf.sass.nest.ops import Loop, Nested, Parallel, Repeat, Sum, When, While, steps_of
from pytest_gpuperf.sass.nest.ranges import Form, as_signed, form_of


@lru_cache(maxsize=1 << 12)
def _description(op: Operation) -> tuple[int | None, dict[str, Any]]:
    predicate = op.properties.get("predicate")
    return predicate.value.data if isinstance(predicate, IntegerAttr) else None, sass.settings_of(op)


def own_attributes(op: Operation) -> dict[str, Attribute]:
    """Without the guard's, and without the instruction that it came from."""
    return {name: attribute for name, attribute in op.attributes.items() if name not in ("guarded", "at")}


class Copier:
    def __init__(self, kernel: FuncOp) -> None:
        self.kernel = kernel
        self.entry = Block(arg_types=entry_of(kernel).arg_types)
        self.e = Emitter(self.entry)
        self.needed = self.find_needed()
        self.values: dict[Value, Value] = dict(zip(entry_of(kernel).args, self.entry.args, strict=True))
        self.mask: Value | None = None  # stores and atomics happen only where this is true
        self.local_offset = 0  # of this copy's frame

    def find_needed(self) -> set[Value | Operation]:
        return needed(self.kernel)

    @property
    def drops_anything(self) -> bool:
        for op in self.kernel.walk():
            if isinstance(op, Nested) and not (op in self.needed and self.needed.issuperset(op.results)):
                return True
            if op.results and not isinstance(op, arith.ConstantOp) and op not in self.needed:
                return True
        return False

    def run(self) -> FuncOp:
        self.steps(steps_of(entry_of(self.kernel)))
        return self.finished()

    def finished(self, **settings: Setting) -> FuncOp:
        self.entry.add_op(ReturnOp())
        made = FuncOp(self.kernel.sym_name.data, self.kernel.function_type, Region(self.entry))
        made.attributes |= self.kernel.attributes | sass.attributes(**settings)
        return made

    def fork(self, given: Mapping[Value, Value] | Iterable[tuple[Value, Value]] = ()) -> Self:
        """Another copy of the same code, written to the same place."""
        other = copy.copy(self)
        other.values = self.values | dict(given)
        return other

    def over(self, kernel: FuncOp) -> "Copier":
        """One for another form of the kernel, which writes to the same place."""
        other = Copier(kernel)
        other.e, other.entry = self.e, self.entry
        other.define(entry_of(kernel).args, self.entry.args)
        return other

    def __getitem__(self, old: Value) -> Value:
        if old not in self.values:
            constant = constant_of(old)
            assert constant is not None, "a value is used before it is copied"
            self.values[old] = self.e.constant(constant, old.type)
        return self.values[old]

    def all(self, olds: Iterable[Value]) -> list[Value]:
        return [self[old] for old in olds]

    def define(self, olds: Iterable[Value], news: Iterable[Value]) -> None:
        self.values.update(zip(olds, news, strict=True))

    def kept(self, op: Nested, values: Values) -> list[Value]:
        """Of values that go with its results, those whose result is needed."""
        return [value for value, result in zip(values, op.results, strict=True) if result in self.needed]

    def steps(self, ops: Iterable[Operation]) -> None:
        for op in ops:
            if op in self.needed and not isinstance(op, arith.ConstantOp):
                self.step(op)

    def step(self, op: Operation) -> None:
        if isinstance(op, Parallel):
            self.parallel(op)
        elif isinstance(op, Nested):
            self.define(self.kept(op, op.results), self.nested(op))
        elif isinstance(op, sass.Effect):
            self.define(op.results, self.effect(op))
        elif isinstance(op, Sum):
            self.values[op.results[0]] = self.e.sum(self.form(op.results[0]), op.results[0].type)
        else:
            predicate, settings = _description(op)
            result = op.results[0]
            self.values[result] = self.e.pure(type(op), self.all(op.operands), result.type, predicate, **settings)

    def form(self, old: Value) -> Form:
        """Of a sum's copy."""
        before = form_of(old)
        after: Form = Affine({}, before.constant)
        for value, factor in before.terms.items():
            is_widened = width(value.type) < width(old.type)
            after += (as_signed if is_widened else form_of)(self[value]) * factor
        return after

    def nested(self, op: Nested) -> Values:
        if isinstance(op, When):
            return self.when(op)
        if isinstance(op, Repeat):
            return self.repeat(op)
        assert isinstance(op, While)
        return self.repeat_while(op)

    def region(self, op: Nested) -> list[Value]:
        self.steps(op.steps)
        return self.all(self.kept(op, op.yielded))

    def parallel(self, op: Parallel) -> None:
        self.e.parallel(op.box, lambda indices: self.thread(op, indices))

    def thread(self, op: Parallel, indices: Values) -> None:
        self.define(op.body.args, indices)
        self.region(op)

    def when(self, op: When) -> Values:
        condition = self[op.operands[0]]
        if constant_of(condition) == 0:
            return [self.e.zero(result.type) for result in self.kept(op, op.results)]
        return self.e.when(condition, lambda: self.region(op))

    def initial(self, op: Loop) -> list[Value]:
        return self.all(self.kept(op, op.initial))

    def trip(self, op: Repeat, index: Value, carried: Values) -> list[Value]:
        self.define([op.index, *self.kept(op, op.carried)], [index, *carried])
        return self.region(op)

    def repeat(self, op: Repeat) -> Values:
        def trip(index: Value, carried: Values) -> Values:
            return self.trip(op, index, carried)

        return self.e.repeat(self[op.count], self.initial(op), trip, **sass.settings_of(op))

    def repeat_while(self, op: While) -> Values:
        def trip(carried: Values) -> tuple[Values, Value]:
            self.define(self.kept(op, op.carried), carried)
            return self.region(op), self[op.goes_on]

        return self.e.repeat_while(self.initial(op), trip)

    def guard(self, op: Operation) -> Value | None:
        old = guard_of(op)
        own = None if old is None else self[old]
        if self.mask is None or not has_effect(op) or sass.text(op, "space") == "local":
            return own
        return self.mask if own is None else self.e.both(self.mask, own)

    def effect(self, op: Operation) -> Values:
        operands = self.all(sass.inputs_of(op))
        if sass.text(op, "space") == "local":
            operands[0] = self.e.add(operands[0], self.local_offset)
        return self.e.effect(type(op), operands, op.result_types, own_attributes(op), self.guard(op))


def tidied(kernel: FuncOp) -> FuncOp:
    """Copied until nothing idle is left. Each copy may fold what the last one has made known."""
    while True:
        copier = Copier(kernel)
        if not copier.drops_anything:
            return kernel
        kernel = copier.run()
