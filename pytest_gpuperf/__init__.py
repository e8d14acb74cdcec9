"""Check GPU kernels, time them, and fail the build on a regression.

PYTEST_DONT_REWRITE, or pytest warns that the `gpuperf` command has imported this before it.
"""

from importlib import import_module
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from pytest_gpuperf.errors import GpuperfError
    from pytest_gpuperf.pipelines.public import Pipeline, PipelineJob, PipelineLaunch
    from pytest_gpuperf.plugin.fixture import Gpuperf, Result
    from pytest_gpuperf.stats import Comparison, compare_samples
    from pytest_gpuperf.workload.arrays import InOut, Out, Scratch
    from pytest_gpuperf.workload.function import Function
    from pytest_gpuperf.workload.graph import as_graph
    from pytest_gpuperf.workload.kernel import Kernel, Launch
    from pytest_gpuperf.workload.tunable import Tunable
    from pytest_gpuperf.workload.views import At, TensorMap

__all__ = [
    "At",
    "Comparison",
    "Function",
    "Gpuperf",
    "GpuperfError",
    "InOut",
    "Kernel",
    "Launch",
    "Out",
    "Pipeline",
    "PipelineJob",
    "PipelineLaunch",
    "Result",
    "Scratch",
    "TensorMap",
    "Tunable",
    "as_graph",
    "compare_samples",
]

# pytest imports this package in every run, so NumPy and SciPy wait until a name is asked for.
_HOMES = {
    "At": "workload.views",
    "Comparison": "stats",
    "Function": "workload.function",
    "Gpuperf": "plugin.fixture",
    "GpuperfError": "errors",
    "InOut": "workload.arrays",
    "Kernel": "workload.kernel",
    "Launch": "workload.kernel",
    "Out": "workload.arrays",
    "Pipeline": "pipelines.public",
    "PipelineJob": "pipelines.public",
    "PipelineLaunch": "pipelines.public",
    "Result": "plugin.fixture",
    "Scratch": "workload.arrays",
    "TensorMap": "workload.views",
    "Tunable": "workload.tunable",
    "as_graph": "workload.graph",
    "compare_samples": "stats",
}

if not TYPE_CHECKING:

    def __getattr__(name: str) -> object:
        if name not in _HOMES:
            raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
        return getattr(import_module(f"{__name__}.{_HOMES[name]}"), name)
