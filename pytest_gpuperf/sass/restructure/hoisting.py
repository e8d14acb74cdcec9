"""Moves what no trip changes out of a loop.

Legal for arithmetic, and for loads from memory that nothing writes if the loop makes at least one trip.
"""

from dataclasses import dataclass

from xdsl.dialects.func import FuncOp
from xdsl.ir import Operation

from pytest_gpuperf.sass import dialect as sass
from pytest_gpuperf.sass.dialect import Value
from pytest_gpuperf.sass.nest.copier import Copier
from pytest_gpuperf.sass.nest.emitter import Values, reads_fixed_memory
from pytest_gpuperf.sass.nest.flow import inputs_of
from pytest_gpuperf.sass.nest.ops import Loop, Nested, Repeat
from pytest_gpuperf.sass.nest.ranges import interval
from pytest_gpuperf.sass.restructure.base import NestPass


def invariant_steps(loop: Loop) -> list[Operation]:
    changing: set[Value] = set(loop.body.args)
    found = []
    for op in loop.steps:
        is_movable = reads_fixed_memory(op) or not isinstance(op, sass.Effect | Nested)
        if is_movable and changing.isdisjoint(inputs_of(op)):
            found.append(op)
        else:
            changing.update(op.results)
    return found


class _Hoister(Copier):
    def repeat(self, op: Repeat) -> Values:
        if interval(op.count).low > 0:
            self.steps(invariant_steps(op))  # in the loop, the emitter then finds them computed
        return super().repeat(op)


@dataclass(frozen=True)
class HoistInvariants(NestPass):
    name = "hoist-invariants"

    def apply(self, kernel: FuncOp) -> FuncOp:
        return _Hoister(kernel).run()
