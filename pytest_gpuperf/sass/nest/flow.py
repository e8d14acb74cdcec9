"""How values flow through a nest: what is needed, and what depends on what."""

from collections.abc import Collection, Iterable, Iterator

from xdsl.dialects.func import FuncOp
from xdsl.ir import BlockArgument, Operation, OpResult

from pytest_gpuperf.sass import dialect as sass
from pytest_gpuperf.sass.dialect import Value, text
from pytest_gpuperf.sass.graph import closure
from pytest_gpuperf.sass.nest.ops import Loop, Nested, Repeat, When, While, Yield, is_inside, within


def has_effect(op: Operation) -> bool:
    return isinstance(op, sass.Effect) and not isinstance(op, sass.Load)


def controls(op: Operation) -> list[Value]:
    """What decides how often its region runs."""
    if isinstance(op, While):
        return [op.goes_on]
    return [op.operands[0]] if isinstance(op, When | Repeat) else []


def _needs(item: Value | Operation) -> Iterable[Value | Operation]:
    if isinstance(item, Operation):
        parent = item.parent_op()
        operands = controls(item) if isinstance(item, Nested) else item.operands
        return [*operands, parent] if isinstance(parent, Nested) else operands
    if isinstance(item, OpResult):
        op, position = item.op, item.index
    else:
        assert isinstance(item, BlockArgument)
        loop = item.block.parent_op()
        if not isinstance(loop, Loop) or item not in loop.carried:
            return ()
        return [loop.results[loop.carried.index(item)]]
    if isinstance(op, Loop):
        return [op, op.yielded[position], op.initial[position]]
    return [op, op.yielded[position]] if isinstance(op, When) else [op]


def needed(kernel: FuncOp) -> set[Value | Operation]:
    """The operations and values that the kernel's effects come from."""
    effects: list[Value | Operation] = [op for op in kernel.walk() if has_effect(op)]
    return closure(effects, _needs)


def _followers(value: Value) -> Iterator[Value]:
    loop = value.owner
    if isinstance(loop, Loop) and isinstance(value, OpResult):  # so that a loop's result and its carried value agree
        yield loop.carried[value.index]
    for use in value.uses:
        op, position = use.operation, use.index
        parent = op.parent_op()
        if isinstance(op, Yield) and isinstance(parent, Nested):
            yield from parent.results[position : position + 1] or parent.results
            if isinstance(parent, Loop):
                yield from parent.carried[position : position + 1]
        elif isinstance(op, While):
            yield from (op.results[position], op.carried[position])
        elif isinstance(op, Repeat) and position > 0:
            yield from (op.results[position - 1], op.carried[position - 1])
        else:
            yield from op.results


def dependents(values: Iterable[Value]) -> set[Value]:
    """They, and all that is computed from them or that they steer."""
    return closure(values, _followers)


def own_to_thread(op: Operation) -> list[Value]:
    """What it reads from local memory, which differs between threads though the address does not."""
    loads = [inner for inner in within(op) if isinstance(inner, sass.Load) and text(inner, "space") == "local"]
    return [result for load in loads for result in load.results]


def inputs_of(op: Operation) -> list[Value]:
    """Its operands, and what its region uses from outside."""
    if not isinstance(op, Nested):
        return list(op.operands)
    used = dict.fromkeys(operand for inner in within(op) for operand in inner.operands)
    return [value for value in used if not is_inside(value, op)]


def cone(steps: list[Operation], values: Iterable[Value], given: Collection[Value] = ()) -> list[Operation]:
    """Those of the steps that the values are computed by, if some are `given`."""
    wanted, found = set(values).difference(given), []
    for op in reversed(steps):
        if not wanted.isdisjoint(op.results):
            found.append(op)
            wanted.update(value for value in inputs_of(op) if value not in given)
    return found[::-1]
