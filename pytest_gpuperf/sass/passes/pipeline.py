"""The passes, in their order."""

from collections.abc import Iterable, Mapping

from xdsl.context import Context
from xdsl.dialects.builtin import ModuleOp

from pytest_gpuperf.model.facts import LaunchFacts
from pytest_gpuperf.sass.passes.aliasing import MarkAliasing
from pytest_gpuperf.sass.passes.base import KernelPass
from pytest_gpuperf.sass.passes.launch import FoldLaunch
from pytest_gpuperf.sass.passes.pointers import RecoverPointers
from pytest_gpuperf.sass.passes.wide import RecoverWide
from pytest_gpuperf.sass.passes.widen import WidenLoads

PASSES: tuple[type[KernelPass], ...] = (RecoverWide, FoldLaunch, RecoverPointers, MarkAliasing, WidenLoads)


def run_passes(
    module: ModuleOp, launches: Mapping[str, LaunchFacts], passes: Iterable[type[KernelPass]] = PASSES
) -> None:
    for kind in passes:
        kind(tuple(launches.items())).apply(Context(), module)
