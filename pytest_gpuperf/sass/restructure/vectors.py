"""Joins neighbouring loads, and neighbouring stores, into accesses of up to 16 bytes.

Legal where the whole is aligned, and no access that may touch the same bytes lies between its members.
"""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from xdsl.dialects.builtin import i16, i32
from xdsl.dialects.func import FuncOp
from xdsl.ir import Attribute, Operation

from pytest_gpuperf.sass import dialect as sass
from pytest_gpuperf.sass.dialect import Value, guard_of, integers, width
from pytest_gpuperf.sass.nest.copier import Copier, own_attributes
from pytest_gpuperf.sass.nest.emitter import Values
from pytest_gpuperf.sass.nest.memory import WIDEST_BYTES, Access, accesses_in, alignment_bytes, lies_in_buffer, root_of
from pytest_gpuperf.sass.nest.ops import Nested, within
from pytest_gpuperf.sass.nest.ranges import form_of
from pytest_gpuperf.sass.restructure.base import NestPass
from pytest_gpuperf.sass.restructure.launching import WORD_BYTES

_SIZES_BYTES = (WIDEST_BYTES, 8, 4, 2)


@dataclass(frozen=True)
class _Vector:
    members: Sequence[Access]  # in the order of the code
    start: int  # the constant of its address
    size_bytes: int

    @property
    def word_types(self) -> list[Attribute]:
        return [i16] if self.size_bytes < WORD_BYTES else [i32] * (self.size_bytes // WORD_BYTES)

    def pieces(self) -> Iterator[tuple[Value, int]]:
        """Each value that is moved, and its first byte in the vector."""
        for member in self.members:
            for position, value in enumerate(member.moved):
                yield value, member.address.constant - self.start + position * width(value.type) // 8


def _runs(steps: Sequence[Operation]) -> Iterator[list[Access]]:
    """Accesses of one kind from one base, which can all be moved to one place."""
    fixed: dict[object, list[Access]] = defaultdict(list)
    movable: dict[object, list[Access]] = {}
    passed: dict[object, list[Access]] = defaultdict(list)  # the writes since a run of loads began
    for op in steps:
        if any(isinstance(inner, sass.Barrier | sass.SyncWarp) for inner in within(op)):
            yield from movable.values()
            movable = {}
        for access in accesses_in([op]):
            key = type(op), access.space, access.address.base, guard_of(op), frozenset(own_attributes(op).items())
            is_joinable = access.op is op and access.space in ("global", "shared") and not isinstance(op, sass.Atomic)
            if access.is_fixed:
                fixed[key] += [access] if is_joinable else []
                continue
            for other, run in list(movable.items()):
                if run[0].writes and any(map(access.may_overlap, run)):
                    yield movable.pop(other)
                elif access.writes and access.may_share_buffer(run[0]):
                    passed[other].append(access)
            if key in movable and not access.writes and any(map(access.may_overlap, passed[key])):
                yield movable.pop(key)
            if is_joinable:
                if key not in movable:
                    movable[key], passed[key] = [], []
                movable[key].append(access)
    yield from (*movable.values(), *fixed.values())


class _Joiner(Copier):
    def __init__(self, kernel: FuncOp) -> None:
        super().__init__(kernel)
        self.vectors: dict[Operation, _Vector] = {}

    def _may_read_whole(self, vector: _Vector) -> bool:
        """Whether the bytes between and beside its members are sure to lie in their buffer."""
        first = vector.members[0]
        root = root_of(self.kernel, first.address)
        if not first.is_fixed or root is None:
            return False
        buffer_bytes = integers(self.kernel, "buffer_bytes")[root.index]  # 0 if that is not known
        is_of_vectors = buffer_bytes > 0 and buffer_bytes % vector.size_bytes == 0
        address = first.address + (vector.start - first.address.constant)
        return is_of_vectors or lies_in_buffer(self.kernel, address, vector.size_bytes)

    def _is_worthwhile(self, vector: _Vector) -> bool:
        covered = {start + byte for value, start in vector.pieces() for byte in range(width(value.type) // 8)}
        if len(vector.members) < 2 or max(covered) >= vector.size_bytes:
            return False
        is_spanned = min(covered) < vector.size_bytes // 2 <= max(covered)  # else a smaller one serves
        return len(covered) == vector.size_bytes or (is_spanned and self._may_read_whole(vector))

    def _plan(self, run: list[Access]) -> None:
        for size_bytes in _SIZES_BYTES:
            if not run or size_bytes > alignment_bytes(self.kernel, run[0].address):
                continue
            by_start: dict[int, list[Access]] = defaultdict(list)
            for access in run:
                by_start[access.address.constant // size_bytes * size_bytes].append(access)
            for start, members in by_start.items():
                vector = _Vector(members, start, size_bytes)
                if self._is_worthwhile(vector):
                    self.vectors |= {member.op: vector for member in members}
            run = [access for access in run if access.op not in self.vectors]

    def region(self, op: Nested) -> list[Value]:
        self.plan(op.steps)
        return super().region(op)

    def plan(self, steps: Sequence[Operation]) -> None:
        for run in _runs([step for step in steps if step in self.needed]):
            self._plan(run)

    def effect(self, op: Operation) -> Values:
        vector = self.vectors.get(op)
        if vector is None:
            return super().effect(op)
        if isinstance(op, sass.Load):
            if op is vector.members[0].op:
                self._load(op, vector)
            return self.all(op.results)
        if op is vector.members[-1].op:
            self._store(op, vector)
        return ()

    def _address(self, op: Operation, vector: _Vector) -> Value:
        own = self[op.operands[0]]
        return self.e.sum(form_of(own) + (vector.start - Access(op).address.constant), own.type)

    def _load(self, op: Operation, vector: _Vector) -> None:
        kinds = vector.word_types
        words = self.e.effect(sass.Load, [self._address(op, vector)], kinds, own_attributes(op), self.guard(op))
        for value, start in vector.pieces():
            self.values[value] = self.e.resize(self.e.shr(words[start // 4], start % 4 * 8), value.type)

    def _store(self, op: Operation, vector: _Vector) -> None:
        e, kinds = self.e, vector.word_types
        words = [e.constant(0, kind) for kind in kinds]
        for value, start in vector.pieces():
            words[start // 4] = e.or_(words[start // 4], e.shl(e.resize(self[value], kinds[0]), start % 4 * 8))
        e.effect(sass.Store, [self._address(op, vector), *words], (), own_attributes(op), self.guard(op))


@dataclass(frozen=True)
class JoinAccesses(NestPass):
    name = "join-accesses"

    def apply(self, kernel: FuncOp) -> FuncOp:
        joiner = _Joiner(kernel)
        joiner.plan(list(kernel.body.block.ops))
        joined = joiner.run()
        of_global = [vector.size_bytes for vector in joiner.vectors.values() if vector.members[0].space == "global"]
        joined.attributes |= sass.attributes(joined_bytes=max(of_global, default=None))
        return joined
