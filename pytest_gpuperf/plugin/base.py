"""The base that a run is judged against, if it has one."""

import argparse
import os
import shlex
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from functools import cached_property
from typing import TYPE_CHECKING

import pytest

from pytest_gpuperf.errors import InputError
from pytest_gpuperf.model.hardware import Hardware
from pytest_gpuperf.plugin.collection import Collection
from pytest_gpuperf.plugin.options import VALUE_OPTIONS
from pytest_gpuperf.plugin.share import FIRST_ENVIRONMENT, Share
from pytest_gpuperf.settings import Settings

if TYPE_CHECKING:
    from pytest_gpuperf.baselines.base import Base
    from pytest_gpuperf.baselines.lookup import Lookup
    from pytest_gpuperf.revisions.opening import BaseCommit, TodaysRun


# These only select tests, or change how they are run and reported.
_HARMLESS_FLAGS = ("-v", "-q", "-x", "-s", "--verbose", "--quiet", "--lf", "--ff")
_HARMLESS_OPTIONS = ("-k", "-m", "-n", "-r", "--tb", "--color", "--deselect", "--maxfail", "--junitxml", "--basetemp")


@contextmanager
def _as_usage_error() -> Iterator[None]:
    try:
        yield
    except InputError as error:
        raise pytest.UsageError(f"--gpuperf-base: {error}") from None


def _build_arguments(arguments: Sequence[str], paths: Sequence[str]) -> list[str]:
    """Those that may change what a test builds, such as an option of the project's own conftest.py."""
    harmless = argparse.ArgumentParser(add_help=False, allow_abbrev=False, exit_on_error=False)
    harmless.add_argument(*_HARMLESS_FLAGS, action="store_true")
    harmless.add_argument(*_HARMLESS_OPTIONS, *VALUE_OPTIONS)
    with suppress(argparse.ArgumentError):  # as for several flags in one word, of which one is unknown
        arguments = harmless.parse_known_args(arguments)[1]
    return [word for word in arguments if word not in paths and not word.startswith("--gpuperf")]


class BaseOption:
    def __init__(self, config: pytest.Config, settings: Settings, collection: Collection) -> None:
        self._config, self._settings, self._collection = config, settings, collection
        self._commit: BaseCommit | None = None

    def check(self) -> None:
        """An unknown revision ends the run before the tests are collected."""
        if self._settings.base and not self._settings.base_folder:
            from pytest_gpuperf.revisions.opening import BaseCommit

            with _as_usage_error():
                self._commit = BaseCommit(self._settings.base, self._settings, self._collection.lookup_in)

    @property
    def name(self) -> str | None:
        return self._commit.name if self._commit else self._settings.base

    def remarks(self, *, is_all_unchanged: bool) -> list[str]:
        doubt = self._commit.doubt(is_all_unchanged=is_all_unchanged) if self._commit else None
        return [doubt] if doubt else []

    @cached_property
    def _stored(self) -> "Lookup | None":
        from pytest_gpuperf.baselines.store import Store

        settings = self._settings
        if settings.base_folder:
            return self._collection.lookup_in(Store(settings.base_folder, settings.root, settings.cache_dir))
        with _as_usage_error():
            return self._commit.committed() if self._commit else None

    @property
    def stored_hardware(self) -> dict[str, Hardware]:
        return self._stored.hardware if self._stored else {}

    def open(
        self, hardware: Sequence[Hardware], own: "Lookup", before_building: Callable[[str], None]
    ) -> "Base | None":
        """Once the tests are collected, as it may have to be built for them. `own` has the checkout's baselines."""
        from pytest_gpuperf.baselines.base import Base

        if self._stored is None:
            return None
        if self._commit is None:
            return Base(str(self.name), [self._stored])
        with _as_usage_error():
            return self._commit.open(self._stored, self._todays_run(hardware, own, before_building))

    def _todays_run(
        self, hardware: Sequence[Hardware], own: "Lookup", before_building: Callable[[str], None]
    ) -> "TodaysRun":
        from pytest_gpuperf.revisions.aside import Invocation
        from pytest_gpuperf.revisions.opening import TodaysRun

        config, share = self._config, Share.of(self._config)
        environment = share.first_environment or config.stash.get(FIRST_ENVIRONMENT, dict(os.environ))
        arguments = list(map(str, config.invocation_params.args))
        added = shlex.split(environment.get("PYTEST_ADDOPTS", ""))
        return TodaysRun(
            tests=self._collection.selected_here,
            children=self._collection.children,
            hardware=hardware,
            baselines=own,
            invocation=Invocation(config.invocation_params.dir, environment),
            arguments=arguments,
            build_arguments=_build_arguments([*added, *arguments], config.args),
            gpu_slot=share.slot,
            shared_id=getattr(config, "workerinput", {}).get("testrunuid"),
            before_building=before_building,
        )
