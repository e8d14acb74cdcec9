"""Pipelines turn launches into programs."""

from collections.abc import Mapping
from typing import Any

from pytest_gpuperf.pipelines.protocol import Pipeline
from pytest_gpuperf.pipelines.vendor import Vendor

VENDOR = "vendor"
OPTIMIZED = "optimized"
LIFTS = ("lift", "lift-unoptimized")


def pipeline_named(name: str, own: Mapping[str, Any] | None = None) -> Pipeline:
    """Pipelines that compare equal give the same build. Each is imported only by a run that builds with it."""
    if own and name in own:
        from pytest_gpuperf.pipelines.own import Own

        return Own(name, own[name])
    if name == VENDOR:
        return Vendor()
    if name in LIFTS:
        from pytest_gpuperf.pipelines.lift import Lift

        return Lift(optimizes=name == "lift")
    if name == OPTIMIZED:
        from pytest_gpuperf.pipelines.optimized import Optimized

        return Optimized()
    from pytest_gpuperf.pipelines.specialize import Specialize

    return Specialize()
