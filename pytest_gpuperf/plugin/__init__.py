"""The pytest plugin. Every pytest run imports this, so heavy imports wait until the fixture is used."""

import os
from typing import TYPE_CHECKING

import pytest

from pytest_gpuperf.children import KEEP_AUTOTUNING
from pytest_gpuperf.plugin import distribution, hooks, options
from pytest_gpuperf.plugin.collection import COLLECTION, Collection
from pytest_gpuperf.plugin.lifecycle import Lifecycle
from pytest_gpuperf.plugin.own_pipelines import with_own_pipelines
from pytest_gpuperf.plugin.reporting import Reporting
from pytest_gpuperf.plugin.session import Session
from pytest_gpuperf.plugin.share import FIRST_ENVIRONMENT, is_worker

if TYPE_CHECKING:
    from pytest_gpuperf.plugin.fixture import Gpuperf

_LIFECYCLE = pytest.StashKey[Lifecycle]()


def pytest_addhooks(pluginmanager: pytest.PytestPluginManager) -> None:
    pluginmanager.add_hookspecs(hooks)


def pytest_addoption(parser: pytest.Parser) -> None:
    options.declare(parser)


@pytest.hookimpl(tryfirst=True)
def pytest_load_initial_conftests(early_config: pytest.Config) -> None:
    early_config.stash[FIRST_ENVIRONMENT] = dict(os.environ)
    if options.names_a_base(early_config) and KEEP_AUTOTUNING not in os.environ:  # before any kernel is defined
        patch = pytest.MonkeyPatch()
        patch.setenv(KEEP_AUTOTUNING, "1")
        early_config.add_cleanup(patch.undo)


def pytest_configure(config: pytest.Config) -> None:
    settings = with_own_pipelines(config, options.read(config))
    collection = config.stash[COLLECTION] = Collection(config, settings)
    session = Session(config, settings, collection)
    lifecycle = config.stash[_LIFECYCLE] = Lifecycle(session)
    config.pluginmanager.register(collection, "gpuperf-collection")
    config.pluginmanager.register(session, "gpuperf-session")
    config.pluginmanager.register(lifecycle, "gpuperf-lifecycle")
    if is_worker(config):
        config.pluginmanager.register(distribution.Worker(config, session), "gpuperf-worker")
    else:
        controller = distribution.Controller(config, session)
        config.pluginmanager.register(controller, "gpuperf-controller")
        config.pluginmanager.register(Reporting(config, session, controller), "gpuperf-reporting")


@pytest.fixture
def gpuperf(request: pytest.FixtureRequest) -> "Gpuperf":
    """Checks a kernel launch; with --gpuperf, also times it and gates it on its baseline."""
    return request.config.stash[_LIFECYCLE].fixture_for(request)
