"""Takes code out of branches, so that a loop's chain can be told from the rest of its work.

Legal always: arithmetic cannot trap, and accesses and loops stay under the branch's condition.
"""

from dataclasses import dataclass

from xdsl.dialects.func import FuncOp
from xdsl.ir import Operation

from pytest_gpuperf.sass.dialect import Value
from pytest_gpuperf.sass.nest.copier import Copier, tidied
from pytest_gpuperf.sass.nest.emitter import Values
from pytest_gpuperf.sass.nest.flow import dependents, inputs_of
from pytest_gpuperf.sass.nest.ops import Nested, Repeat, When, has_loop
from pytest_gpuperf.sass.restructure.base import NestPass


def _branches_on_chain(loop: Repeat) -> list[When]:
    chain = dependents(loop.carried)
    found, pending = [], loop.steps
    while pending:
        op = pending.pop()
        if isinstance(op, When) and not has_loop([op]) and not chain.isdisjoint(inputs_of(op)):
            found.append(op)
            pending += op.steps
    return found


class _Speculator(Copier):
    def __init__(self, kernel: FuncOp) -> None:
        super().__init__(kernel)
        self.opened = {op for loop in kernel.walk() if isinstance(loop, Repeat) for op in _branches_on_chain(loop)}
        self._condition: Value | None = None

    def _under(self, own: Value | None) -> Value | None:
        if self._condition is None or own is None:
            return own or self._condition
        return self.e.both(self._condition, own)

    def guard(self, op: Operation) -> Value | None:
        return self._under(super().guard(op))

    def nested(self, op: Nested) -> Values:
        if not isinstance(op, When):
            return super().nested(op)
        outer, condition = self._condition, self._under(self[op.operands[0]])
        assert condition
        self._condition = condition if op in self.opened else None
        results = self.region(op) if op in self.opened else self.e.when(condition, lambda: self.region(op))
        self._condition = outer
        return results


@dataclass(frozen=True)
class OpenBranches(NestPass):
    name = "open-branches"

    def apply(self, kernel: FuncOp) -> FuncOp:
        speculator = _Speculator(kernel)
        return tidied(speculator.run()) if speculator.opened else kernel
