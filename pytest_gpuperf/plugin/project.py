"""The project in the current folder, for the `gpuperf` command."""

from collections.abc import Sequence
from pathlib import Path

import pytest

from pytest_gpuperf.errors import InputError
from pytest_gpuperf.plugin import options
from pytest_gpuperf.settings import Settings


class _Reader:
    """Takes pytest's place once it has found and read its configuration."""

    settings: Settings | None = None

    def pytest_load_initial_conftests(self, parser: pytest.Parser, args: list[str]) -> None:
        """`addopts` may hold options that only a conftest.py or another plugin knows."""
        options.drop_unknown_options(parser, args)

    @pytest.hookimpl(tryfirst=True)
    def pytest_cmdline_main(self, config: pytest.Config) -> int:
        self.settings = options.read(config)
        return 0


def run_export(folder: Path, arguments: list[str]) -> int:
    """Today's source is built and gated afresh: a baseline may hold older code that was as fast."""
    return int(pytest.main([f"--gpuperf-export={folder}", *arguments]))


def project_settings(baselines: Path | None, arguments: Sequence[str] = ()) -> Settings:
    """`arguments` are more of pytest's, which may choose the root directory and set options."""
    reader = _Reader()
    # A conftest.py can take long to import, and some plugins erase their last results as pytest starts.
    alone = ["--noconftest", "--capture=no", "--disable-plugin-autoload", "-o", "required_plugins=", "-p", "gpuperf"]
    given = [f"--gpuperf-baselines={baselines}"] if baselines else []
    pytest.main([*alone, *given, *arguments], plugins=[reader])
    if reader.settings is None:
        raise InputError("pytest cannot read this project's configuration, for the reason above")
    return reader.settings
