"""What the tests of one run share, and what happens around each of them."""

from collections.abc import Generator
from dataclasses import asdict
from functools import cached_property
from typing import TYPE_CHECKING

import pytest

from pytest_gpuperf.errors import CompilerMissingError, GpuperfError, InputError, NoGpuError
from pytest_gpuperf.plugin.collection import Collection
from pytest_gpuperf.settings import Settings

if TYPE_CHECKING:
    from pytest_gpuperf.baselines.lookup import Lookup
    from pytest_gpuperf.devices.protocol import Device
    from pytest_gpuperf.gate import Gate
    from pytest_gpuperf.plugin.fixture import Gpuperf
    from pytest_gpuperf.plugin.ledger import Ledger

_LEDGER: "pytest.StashKey[Ledger]" = pytest.StashKey()


class Session:
    def __init__(self, config: pytest.Config, settings: Settings, collection: Collection) -> None:
        self._config, self.settings, self.collection = config, settings, collection
        self._no_gpu_reason = "--gpuperf-device=cpu was given"
        self._has_failed = False  # the running test, as a subtest can without raising

    @cached_property
    def lookup(self) -> "Lookup":
        from pytest_gpuperf.baselines.lookup import Lookup
        from pytest_gpuperf.baselines.store import Store

        return Lookup(Store(self.settings.baselines), self.collection.seen, self.collection.is_gone)

    def _open_device(self) -> "Device | None":
        from pytest_gpuperf.devices import gpu

        if self.settings.device == "cpu":
            return None
        try:
            device = gpu.open_gpu()
        except NoGpuError as error:
            if self.settings.device == "gpu":
                raise pytest.UsageError(f"--gpuperf-device=gpu, but no GPU can be used: {error}") from None
            self._no_gpu_reason = str(error)
            return None
        self._config.add_cleanup(device.close)
        return device

    @cached_property
    def gate(self) -> "Gate":
        from pytest_gpuperf.gate import Gate

        gate = Gate(self.settings, self.lookup, self._open_device())
        try:
            gate.check_against()
        except InputError as error:
            raise pytest.UsageError(f"--gpuperf-against: {error}") from None
        return gate

    def fixture_for(self, request: pytest.FixtureRequest) -> "Gpuperf":
        from pytest_gpuperf.plugin.fixture import Gpuperf
        from pytest_gpuperf.plugin.ledger import Ledger

        gate = self.gate
        no_gpu = (
            None
            if gate.device
            else f"No GPU, so numerics were not checked and nothing was timed: {self._no_gpu_reason}"
        )
        ledger = request.node.stash[_LEDGER] = Ledger(request.node.nodeid, gate, no_gpu)
        return Gpuperf(request, gate, ledger, max(1, self.collection.selected))

    @pytest.hookimpl(tryfirst=True)
    def pytest_runtestloop(self) -> None:
        """A device or a baseline that was asked for and is not there ends the run before any test."""
        if self._config.getoption("collectonly") or hasattr(self._config, "workerinput"):
            return
        distributes = self._config.pluginmanager.has_plugin("dsession")
        if distributes and self.settings.prune:
            raise pytest.UsageError("--gpuperf-prune must see every test itself: run it with -n 0")
        if (self.collection.selected or distributes) and (self.settings.device == "gpu" or self.settings.against):
            _ = self.gate

    @pytest.hookimpl(wrapper=True)
    def pytest_runtest_setup(self, item: pytest.Item) -> Generator[None, None, None]:
        try:
            return (yield)
        except GpuperfError as error:
            failure = self._plain_failure(item, error)
        raise failure

    @pytest.hookimpl(wrapper=True)
    def pytest_runtest_call(self, item: pytest.Item) -> Generator[None, None, None]:
        ledger, self._has_failed = item.stash.get(_LEDGER, None), False
        try:
            try:
                yield
            except pytest.skip.Exception:
                if ledger and ledger.skipped_for_output and not self._has_failed:
                    ledger.store(is_complete=False)
                raise
            if ledger and not self._has_failed:
                ledger.store(is_complete=True)
        except GpuperfError as error:
            failure = self._plain_failure(item, error)
        else:
            if ledger and ledger.reports and ledger.no_gpu and not self.settings.gating:
                raise pytest.skip.Exception(f"Only compiled. {ledger.no_gpu}", _use_item_location=True)
            return
        raise failure

    def pytest_runtest_logreport(self, report: pytest.TestReport) -> None:
        self._has_failed |= report.failed

    def _plain_failure(self, item: pytest.Item, error: GpuperfError) -> BaseException:
        """A user's mistake shows its message, and no traceback of ours."""
        if isinstance(error, CompilerMissingError) and not self.settings.strict:
            return pytest.skip.Exception(str(error), _use_item_location=True)
        if ledger := item.stash.get(_LEDGER, None):
            ledger.add_invalid(str(error))
        return pytest.fail.Exception(str(error), pytrace=False)

    @pytest.hookimpl(wrapper=True)
    def pytest_runtest_makereport(
        self, item: pytest.Item, call: pytest.CallInfo[None]
    ) -> Generator[None, pytest.TestReport, pytest.TestReport]:
        report = yield
        if call.when == "teardown" and (ledger := item.stash.get(_LEDGER, None)):
            del item.stash[_LEDGER]
            # As plain data on the report, so that it also arrives from a pytest-xdist worker.
            vars(report)["gpuperf"] = {
                "calls": list(map(asdict, ledger.final_reports())),
                "no_gpu": ledger.no_gpu,
            }
        return report
