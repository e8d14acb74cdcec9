"""What the passes share."""

from abc import abstractmethod
from dataclasses import dataclass

from xdsl.context import Context
from xdsl.dialects.builtin import ModuleOp
from xdsl.dialects.func import FuncOp
from xdsl.passes import ModulePass

from pytest_gpuperf.model.facts import LaunchFacts
from pytest_gpuperf.sass.builder import Builder
from pytest_gpuperf.sass.graph import entry_of, kernels
from pytest_gpuperf.sass.simplify import simplify


@dataclass(frozen=True)
class KernelPass(ModulePass):
    launches: tuple[tuple[str, LaunchFacts], ...] = ()  # by the kernel's symbol

    def apply(self, ctx: Context, op: ModuleOp) -> None:
        for function in kernels(op):
            launch = dict(self.launches).get(function.sym_name.data, LaunchFacts())
            if self.rewrite(function, Builder(entry_of(function)), launch):
                simplify(function)

    @abstractmethod
    def rewrite(self, function: FuncOp, builder: Builder, launch: LaunchFacts) -> bool:
        """Whether it may have left something to fold or remove."""
