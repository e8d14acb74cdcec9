"""The passes, in their order."""

from collections.abc import Iterable, Mapping

from xdsl.context import Context
from xdsl.dialects.builtin import ModuleOp

from pytest_gpuperf.model.facts import LaunchFacts
from pytest_gpuperf.sass.passes.aliasing import MarkAliasing
from pytest_gpuperf.sass.passes.base import KernelPass
from pytest_gpuperf.sass.passes.division import FoldDivision
from pytest_gpuperf.sass.passes.launch import FoldLaunch
from pytest_gpuperf.sass.passes.pointers import RecoverPointers
from pytest_gpuperf.sass.passes.wide import RecoverWide
from pytest_gpuperf.sass.passes.widen import WidenLoads

# These leave each access as the vendor wrote it, which is where restructuring starts from.
RECOVERY: tuple[type[KernelPass], ...] = (RecoverWide, FoldLaunch, FoldDivision, RecoverPointers, MarkAliasing)
PASSES: tuple[type[KernelPass], ...] = (*RECOVERY, WidenLoads)


def run_passes(
    module: ModuleOp, launches: Mapping[str, LaunchFacts], passes: Iterable[type[KernelPass]] = PASSES
) -> None:
    for kind in passes:
        kind(tuple(launches.items())).apply(Context(), module)
