"""Whether a thread may run code that it has no part in, with its stores left out, so as to keep in step with others."""

from functools import lru_cache

from xdsl.dialects.func import FuncOp

from pytest_gpuperf.sass.nest.flow import controls, dependents
from pytest_gpuperf.sass.nest.memory import accesses_in, lies_in_buffer
from pytest_gpuperf.sass.nest.ops import Nested, Repeat, When, While, within


def is_steered_by_inputs(op: Nested) -> bool:
    """Otherwise an idle thread could be led astray by a value that a real one is just writing."""
    accesses = accesses_in(op.steps)
    if any(access.space == "local" for access in accesses):
        return False
    unsure = dependents(value for access in accesses if not access.is_fixed for value in access.op.results)
    steering = [value for inner in within(op) for value in controls(inner)]
    for access in accesses:
        if not access.writes:
            steering += access.op.operands
    return unsure.isdisjoint(steering)


@lru_cache(maxsize=256)
def may_run_idly(kernel: FuncOp, branch: When) -> bool:
    """For a branch around loops, such as that of a triangular matrix. Its loads must be safe without its condition."""
    inner = list(within(branch))
    if not any(isinstance(op, Repeat) for op in inner) or any(isinstance(op, While) for op in inner):
        return False
    parent = branch.parent_op()
    if isinstance(parent, When) and not may_run_idly(kernel, parent):
        return False
    loads = [access for access in accesses_in(branch.steps) if not access.writes]
    return all(lies_in_buffer(kernel, load.address, load.size_bytes) for load in loads) and is_steered_by_inputs(branch)
