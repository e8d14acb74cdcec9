"""A function's blocks and edges. Only `cf.br` passes arguments, so each edge into a join has a block of its own."""

from collections.abc import Callable, Hashable, Iterable, Iterator, Sequence
from typing import TypeVar

from xdsl.dialects import cf
from xdsl.dialects.builtin import ModuleOp
from xdsl.dialects.func import FuncOp
from xdsl.ir import Block, BlockArgument, Operation

from pytest_gpuperf.sass.dialect import Value

Node = TypeVar("Node", bound=Hashable)


def kernels(module: ModuleOp) -> list[FuncOp]:
    return [op for op in module.ops if isinstance(op, FuncOp)]


def entry_of(function: FuncOp) -> Block:
    return function.body.blocks[0]


def reverse_post_order(start: Node, following: Callable[[Node], Iterable[Node]]) -> list[Node]:
    """What can be reached, each node after those that dominate it. Among branches, the last named comes first."""
    order, seen, stack = [], {start}, [(start, iter(following(start)))]
    while stack:
        node = next((node for node in stack[-1][1] if node not in seen), None)
        if node is None:
            order.append(stack.pop()[0])
        else:
            seen.add(node)
            stack.append((node, iter(following(node))))
    return order[::-1]


def terminator(block: Block) -> Operation:
    assert block.last_op
    return block.last_op


def successors(block: Block) -> Sequence[Block]:
    return terminator(block).successors


def blocks_of(function: FuncOp) -> list[Block]:
    return reverse_post_order(entry_of(function), successors)


def operations(function: FuncOp) -> list[Operation]:
    """Each after those that give its operands."""
    return [op for block in blocks_of(function) for op in block.ops]


def edges_into(block: Block) -> list[Operation]:
    return [use.operation for use in block.uses]


def incoming(argument: BlockArgument) -> list[Value]:
    return [edge.operands[argument.index] for edge in edges_into(argument.block)]


def sources(value: Value) -> Sequence[Value]:
    """What it is computed from."""
    if isinstance(value, BlockArgument):
        return incoming(value)
    return value.owner.operands if isinstance(value.owner, Operation) else ()


def followers(value: Value) -> Iterator[Value]:
    """What is computed from it."""
    for use in value.uses:
        op = use.operation
        yield from [op.successor.args[use.index]] if isinstance(op, cf.BranchOp) else op.results


def closure(starts: Iterable[Node], step: Callable[[Node], Iterable[Node]]) -> set[Node]:
    found = set(starts)
    pending = list(found)
    while pending:
        for node in step(pending.pop()):
            if node not in found:
                found.add(node)
                pending.append(node)
    return found


def loops(function: FuncOp) -> dict[Block, set[Block]]:
    """The blocks of each loop, by the block that jumps back. A loop with several entries takes in more than it is."""
    position = {block: index for index, block in enumerate(blocks_of(function))}

    def body(latch: Block, header: Block) -> set[Block]:
        def earlier(block: Block) -> list[Block]:
            return [] if block is header else [b for b in block.predecessors() if position[b] >= position[header]]

        return closure([latch], earlier)

    return {b: body(b, header) for b in position for header in successors(b) if position[header] <= position[b]}


def erase(op: Operation) -> None:
    """Whatever still uses its results must be erased too."""
    assert op.parent
    op.parent.detach_op(op)
    op.drop_all_references()
