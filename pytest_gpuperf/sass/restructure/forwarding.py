"""Passes stored values straight to later loads, and drops stores that are overwritten unread.

Legal where no other access of the thread can touch the same bytes in between. Other threads cannot, or they would race.
"""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass

from xdsl.dialects.func import FuncOp
from xdsl.ir import Operation

from pytest_gpuperf.sass import dialect as sass
from pytest_gpuperf.sass.dialect import Value
from pytest_gpuperf.sass.nest.copier import Copier
from pytest_gpuperf.sass.nest.memory import Access, accesses_in, is_access
from pytest_gpuperf.sass.nest.ops import Nested
from pytest_gpuperf.sass.restructure.base import NestPass


def _overwritten_stores(steps: Sequence[Operation], forwarded: Iterable[Operation]) -> set[Operation]:
    found: set[Operation] = set()
    gone = set(forwarded)
    later: dict[object, Access] = {}  # stores that no load comes before
    for op in reversed(steps):
        if is_access(op) and isinstance(op, sass.Store) and (store := Access(op)).is_plain:
            if store.place in later:
                found.add(op)
            later[store.place] = store
        elif op not in gone:
            for reader in accesses_in([op]):
                if not (reader.is_fixed or isinstance(reader.op, sass.Store)):
                    later = {place: store for place, store in later.items() if not store.may_overlap(reader)}
    return found


def _known_loads(steps: Sequence[Operation]) -> dict[Operation, Access]:
    """For each load whose value is at hand, the earlier access that has it."""
    found: dict[Operation, Access] = {}
    earlier: dict[object, Access] = {}
    for op in steps:
        for access in accesses_in([op]):
            if access.is_fixed:
                continue
            if access.writes:
                earlier = {place: other for place, other in earlier.items() if not other.may_overlap(access)}
            if access.op is not op or isinstance(op, sass.Atomic):
                continue
            if access.place in earlier:
                found[op] = earlier[access.place]
            elif access.is_plain:
                earlier[access.place] = access
    return found


class _Forwarder(Copier):
    def region(self, op: Nested) -> list[Value]:
        steps = [step for step in op.steps if step in self.needed]
        known = _known_loads(steps)
        overwritten = _overwritten_stores(steps, known)
        for step in steps:
            if step in known:
                self.define(step.results, self.all(known[step].moved))
            elif step not in overwritten:
                self.steps([step])
        return self.all(self.kept(op, op.yielded))


@dataclass(frozen=True)
class ForwardStores(NestPass):
    name = "forward-stores"

    def apply(self, kernel: FuncOp) -> FuncOp:
        return _Forwarder(kernel).run()
