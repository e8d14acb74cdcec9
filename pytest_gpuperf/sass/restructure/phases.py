"""A loop's body in three phases: the work ahead of its carried chain, the chain, and what comes behind that.

A loop has phases if its trips depend on each other through the carried values alone, and not through memory.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import combinations_with_replacement

from xdsl.dialects import arith
from xdsl.ir import Operation

from pytest_gpuperf.sass import dialect as sass
from pytest_gpuperf.sass.dialect import Value
from pytest_gpuperf.sass.nest.flow import cone, dependents, inputs_of
from pytest_gpuperf.sass.nest.memory import accesses_in, defined_in
from pytest_gpuperf.sass.nest.ops import Nested, Repeat, Sum
from pytest_gpuperf.sass.nest.size import size
from pytest_gpuperf.sass.restructure.launching import words_of

# Each is stored and loaded again for every trip. With more, that costs what the lanes save, unless a trip is long.
_MOST_WORDS_HANDED_OVER, _INSTRUCTIONS_FOR_ANOTHER_WORD = 10, 8
_CHEAP = Sum | arith.CmpiOp | arith.XOrIOp


@dataclass(frozen=True)
class Phases:
    ahead: Sequence[Operation]
    chain: Sequence[Operation]  # with the steps that it is cheaper to repeat than to hand over
    behind: Sequence[Operation]
    into_chain: Sequence[Value]
    out_of_chain: Sequence[Value]

    @property
    def words(self) -> int:
        return sum(words_of(value.type) for value in (*self.into_chain, *self.out_of_chain))


def _results(steps: Sequence[Operation]) -> set[Value]:
    return {result for op in steps for result in op.results}


def _used(steps: Sequence[Operation], among: set[Value], also: Sequence[Value] = ()) -> list[Value]:
    used = [*(value for op in steps for value in inputs_of(op)), *also]
    return [value for value in dict.fromkeys(used) if value in among]


def _repeatable(loop: Repeat, ahead: Sequence[Operation]) -> list[Operation]:
    """Steps that no trip changes, and plain arithmetic on the index."""
    changing, found = dependents([loop.index]), []
    handed: set[Value] = set()
    for op in ahead:
        is_steady = changing.isdisjoint(inputs_of(op)) and not isinstance(op, Nested) and bool(op.results)
        is_fixed = all(access.is_fixed for access in accesses_in([op]))
        if ((is_steady and is_fixed) or isinstance(op, _CHEAP)) and handed.isdisjoint(op.operands):
            found.append(op)
        else:
            handed.update(op.results)
    return found


def _keeps_memory_order(loop: Repeat, chain: Sequence[Operation], behind: Sequence[Operation]) -> bool:
    accesses = [access for access in accesses_in(loop.steps) if not access.is_fixed]
    in_chain = {access.op for access in accesses_in(chain)}
    is_late = {access.op for access in accesses_in(behind)}
    changing = defined_in(loop)
    if any(access.writes and (access.space == "local" or access.op in in_chain) for access in accesses):
        return False
    for first, second in combinations_with_replacement(accesses, 2):
        if not (first.writes or second.writes):
            continue
        if first.may_overlap_in_other_trip(second, loop.index, changing):
            return False
        is_swapped = first.op in is_late and second.op not in is_late
        if (is_swapped or not in_chain.isdisjoint((first.op, second.op))) and first.may_overlap(second, changing):
            return False
    return True


def phases_of(loop: Repeat) -> Phases | None:
    carried: set[Value] = set(loop.carried)
    ahead, later = [], []
    for op in loop.steps:
        if carried.isdisjoint(inputs_of(op)):
            ahead.append(op)
        else:
            later.append(op)
            carried.update(op.results)
    chain = cone(later, loop.yielded)
    on_chain = set(chain)
    behind = [op for op in later if op not in on_chain]
    if not _keeps_memory_order(loop, chain, behind):
        return None
    repeatable = _repeatable(loop, ahead)
    into_chain = _used(chain, _results(ahead) - _results(repeatable), loop.yielded)
    out_of_chain = _used(behind, _results(chain) | set(loop.carried))
    repeated = cone(repeatable, _used(chain, _results(repeatable), loop.yielded))
    phases = Phases(ahead, [*repeated, *chain], behind, into_chain, out_of_chain)
    has_pointer = any(value.type == sass.POINTER for value in (*into_chain, *out_of_chain))
    most_words = _MOST_WORDS_HANDED_OVER + size(ahead) // _INSTRUCTIONS_FOR_ANOTHER_WORD
    return None if has_pointer or phases.words > most_words else phases
