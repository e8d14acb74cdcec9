"""Gives each trip of a thread's loop a thread of its own. A grid-stride loop becomes one long axis.

Legal if the loop carries no value, and no access of one trip can touch what another, or the rest of the thread, writes.
"""

from dataclasses import dataclass

from xdsl.dialects.func import FuncOp
from xdsl.ir import Operation

from pytest_gpuperf.sass.dialect import Value
from pytest_gpuperf.sass.nest.copier import Copier, tidied
from pytest_gpuperf.sass.nest.emitter import Values
from pytest_gpuperf.sass.nest.flow import cone, inputs_of
from pytest_gpuperf.sass.nest.memory import accesses_in, defined_in
from pytest_gpuperf.sass.nest.ops import Parallel, Repeat, has_loop, parallel_of, volume
from pytest_gpuperf.sass.nest.ranges import interval
from pytest_gpuperf.sass.restructure.base import NestPass
from pytest_gpuperf.sass.restructure.indices import MOST_AXES, TrimIndices, UnflattenIndices
from pytest_gpuperf.sass.restructure.launching import MOST_THREADS
from pytest_gpuperf.sass.restructure.phases import phases_of


def _prelude(parallel: Parallel, loop: Repeat) -> list[Operation]:
    return cone(parallel.steps, inputs_of(loop))


def _is_independent(parallel: Parallel, loop: Repeat) -> bool:
    trips = interval(loop.count).high
    if loop.carried or not 1 < trips <= MOST_THREADS // volume(parallel.box) or phases_of(loop) is None:
        return False
    prelude = _prelude(parallel, loop)  # which every trip will repeat
    if has_loop(prelude):
        return False
    if not all(access.is_fixed for access in accesses_in(prelude)):
        return False
    changing = defined_in(loop)
    outside = accesses_in(op for op in parallel.steps if op is not loop)
    for access in accesses_in(loop.steps):
        if any((access.writes or other.writes) and access.may_overlap(other, changing) for other in outside):
            return False
    return True


def _strided_axis(parallel: Parallel, loop: Repeat) -> int | None:
    """The axis, if each trip moves on by all its length."""
    addresses = [access.address for access in accesses_in(loop.steps) if access.address.factor(loop.index)]
    for axis, (index, indices) in enumerate(zip(parallel.body.args, parallel.box, strict=True)):
        strides = [address.factor(loop.index) == address.factor(index) * len(indices) for address in addresses]
        if indices.start == 0 and strides and all(strides):
            return axis
    return None


class _Parallelizer(Copier):
    def __init__(self, kernel: FuncOp, loop: Repeat) -> None:
        super().__init__(kernel)
        self._loop = loop

    def parallel(self, op: Parallel) -> None:
        trips, axis = interval(self._loop.count).high, _strided_axis(op, self._loop)
        if axis is None:
            self.e.parallel([range(trips), *op.box], lambda indices: self._one_trip(op, indices[1:], indices[0]))
            return
        length = len(op.box[axis])

        def thread(indices: Values) -> None:
            trip, own = self.e.divided(indices[axis], length)
            self._one_trip(op, [*indices[:axis], own, *indices[axis + 1 :]], trip)

        self.e.parallel([*op.box[:axis], range(length * trips), *op.box[axis + 1 :]], thread)

    def _one_trip(self, op: Parallel, indices: Values, trip: Value) -> None:
        e, loop, prelude = self.e, self._loop, _prelude(op, self._loop)
        self.define(op.body.args, indices)
        self.steps(prelude)
        e.when(e.compare("slt", trip, self[loop.count]), lambda: self.trip(loop, trip, ()))

        def rest() -> Values:
            self.steps(step for step in op.steps if step is not loop and step not in prelude)
            return ()

        e.when(e.compare("eq", trip, interval(loop.count).high - 1), rest)


@dataclass(frozen=True)
class ParallelizeLoops(NestPass):
    name = "parallelize-loops"

    def apply(self, kernel: FuncOp) -> FuncOp:
        while len((parallel := parallel_of(kernel)).box) < MOST_AXES:
            loops = [op for op in parallel.steps if isinstance(op, Repeat) and _is_independent(parallel, op)]
            if not loops:
                break
            kernel = tidied(_Parallelizer(kernel, loops[0]).run())
            for each in (TrimIndices(), UnflattenIndices()):
                kernel = each.apply(kernel)
        return kernel
