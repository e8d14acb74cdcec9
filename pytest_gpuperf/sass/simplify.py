"""Folds constants and branches, and removes what nothing depends on. Every pass ends with this."""

from xdsl.dialects import cf
from xdsl.dialects.func import FuncOp
from xdsl.ir import Block, BlockArgument, Operation

from pytest_gpuperf.sass import dialect as sass
from pytest_gpuperf.sass.builder import Builder
from pytest_gpuperf.sass.dialect import Value, flag
from pytest_gpuperf.sass.folding import FOLDABLE, constant_of, fold
from pytest_gpuperf.sass.graph import (
    blocks_of,
    closure,
    edges_into,
    entry_of,
    erase,
    followers,
    incoming,
    sources,
    terminator,
)


def simplify(function: FuncOp) -> None:
    builder = Builder(entry_of(function))
    pending: list[Value] = [
        value
        for block in blocks_of(function)
        for value in (*block.args, *(op.results[0] for op in block.ops if type(op) in FOLDABLE))
    ]
    while True:
        _fold_values(builder, pending[::-1])
        if not _fold_branches(function):
            break
        pending = [argument for block in function.body.blocks for argument in block.args]
    remove_dead(function)


def _fold_values(builder: Builder, pending: list[Value]) -> None:
    while pending:
        value = pending.pop()
        owner, result = value.owner, None
        if not value.first_use:
            continue
        if isinstance(value, BlockArgument):
            others = set(incoming(value)) - {value}
            result = others.pop() if len(others) == 1 else None
        elif isinstance(owner, Operation) and type(owner) in FOLDABLE:
            folded = fold(type(owner), tuple(owner.operands), value.type, owner.properties or owner.attributes)
            result = builder.constant(folded, value.type) if isinstance(folded, int) else folded
        if result is not None:
            pending += followers(value)
            value.replace_all_uses_with(result)


def _fold_branches(function: FuncOp) -> bool:
    """Whether any was decided."""
    changed = False
    for block in function.body.blocks:
        branch = terminator(block)
        if isinstance(branch, cf.ConditionalBranchOp) and (taken := constant_of(branch.cond)) is not None:
            block.add_op(cf.BranchOp(branch.then_block if taken else branch.else_block))
            erase(branch)
            changed = True
    if changed:
        reached = set(blocks_of(function))
        for block in [block for block in function.body.blocks if block not in reached]:
            for op in list(block.ops):
                erase(op)
            function.body.detach_block(block)
    return changed


def _is_needed(op: Operation) -> bool:
    return isinstance(op, cf.ConditionalBranchOp) or (isinstance(op, sass.Effect) and not flag(op, "removable"))


def remove_dead(function: FuncOp) -> None:
    blocks = list(function.body.blocks)
    ops = [op for block in blocks for op in block.ops]
    live = closure((operand for op in ops if _is_needed(op) for operand in op.operands), sources)
    for op in ops:
        if op.results and not _is_needed(op) and live.isdisjoint(op.results):
            erase(op)
    for block in blocks[1:]:
        _keep_arguments(block, live)


def _keep_arguments(block: Block, live: set[Value]) -> None:
    kept = [argument.index for argument in block.args if argument in live]
    if len(kept) < len(block.args):
        for edge in edges_into(block):
            edge.operands = [edge.operands[index] for index in kept]
        for argument in [argument for argument in reversed(block.args) if argument not in live]:
            block.erase_arg(argument, safe_erase=False)
