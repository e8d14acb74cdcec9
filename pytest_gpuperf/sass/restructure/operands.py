"""The operands of a loop that a block can compute together: those that vary along just one axis of its tile.

In a matrix product these are the elements of A and of B, with any scaling or conversion that they get on their own.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import lru_cache

from xdsl.dialects import arith
from xdsl.dialects.func import FuncOp
from xdsl.ir import Operation

from pytest_gpuperf.sass import dialect as sass
from pytest_gpuperf.sass.dialect import Value, text
from pytest_gpuperf.sass.nest.flow import cone, dependents, has_effect, inputs_of
from pytest_gpuperf.sass.nest.memory import Access, accesses_in
from pytest_gpuperf.sass.nest.ops import Loop, Nested, Repeat, When, parallel_of, within
from pytest_gpuperf.sass.nest.ranges import known
from pytest_gpuperf.sass.restructure.idling import may_run_idly
from pytest_gpuperf.sass.restructure.lock_step import Axes, Variation, variation_of


@dataclass(frozen=True)
class Operand:
    value: Value
    axis: int
    steps: Sequence[Operation]  # that compute it, from the kernel's indices on
    load: Access  # the first of those that the loop's index moves


@dataclass(frozen=True)
class StagedLoop:
    operands: Sequence[Operand]
    rest: Sequence[Operation]  # of its steps


def _is_pure(op: Operation) -> bool:
    is_plain = not any(has_effect(inner) or isinstance(inner, Loop) for inner in within(op))
    return is_plain and all(access.is_fixed for access in accesses_in([op]))


def _staged_loop(loop: Repeat, before: Sequence[Operation], variation: Variation, axes: Axes) -> StagedLoop | None:
    steps, moving = [*before, *loop.steps], dependents([loop.index])
    excluded: set[Value] = set(loop.carried)
    loaded: set[Value] = set()
    for op in steps:
        inputs = inputs_of(op)
        if not _is_pure(op) or not excluded.isdisjoint(inputs) or len(variation.of(*inputs) & axes) > 1:
            excluded.update(op.results)
        elif not loaded.isdisjoint(inputs) or (isinstance(op, sass.Load) and not moving.isdisjoint(inputs)):
            loaded.update(op.results)
    users = [op for op in loop.steps if has_effect(op) or not excluded.isdisjoint(op.results) or not _is_pure(op)]
    used = dict.fromkeys([*(value for op in users for value in inputs_of(op)), *loop.yielded])
    operands = []
    for value in used:
        own_axes = variation.of(value) & axes
        if value in loaded and own_axes and value.type != sass.POINTER:
            own = [op for op in cone(steps, [value]) if not isinstance(op, arith.ConstantOp)]
            loads = [op for op in own if isinstance(op, sass.Load) and text(op, "space") == "global"]
            walking = [op for op in loads if op.operands[0] in moving]
            if walking:
                operands.append(Operand(value, min(own_axes), own, Access(walking[0])))
    needed = {*users, *cone(loop.steps, used, given={operand.value for operand in operands})}
    return StagedLoop(operands, [op for op in loop.steps if op in needed]) if operands else None


def _loops_of_all(kernel: FuncOp, op: Nested, before: list[Operation]) -> Iterator[tuple[Repeat, list[Operation]]]:
    """The loops that every thread can run, each with the steps before it."""
    for position, step in enumerate(op.steps):
        if isinstance(step, Repeat):
            yield step, before + op.steps[:position]
        elif isinstance(step, When) and may_run_idly(kernel, step):
            yield from _loops_of_all(kernel, step, before + op.steps[:position])


@lru_cache(maxsize=64)
def staged_loops(kernel: FuncOp, axes: Axes, fewest_trips: int) -> dict[Repeat, StagedLoop]:
    found, variation = {}, variation_of(kernel)
    for loop, before in _loops_of_all(kernel, parallel_of(kernel), []):
        if (known(loop.count) or 0) >= fewest_trips and (staged := _staged_loop(loop, before, variation, axes)):
            found[loop] = staged
    return found
