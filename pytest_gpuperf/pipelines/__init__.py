"""Pipelines turn launches into programs."""

from pytest_gpuperf.pipelines.protocol import Pipeline
from pytest_gpuperf.pipelines.specialize import Specialize
from pytest_gpuperf.pipelines.vendor import Vendor

VENDOR = "vendor"
OPTIMIZED = "optimized"


def pipeline_named(name: str) -> Pipeline:
    """Pipelines that compare equal give the same build."""
    return Vendor() if name == VENDOR else Specialize()
