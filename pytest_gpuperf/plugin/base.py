"""The base that a run is judged against, if it has one."""

import argparse
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from functools import cached_property
from typing import TYPE_CHECKING

import pytest

from pytest_gpuperf.errors import InputError
from pytest_gpuperf.model.hardware import Hardware
from pytest_gpuperf.plugin.collection import Collection
from pytest_gpuperf.plugin.options import VALUE_OPTIONS
from pytest_gpuperf.settings import Settings

if TYPE_CHECKING:
    from pytest_gpuperf.baselines.base import Base
    from pytest_gpuperf.baselines.lookup import Lookup
    from pytest_gpuperf.revisions.base import BaseRevision


# These only select tests, or change how they are run and reported.
_HARMLESS_FLAGS = ("-v", "-q", "-x", "-s", "--verbose", "--quiet", "--lf", "--ff")
_HARMLESS_OPTIONS = ("-k", "-m", "-n", "-r", "--tb", "--color", "--deselect", "--maxfail", "--junitxml", "--basetemp")


@contextmanager
def _as_usage_error() -> Iterator[None]:
    try:
        yield
    except InputError as error:
        raise pytest.UsageError(f"--gpuperf-base: {error}") from None


def _shaping(arguments: Sequence[str], paths: Sequence[str]) -> list[str]:
    """Those that may change what a test builds, such as an option of the project's own conftest.py."""
    harmless = argparse.ArgumentParser(add_help=False, allow_abbrev=False, exit_on_error=False)
    harmless.add_argument(*_HARMLESS_FLAGS, action="store_true")
    harmless.add_argument(*_HARMLESS_OPTIONS, *VALUE_OPTIONS)
    with suppress(argparse.ArgumentError):  # as for several flags in one word, of which one is unknown
        arguments = harmless.parse_known_args(arguments)[1]
    return [word for word in arguments if word not in paths and not word.startswith("--gpuperf")]


class Bases:
    def __init__(self, config: pytest.Config, settings: Settings, collection: Collection) -> None:
        self._config, self._settings, self._collection = config, settings, collection
        self._revision: BaseRevision | None = None

    def check(self) -> None:
        """An unknown revision ends the run before the tests are collected."""
        if self._settings.base and not self._settings.base_folder:
            from pytest_gpuperf.revisions.base import BaseRevision

            with _as_usage_error():
                self._revision = BaseRevision(self._settings.base, self._settings, self._collection.lookup_in)

    @property
    def name(self) -> str | None:
        return self._revision.name if self._revision else self._settings.base

    @property
    def remarks(self) -> list[str]:
        if self._revision and self._revision.is_checked_out:
            return [f"The base, {self._revision.name}, is what is checked out, so today's code faced itself."]
        return []

    @cached_property
    def _stored(self) -> "Lookup | None":
        from pytest_gpuperf.baselines.store import Store

        settings = self._settings
        if settings.base_folder:
            return self._collection.lookup_in(Store(settings.base_folder, settings.root, settings.cache_dir))
        with _as_usage_error():
            return self._revision.committed() if self._revision else None

    @property
    def stored_hardware(self) -> dict[str, Hardware]:
        return self._stored.hardware if self._stored else {}

    def open(self, hardware: Sequence[Hardware], tell: Callable[[str], None]) -> dict[Hardware, "Base"]:
        """Once the tests are collected, as it may have to be built for them."""
        from pytest_gpuperf.baselines.base import Base

        if self._stored and self._settings.base_folder:
            return dict.fromkeys(hardware, Base(str(self.name), self._stored))
        if not (self._stored and self._revision):
            return {}
        from pytest_gpuperf.revisions.base import Suite

        collection, invocation = self._collection, self._config.invocation_params
        arguments = list(map(str, invocation.args))
        shaping = _shaping(arguments, self._config.args)
        suite = Suite(collection.selected_here, collection.children, invocation.dir, arguments, shaping)
        with _as_usage_error():
            return self._revision.bases(self._stored, hardware, suite, tell)
