"""The hooks that a conftest.py or a plugin can implement."""

from collections.abc import Mapping
from typing import TYPE_CHECKING

import pytest

if TYPE_CHECKING:
    from pytest_gpuperf.pipelines.public import Pipeline


def pytest_gpuperf_pipelines(config: pytest.Config) -> "Mapping[str, Pipeline] | None":
    """Return pipelines by name. They are built, and gate, once --gpuperf-pipelines names them."""
