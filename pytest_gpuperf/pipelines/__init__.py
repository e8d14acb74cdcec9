"""Pipelines turn launches into programs."""

from collections.abc import Mapping
from typing import Any

from pytest_gpuperf.pipelines.lift import Lift
from pytest_gpuperf.pipelines.own import Own
from pytest_gpuperf.pipelines.protocol import Pipeline
from pytest_gpuperf.pipelines.specialize import Specialize
from pytest_gpuperf.pipelines.vendor import Vendor

VENDOR = "vendor"
OPTIMIZED = "optimized"
_NAMED: dict[str, Pipeline] = {VENDOR: Vendor(), "lift": Lift(), "lift-unoptimized": Lift(optimizes=False)}


def pipeline_named(name: str, own: Mapping[str, Any] | None = None) -> Pipeline:
    """Pipelines that compare equal give the same build."""
    if own and name in own:
        return Own(name, own[name])
    return _NAMED.get(name, Specialize())
