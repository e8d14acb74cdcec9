"""Loads the next round's operands while this round's are used from shared memory.

Legal for loads from memory that nothing writes, at addresses that follow from the loop's index.
"""

from collections.abc import Sequence
from dataclasses import dataclass

from xdsl.dialects.func import FuncOp
from xdsl.ir import Operation

from pytest_gpuperf.sass import dialect as sass
from pytest_gpuperf.sass.dialect import Value, flag, text
from pytest_gpuperf.sass.nest.copier import Copier
from pytest_gpuperf.sass.nest.emitter import Values, reads_fixed_memory
from pytest_gpuperf.sass.nest.flow import cone
from pytest_gpuperf.sass.nest.ops import Nested, Repeat
from pytest_gpuperf.sass.restructure.base import NestPass


def _leading_loads(loop: Repeat, steps: Sequence[Operation]) -> list[Operation]:
    """Those whose address needs no other load of the same trip."""
    late: set[Value] = set(loop.carried)
    found = []
    for op in steps:
        is_ready = late.isdisjoint(op.operands)
        if is_ready and reads_fixed_memory(op) and text(op, "space") == "global":
            found.append(op)
        if not is_ready or isinstance(op, sass.Effect | Nested):
            late.update(op.results)
    return found


class _Prefetcher(Copier):
    def repeat(self, op: Repeat) -> Values:
        e, count = self.e, self[op.count]
        steps = [step for step in op.steps if step in self.needed]
        waits = [at for at, step in enumerate(steps) if isinstance(step, sass.Barrier | sass.SyncWarp)]
        loads = _leading_loads(op, steps[: waits[0]]) if flag(op, "prefetches") and waits else []
        if not loads:
            return super().repeat(op)
        loaded = [result for load in loads for result in load.results]
        own = self.kept(op, op.carried)

        def fetched(index: Value) -> Values:
            def write() -> Values:
                copy = self.fork({op.index: index})
                copy.steps(cone(steps, loaded))
                return copy.all(loaded)

            return e.when(e.compare("slt", index, count), write)

        def trip(index: Value, carried: Values) -> Values:
            self.define([op.index, *own, *loaded], [index, *carried])
            self.steps(step for step in steps[: waits[0] + 1] if step not in loads)
            following = fetched(e.add(index, 1))
            self.steps(steps[waits[0] + 1 :])
            return [*self.all(self.kept(op, op.yielded)), *following]

        return e.repeat(count, [*self.initial(op), *fetched(e.constant(0))], trip)[: len(own)]


@dataclass(frozen=True)
class PrefetchLoads(NestPass):
    name = "prefetch-loads"

    def apply(self, kernel: FuncOp) -> FuncOp:
        return _Prefetcher(kernel).run()
