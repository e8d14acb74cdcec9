"""Turns registers into SSA values."""

from dataclasses import dataclass, field

from xdsl.dialects.builtin import i1, i32
from xdsl.ir import Attribute, Block

from pytest_gpuperf.sass.builder import Builder
from pytest_gpuperf.sass.dialect import Value


@dataclass(eq=False)
class Join:
    """A block that is reached in several ways. It gets an argument for each register that is asked of it."""

    block: Block
    edges: list[tuple[Block, "Registers"]] = field(default_factory=list)
    arguments: dict[str, Value] = field(default_factory=dict)

    def argument(self, name: str) -> Value:
        if name not in self.arguments:
            self.arguments[name] = self.block.insert_arg(type_of(name), len(self.block.args))
        return self.arguments[name]


def type_of(name: str) -> Attribute:
    return i1 if name.startswith(("P", "UP")) else i32


@dataclass
class Registers:
    """At one point of the code. A register not in `values` comes from `origin`, or was never written."""

    values: dict[str, Value | Join]
    origin: Join | None = None

    def copy(self) -> "Registers":
        return Registers(dict(self.values), self.origin)

    def source(self, name: str) -> Value | Join | None:
        return self.values.get(name, self.origin)

    def read(self, name: str, builder: Builder) -> Value:
        source = self.source(name)
        if isinstance(source, Join):
            return source.argument(name)
        return builder.constant(0, type_of(name)) if source is None else source


def merged(join: Join, *, is_complete: bool) -> Registers:
    """At the start of a join. While edges are still to come, as in a loop, anything may change on them."""
    first, *others = (registers for _, registers in join.edges)
    if not is_complete:
        return Registers({}, join)
    origin = first.origin if all(other.origin is first.origin for other in others) else join
    values: dict[str, Value | Join] = {}
    for name in first.values.keys() | {name for other in others for name in other.values}:
        source = first.source(name)
        values[name] = source if source is not None and all(other.source(name) is source for other in others) else join
    return Registers(values, origin)


def passed_values(joins: list[Join], builder: Builder) -> dict[Block, list[Value]]:
    """What each edge hands to its join. Looking that up may give earlier joins more arguments."""
    passed: dict[Block, list[Value]] = {edge: [] for join in joins for edge, _ in join.edges}
    while unfinished := [join for join in reversed(joins) if len(passed[join.edges[0][0]]) < len(join.arguments)]:
        for join in unfinished:
            names = list(join.arguments)
            for edge, registers in join.edges:
                passed[edge] += [registers.read(name, builder) for name in names[len(passed[edge]) :]]
    return passed
