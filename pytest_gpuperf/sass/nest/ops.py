"""The `nest` dialect. A region has one block, which ends with `nest.yield`."""

import math
from collections.abc import Iterable, Iterator, Sequence

from xdsl.dialects.func import FuncOp
from xdsl.ir import Block, Data, Dialect, Operation
from xdsl.irdl import irdl_attr_definition, irdl_op_definition, region_def, traits_def
from xdsl.parser import AttrParser
from xdsl.printer import Printer
from xdsl.traits import IsTerminator

from pytest_gpuperf.sass.dialect import SassOp, Value
from pytest_gpuperf.sass.graph import entry_of, terminator

MOST_TRIPS = (1 << 31) - 1  # that a count can be


@irdl_attr_definition
class Numbers(Data[tuple[int, ...]]):
    name = "nest.numbers"

    @classmethod
    def parse_parameter(cls, parser: AttrParser) -> tuple[int, ...]:
        return tuple(parser.parse_comma_separated_list(parser.Delimiter.ANGLE, parser.parse_integer))

    def print_parameter(self, printer: Printer) -> None:
        printer.print_string(f"<{', '.join(map(str, self.data))}>")


def numbers(op: Operation, name: str) -> tuple[int, ...]:
    found = op.attributes[name]
    assert isinstance(found, Numbers)
    return found.data


@irdl_op_definition
class Sum(SassOp):
    """Its operands, taken as signed, times its `factors`, plus the last of those. It wraps at the result's width."""

    name = "nest.sum"


@irdl_op_definition
class Yield(SassOp):
    name = "nest.yield"
    traits = traits_def(IsTerminator())


class Nested(SassOp):
    region = region_def("single_block")

    @property
    def body(self) -> Block:
        return self.regions[0].block

    @property
    def steps(self) -> list[Operation]:
        return steps_of(self.body)

    @property
    def yielded(self) -> Sequence[Value]:
        """One for each result."""
        return tuple(terminator(self.body).operands)[: len(self.results)]


@irdl_op_definition
class Parallel(Nested):
    """Runs its region once for each index from `starts` up to `stops`, in any order. It is all that a kernel does."""

    name = "nest.parallel"

    @property
    def box(self) -> tuple[range, ...]:
        return tuple(map(range, numbers(self, "starts"), numbers(self, "stops")))


@irdl_op_definition
class When(Nested):
    """Runs its region if its operand is true. Otherwise its results are undefined."""

    name = "nest.when"


class Loop(Nested):
    """Each trip yields the values that the next one starts with. The last trip's are the results."""

    @property
    def initial(self) -> Sequence[Value]:
        return tuple(self.operands)[len(self.operands) - len(self.results) :]

    @property
    def carried(self) -> Sequence[Value]:
        return self.body.args[len(self.body.args) - len(self.results) :]


@irdl_op_definition
class Repeat(Loop):
    """Makes as many trips as its first operand says. Its region's first argument counts them from 0."""

    name = "nest.repeat"

    @property
    def count(self) -> Value:
        return self.operands[0]

    @property
    def index(self) -> Value:
        return self.body.args[0]


@irdl_op_definition
class While(Loop):
    """Makes one trip, and another whenever the last value that is yielded is true."""

    name = "nest.while"

    @property
    def goes_on(self) -> Value:
        return terminator(self.body).operands[-1]


NEST = Dialect("nest", [Sum, Yield, Parallel, When, Repeat, While], [Numbers])


def steps_of(block: Block) -> list[Operation]:
    """Without the terminator."""
    return list(block.ops)[:-1]


def volume(box: Sequence[range]) -> int:
    return math.prod(map(len, box))


def parallel_of(kernel: FuncOp) -> Parallel:
    return next(op for op in entry_of(kernel).ops if isinstance(op, Parallel))


def within(op: Operation) -> Iterator[Operation]:
    """It, and all that its region holds at any depth."""
    yield op
    for region in op.regions:
        for inner in region.block.ops:
            yield from within(inner)


def has_loop(ops: Iterable[Operation]) -> bool:
    """At any depth."""
    return any(isinstance(inner, Loop) for op in ops for inner in within(op))


def block_of(value: Value) -> Block | None:
    owner = value.owner
    return owner if isinstance(owner, Block) else owner.parent


def is_inside(value: Value, op: Nested) -> bool:
    block = block_of(value)
    while block is not None and block is not op.body:
        block = block.parent_block()
    return block is not None
