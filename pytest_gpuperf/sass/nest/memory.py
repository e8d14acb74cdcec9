"""A nest's accesses to memory, and whether two of one thread's can touch the same bytes."""

import math
from collections.abc import Collection, Iterable
from dataclasses import dataclass
from functools import cached_property

from xdsl.dialects.func import FuncOp
from xdsl.ir import BlockArgument, Operation

from pytest_gpuperf.sass import dialect as sass
from pytest_gpuperf.sass.dialect import Value, flag, integers, number, text, width
from pytest_gpuperf.sass.nest.affine import Affine, Interval
from pytest_gpuperf.sass.nest.emitter import reads_fixed_memory
from pytest_gpuperf.sass.nest.ops import within
from pytest_gpuperf.sass.nest.ranges import Form, bounds, form_of

WIDEST_BYTES = 16  # that one instruction moves


@dataclass(frozen=True, eq=False)
class Access:
    op: Operation

    @cached_property
    def address(self) -> Form:
        return form_of(self.op.operands[0])

    @cached_property
    def moved(self) -> list[Value]:
        return list(self.op.results) if isinstance(self.op, sass.Load) else sass.inputs_of(self.op)[1:]

    @cached_property
    def size_bytes(self) -> int:
        return sum(width(value.type) for value in self.moved) // 8

    @property
    def words(self) -> int:
        """The registers that it fills."""
        return math.ceil(self.size_bytes / 4)

    @cached_property
    def space(self) -> str:
        """No kernel that has a generic address of any other memory is made a nest."""
        return text(self.op, "space").replace("generic", "global")

    @cached_property
    def buffer(self) -> int | None:
        return number(self.op, "buffer") if flag(self.op, "buffer") else None

    @cached_property
    def is_fixed(self) -> bool:
        return reads_fixed_memory(self.op)

    @property
    def writes(self) -> bool:
        return not isinstance(self.op, sass.Load)

    @property
    def is_plain(self) -> bool:
        return not (isinstance(self.op, sass.Atomic) or flag(self.op, "guarded"))

    @property
    def place(self) -> object:
        """Equal for accesses that move the same bytes in the same pieces."""
        return self.space, self.address, self.size_bytes, len(self.moved)

    def may_share_buffer(self, other: "Access") -> bool:
        if self.is_fixed or other.is_fixed or self.space != other.space:
            return False
        return self.buffer is None or other.buffer is None or self.buffer == other.buffer

    def _touching(self, other: "Access") -> Interval:
        """The distances from the other's address at which they overlap."""
        return Interval(1 - self.size_bytes, other.size_bytes - 1)

    def may_overlap(self, other: "Access", changing: Collection[Value] = ()) -> bool:
        """The values in `changing` may differ between the two, as they do between a loop's trips."""
        if not self.may_share_buffer(other):
            return False
        touching = self._touching(other)
        if not changing and self.address.terms == other.address.terms:
            return touching.low <= self.address.constant - other.address.constant <= touching.high
        own, others = _part_in(self.address, changing), _part_in(other.address, changing)
        steady = (self.address - own) - (other.address - others)
        distances = bounds(steady).plus(bounds(own)).plus(bounds(others * -1))
        return _may_be_in(touching, distances, math.gcd(steady.step, own.step, others.step), steady.constant)

    def may_overlap_in_other_trip(self, other: "Access", index: Value, changing: Collection[Value]) -> bool:
        """`index` counts the trips, and is among the values in `changing`."""
        if not self.may_overlap(other, changing):
            return False
        stride = abs(self.address.factor(index))
        if self.address.factor(index) != other.address.factor(index):
            return True
        own, others = _part_in(self.address.without(index), changing), _part_in(other.address.without(index), changing)
        steady = (self.address - own) - (other.address - others)
        low, high = bounds(steady).plus(bounds(own)).plus(bounds(others * -1))
        return not (high - stride <= -self.size_bytes and low + stride >= other.size_bytes)


def _part_in(form: Form, values: Collection[Value]) -> Form:
    return Affine({value: factor for value, factor in form.terms.items() if value in values})


def _may_be_in(window: Interval, found: Interval, step: int, example: int) -> bool:
    """Of a number that lies in `found`, and differs from `example` by a multiple of `step`."""
    low, high = max(window.low, found.low), min(window.high, found.high)
    if low > high:
        return False
    return not step or low + (example - low) % step <= high


def is_access(op: Operation) -> bool:
    return isinstance(op, sass.Load | sass.Store | sass.Atomic)


def accesses_in(ops: Iterable[Operation]) -> list[Access]:
    """At any depth."""
    return [Access(inner) for op in ops for inner in within(op) if is_access(inner)]


def defined_in(op: Operation) -> set[Value]:
    """All that its region defines, which may differ from one run of that to the next."""
    values: set[Value] = set()
    for inner in within(op):
        values.update(inner.results if inner is not op else ())
        values.update(argument for region in inner.regions for argument in region.block.args)
    return values


def lies_in_buffer(kernel: FuncOp, address: Form, size_bytes: int) -> bool:
    """Whether it does for every index, whatever the conditions around the access say."""
    root = root_of(kernel, address)
    if root is None:
        return False
    low, high = bounds(address.without(root))
    return low >= 0 and high + size_bytes <= integers(kernel, "buffer_bytes")[root.index]


def root_of(kernel: FuncOp, address: Form) -> BlockArgument | None:
    """The parameter that it is an offset from."""
    for value, factor in address.terms.items():
        if value.type == sass.POINTER and isinstance(value, BlockArgument) and value.block.parent_op() is kernel:
            return value if factor == 1 else None
    return None


def parameters_of(kernel: FuncOp, accesses: Iterable[Access]) -> tuple[int, ...]:
    """The positions of the arrays that they reach, as far as those are known."""
    roots = [root_of(kernel, access.address) for access in accesses]
    return tuple(sorted({root.index for root in roots if root}))


def alignment_bytes(kernel: FuncOp, address: Form) -> int:
    """That it has without its constant, up to the widest access."""
    root = root_of(kernel, address)
    if root is None:
        return math.gcd(WIDEST_BYTES, address.step)
    return math.gcd(WIDEST_BYTES, integers(kernel, "alignments")[root.index], address.without(root).step)
