"""Where a thread on the CPU must let others run, and which values it has to keep meanwhile."""

from collections.abc import Sequence

from xdsl.dialects import arith, cf
from xdsl.dialects.func import FuncOp
from xdsl.ir import Block, Operation

from pytest_gpuperf.sass import dialect as sass
from pytest_gpuperf.sass.builder import Builder
from pytest_gpuperf.sass.dialect import Value, flag, inputs_of, text
from pytest_gpuperf.sass.graph import blocks_of, closure, entry_of, followers, loops, operations, successors, terminator
from pytest_gpuperf.sass.llvm.layout import Service

_SERVICES: dict[type[Operation], Service] = {
    sass.ClusterBarrier: Service.CLUSTER_BARRIER,
    sass.InitMbarrier: Service.INIT_MBARRIER,
    sass.InvalidateMbarrier: Service.INVALIDATE_MBARRIER,
    sass.Arrive: Service.ARRIVE,
    sass.ArriveAfterCopies: Service.ARRIVE_AFTER_COPIES,
    sass.TestPhase: Service.TEST_PHASE,
    sass.BulkCopy: Service.BULK_COPY,
    sass.TensorCopy: Service.TENSOR_COPY,
    sass.MultiplyTiles: Service.MULTIPLY_TILES,
}
_BULK_SERVICES: dict[type[Operation], Service] = {
    sass.CommitCopies: Service.COMMIT_STORES,
    sass.WaitForCopies: Service.WAIT_FOR_STORES,
}
_READ, _WRITE, _UPDATE = 1, 2, 4
_ACCESSES: dict[type[Operation], int] = {
    sass.Load: _READ,
    sass.LoadMatrices: _READ,
    sass.Store: _WRITE,
    sass.StoreMatrices: _WRITE,
    sass.Copy: _WRITE,
    sass.WaitForCopies: _WRITE,
    sass.Atomic: _UPDATE,
}


def service_of(op: Operation) -> Service | None:
    """What it asks of the worker."""
    if isinstance(op, sass.Barrier):
        return Service.BARRIER if flag(op, "served") else None
    return (_BULK_SERVICES if flag(op, "bulk") else _SERVICES).get(type(op))


def _gathers_lanes(op: Operation) -> bool:
    return isinstance(op, sass.Collective | sass.Barrier | sass.ActiveMask | sass.Yield)


def suspends(op: Operation) -> bool:
    return _gathers_lanes(op) or service_of(op) is not None


def _access(op: Operation) -> int:
    """Of memory through which threads may talk."""
    is_watched = text(op, "space") in ("shared", "generic", "") or flag(op, "scope")
    return _ACCESSES.get(type(op), 0) if is_watched else 0


def _keep_lock_step(function: FuncOp, builder: Builder) -> None:
    """Old code counts on a warp to finish a store to shared memory before any lane loads, and the other way round."""

    def walk(block: Block, seen: int, waits: list[Operation]) -> int:
        for op in block.ops:
            if access := _access(op):
                waits += [op] * bool(seen & ~access)
                seen = access
            if _gathers_lanes(op) and not flag(op, "guarded"):
                seen = 0
        return seen

    blocks = blocks_of(function)
    at_start, pending = dict.fromkeys(blocks, 0), blocks[::-1]
    while pending:
        block = pending.pop()
        seen = walk(block, at_start[block], [])
        for successor in [successor for successor in successors(block) if seen & ~at_start[successor]]:
            at_start[successor] |= seen
            pending.append(successor)
    waits: list[Operation] = []
    for block in blocks:
        walk(block, at_start[block], waits)
    for op in waits:
        builder.before(op).many(sass.Yield, (), ())


def _yield_in_spins(function: FuncOp, builder: Builder) -> None:
    """In each loop whose way depends on what it reads of other threads' work."""
    polls = {op for op in operations(function) if _access(op) & (_READ | _UPDATE)}
    news: set[Value] = closure((result for op in polls for result in op.results), followers)
    deciding = {
        b for b in function.body.blocks if isinstance(end := terminator(b), cf.ConditionalBranchOp) and end.cond in news
    }
    polling = {op.parent for op in polls}
    for latch, body in loops(function).items() if deciding else ():
        if body & deciding and body & polling:
            builder.before(terminator(latch)).many(sass.Yield, (), (), spins=True)


def add_yields(function: FuncOp) -> None:
    builder = Builder(entry_of(function))
    _keep_lock_step(function, builder)
    _yield_in_spins(function, builder)


def mark_served_barriers(function: FuncOp) -> None:
    """The scheduler has one barrier, for the whole block. Where any is for a part, the worker takes them all."""
    barriers = [op for op in operations(function) if isinstance(op, sass.Barrier)]
    if any(len(inputs_of(op)) > 1 + flag(op, "reduction") for op in barriers):
        for op in barriers:
            op.attributes |= sass.attributes(served=True)


def kept_values(function: FuncOp) -> Sequence[Value]:
    """Those that are needed after a suspension, or by one. Constants and parameters can be had again."""
    blocks = blocks_of(function)
    if not any(suspends(op) for block in blocks for op in block.ops):
        return []
    values = [argument for block in blocks[1:] for argument in block.args]
    values += [r for block in blocks for op in block.ops if not isinstance(op, arith.ConstantOp) for r in op.results]
    index = {value: at for at, value in enumerate(values)}
    live_in: dict[Block, set[int]] = {block: set() for block in blocks}
    kept: set[int] = set()
    pending = dict.fromkeys(blocks)
    while pending:
        block, _ = pending.popitem()
        live = set().union(*(live_in[successor] for successor in successors(block)))
        for op in reversed(block.ops):
            live.difference_update(index.get(result) for result in op.results)
            live.update(index[operand] for operand in op.operands if operand in index)
            if suspends(op):
                kept |= live
        live.difference_update(index.get(argument) for argument in block.args)
        if live != live_in[block]:
            live_in[block] = live
            pending |= dict.fromkeys(block.predecessors())
    return [values[at] for at in sorted(kept)]
