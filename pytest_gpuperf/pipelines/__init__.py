"""Pipelines turn launches into programs."""

from pytest_gpuperf.pipelines.lift import Lift
from pytest_gpuperf.pipelines.protocol import Pipeline
from pytest_gpuperf.pipelines.specialize import Specialize
from pytest_gpuperf.pipelines.vendor import Vendor

VENDOR = "vendor"
OPTIMIZED = "optimized"
_NAMED: dict[str, Pipeline] = {VENDOR: Vendor(), "lift": Lift(), "lift-unoptimized": Lift(optimizes=False)}


def pipeline_named(name: str) -> Pipeline:
    """Pipelines that compare equal give the same build."""
    return _NAMED.get(name, Specialize())
