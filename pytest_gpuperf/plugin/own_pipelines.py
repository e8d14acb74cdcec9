"""Gathers users' pipelines from the hook and the ini file."""

from collections.abc import Iterator, Mapping
from dataclasses import replace
from typing import Any

import pytest

from pytest_gpuperf.errors import InputError
from pytest_gpuperf.settings import PIPELINES, Command, Settings, check_pipeline_name, find_program, parse_command

KEY = "gpuperf_pipeline_commands"


def _declared(config: pytest.Config, settings: Settings) -> Iterator[tuple[str, Any]]:
    try:
        yield from (parse_command(line, settings.options_dir) for line in config.getini(KEY))
    except (InputError, TypeError) as error:
        raise InputError(f"the ini key {KEY}: {error}") from None
    for given in config.hook.pytest_gpuperf_pipelines(config=config):
        if not isinstance(given, Mapping) or not all(map(callable, given.values())):
            raise InputError(f"pytest_gpuperf_pipelines must return a dict from names to functions, not {given!r}")
        yield from ((check_pipeline_name(name), function) for name, function in given.items())


def _located(name: str, command: Command) -> Command:
    """Its run starts in a temporary folder."""
    program = command.program.replace("{root}", str(command.root))
    try:
        return replace(command, program=find_program(program, command.root))
    except InputError as error:
        raise InputError(f"the pipeline {name}: {error}") from None


def with_own_pipelines(config: pytest.Config, settings: Settings) -> Settings:
    """Those that the run does not name may lack their programs."""
    try:
        known: dict[str, Any] = {}
        for name, pipeline in _declared(config, settings):
            if known.setdefault(name, pipeline) != pipeline:
                raise InputError(f"there are two pipelines called {name}")
        if unknown := [name for name in settings.pipelines if name not in (*PIPELINES, *known)]:
            raise InputError(
                f"--gpuperf-pipelines: {unknown[0]!r} is not one of {', '.join((*PIPELINES, *known))}. Your own come "
                f"from the ini key {KEY}, or from pytest_gpuperf_pipelines in the topmost conftest.py"
            )
        named = {name: pipeline for name, pipeline in known.items() if name in settings.pipelines}
        return replace(
            settings, own_pipelines={n: _located(n, p) if isinstance(p, Command) else p for n, p in named.items()}
        )
    except InputError as error:
        raise pytest.UsageError(str(error)) from None
