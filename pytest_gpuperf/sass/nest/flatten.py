"""From a nest that has been laid over threads, back to blocks and branches."""

from collections.abc import Iterable
from itertools import groupby

from xdsl.dialects import arith, cf
from xdsl.dialects.builtin import i32, i64
from xdsl.dialects.func import FuncOp, ReturnOp
from xdsl.ir import Attribute, Block, Operation, Region

from pytest_gpuperf.sass import dialect as sass
from pytest_gpuperf.sass.builder import Builder
from pytest_gpuperf.sass.dialect import Value
from pytest_gpuperf.sass.folding import constant_of
from pytest_gpuperf.sass.graph import entry_of
from pytest_gpuperf.sass.nest.affine import Affine, Interval
from pytest_gpuperf.sass.nest.emitter import Values
from pytest_gpuperf.sass.nest.flow import needed
from pytest_gpuperf.sass.nest.ops import Loop, Nested, Repeat, Sum, When, While, steps_of
from pytest_gpuperf.sass.nest.ranges import Form, bounds, form_of, interval

_WORD = Interval.of_signed(32)


def _loop_depth(value: Value) -> int:
    owner = value.owner
    op, depth = owner.parent_op(), 0
    while op is not None:
        depth += isinstance(op, Loop)
        op = op.parent_op()
    return depth


class _Flattener:
    def __init__(self, kernel: FuncOp) -> None:
        self._needed = needed(kernel)
        self._block = Block(arg_types=entry_of(kernel).arg_types)
        self.region, self._b = Region(self._block), Builder(self._block)
        self._values: dict[Value, Value] = dict(zip(entry_of(kernel).args, self._block.args, strict=True))

    def _new(self, old: Value) -> Value:
        constant = constant_of(old)
        return self._values[old] if constant is None else self._b.constant(constant, old.type)

    def _kept(self, op: Nested, values: Values) -> list[Value]:
        return [value for value, result in zip(values, op.results, strict=True) if result in self._needed]

    def _add_block(self, types: Iterable[Attribute] = ()) -> Block:
        block = Block(arg_types=types)
        self.region.add_block(block)
        return block

    def _enter(self, block: Block) -> None:
        self._block = block
        self._b.move_to(block)

    def _jump(self, target: Block, values: Values) -> Operation:
        return self._b.insert(cf.BranchOp.create(operands=values, successors=[target]))

    def _branch(self, condition: Value) -> Block:
        """Goes on where it holds, and gives the block for where it does not."""
        taken, other = self._add_block(), self._add_block()
        self._b.insert(cf.ConditionalBranchOp(condition, taken, (), other, ()))
        self._enter(taken)
        return other

    def end(self) -> None:
        self._b.insert(ReturnOp())

    def steps(self, ops: Iterable[Operation]) -> None:
        for op in ops:
            if op not in self._needed or isinstance(op, arith.ConstantOp):
                continue
            if isinstance(op, Nested):
                results = self._kept(op, op.results)
                after = self._add_block(result.type for result in results)
                self._when(op, after) if isinstance(op, When) else self._loop(op, after)
                self._enter(after)
                self._values.update(zip(results, after.args, strict=True))
            elif isinstance(op, Sum):
                self._values[op.results[0]] = self._sum(form_of(op.results[0]), op.results[0].type)
            else:
                made = type(op).create(
                    operands=list(map(self._new, op.operands)),
                    result_types=op.result_types,
                    properties=op.properties,
                    attributes=op.attributes,
                )
                self._values.update(zip(op.results, self._b.insert(made).results, strict=True))

    def _yielded(self, op: Nested) -> list[Value]:
        self.steps(op.steps)
        return list(map(self._new, self._kept(op, op.yielded)))

    def _when(self, op: When, after: Block) -> None:
        skipped = self._branch(self._new(op.operands[0]))
        self._jump(after, self._yielded(op))
        self._enter(skipped)
        self._jump(after, [self._b.pure(sass.Undefined, (), kind) for kind in after.arg_types])

    def _loop(self, op: Nested, after: Block) -> None:
        assert isinstance(op, Repeat | While)
        b, initial = self._b, list(map(self._new, self._kept(op, op.initial)))
        if isinstance(op, Repeat) and interval(op.count).low < 1:
            skipped = self._branch(b.compare("sgt", self._new(op.count), 0))
            skipped.add_op(cf.BranchOp.create(operands=initial, successors=[after]))
        header = self._add_block([i32, *after.arg_types])
        self._jump(header, [b.constant(0), *initial])
        self._enter(header)
        index, *carried = header.args
        self._values.update(zip(self._kept(op, op.carried), carried, strict=True))
        if isinstance(op, Repeat):
            self._values[op.index] = index
        yielded, following = self._yielded(op), b.add(index, 1)
        goes_on = b.compare("ne", following, self._new(op.count)) if isinstance(op, Repeat) else self._new(op.goes_on)
        done = self._branch(goes_on)
        self._jump(header, [following, *yielded]).attributes |= sass.attributes(stays_rolled=True)
        self._enter(done)
        self._jump(after, yielded)

    def _sum(self, form: Form, kind: Attribute) -> Value:
        """What changes least often comes first, so that it can leave the loops. The constant comes last."""
        b, base = self._b, None
        if kind == sass.POINTER:
            base = next(value for value, factor in form.terms.items() if value.type == kind and factor == 1)
            form, kind = form.without(base), i64
        by_depth = groupby(sorted(form.terms, key=_loop_depth), _loop_depth)
        parts = [self._multiple(Affine({value: form.terms[value] for value in own}), kind) for _, own in by_depth]
        parts += [b.constant(form.constant, kind)] if form.constant else []
        total = b.constant(0, kind) if base is None else self._new(base)
        for part in parts:
            total = b.add(total, part) if base is None else b.pure(sass.Offset, (total, part), sass.POINTER)
        return total

    def _multiple(self, form: Form, kind: Attribute) -> Value:
        """An index is summed in 32 bits where it fits, and then scaled in one wide multiplication."""
        b, unscaled = self._b, form // form.step
        narrowest = i32 if _WORD.holds(bounds(unscaled)) else kind
        total = b.constant(0, narrowest)
        for old, factor in unscaled.terms.items():
            value = self._new(old)
            if value.type == sass.POINTER:
                value = b.pure(sass.ToInteger, (value,), i64)
            total = b.add(total, b.mul(b.resize(value, narrowest, is_signed=True), factor))
        return b.mul(b.resize(total, kind, is_signed=True), form.step)


def flattened(kernel: FuncOp) -> FuncOp:
    flattener = _Flattener(kernel)
    flattener.steps(steps_of(entry_of(kernel)))
    flattener.end()
    made = FuncOp(kernel.sym_name.data, kernel.function_type, flattener.region)
    made.attributes |= kernel.attributes
    return made
