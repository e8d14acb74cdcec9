"""Writes a launch's scalars and geometry in as constants."""

from dataclasses import dataclass

from xdsl.dialects.builtin import DenseArrayBase, i32
from xdsl.dialects.func import FuncOp
from xdsl.ir import Operation

from pytest_gpuperf.model.facts import Constant, LaunchFacts
from pytest_gpuperf.sass import dialect as sass
from pytest_gpuperf.sass.builder import Builder
from pytest_gpuperf.sass.dialect import Value, flag, text, width
from pytest_gpuperf.sass.folding import constant_of
from pytest_gpuperf.sass.graph import entry_of, operations
from pytest_gpuperf.sass.passes.base import KernelPass


def _fold_parameter(builder: Builder, argument: Value, constant: Constant) -> None:
    if argument.type != sass.AGGREGATE:
        argument.replace_all_uses_with(builder.constant(int.from_bytes(constant.data, "little"), argument.type))
        return
    for load in [use.operation for use in argument.uses]:
        result, start = load.results[0], constant_of(load.operands[1])
        if start is not None and (field := constant.bytes_at(start, width(result.type) // 8)):
            result.replace_all_uses_with(builder.constant(int.from_bytes(field, "little"), result.type))


def _fold_geometry(builder: Builder, op: Operation, launch: LaunchFacts) -> None:
    name, _, axis = text(op, "register").partition(".")
    sizes = launch.block if name in ("tid", "ntid") else launch.grid if name in ("ctaid", "nctaid") else None
    if sizes is None:
        return
    size = sizes["xyz".index(axis)]
    if name.startswith("n") or size == 1:
        op.results[0].replace_all_uses_with(builder.constant(size if name.startswith("n") else 0))
    else:
        op.attributes |= sass.attributes(limit=size)


@dataclass(frozen=True)
class FoldLaunch(KernelPass):
    name = "fold-launch"

    def rewrite(self, function: FuncOp, builder: Builder, launch: LaunchFacts) -> bool:
        for constant in launch.constants:
            _fold_parameter(builder, entry_of(function).args[constant.position], constant)
        for op in operations(function):
            if isinstance(op, sass.Special):
                _fold_geometry(builder, op, launch)
        if launch.max_threads and not flag(function, "max_threads"):
            function.attributes["max_threads"] = DenseArrayBase.from_list(i32, [launch.max_threads, 1, 1])
        return True
