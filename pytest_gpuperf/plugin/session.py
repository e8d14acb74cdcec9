"""What the tests of one run share, and what happens around each of them."""

import os
from collections.abc import Generator
from contextlib import suppress
from dataclasses import asdict
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Literal, TextIO

import pytest

from pytest_gpuperf.errors import CompilerMissingError, GpuperfError, InputError, LiftError, NoGpuError
from pytest_gpuperf.plugin.collection import POSITION, TEST_ID, Collection
from pytest_gpuperf.plugin.progress import Progress
from pytest_gpuperf.plugin.share import Share, is_worker
from pytest_gpuperf.settings import Settings

if TYPE_CHECKING:
    from pytest_gpuperf.baselines.lookup import Lookup
    from pytest_gpuperf.devices.cpu.device import Cpu
    from pytest_gpuperf.devices.process import Worker
    from pytest_gpuperf.devices.protocol import Device, GpuDevice
    from pytest_gpuperf.gate.run import Gate
    from pytest_gpuperf.plugin.call_log import CallLog
    from pytest_gpuperf.plugin.fixture import Gpuperf
    from pytest_gpuperf.plugin.tuning import Tuning

_CALL_LOG: "pytest.StashKey[CallLog]" = pytest.StashKey()


class Session:
    def __init__(self, config: pytest.Config, settings: Settings, collection: Collection) -> None:
        self._config, self.settings, self.collection = config, settings, collection
        self._no_gpu_reason = "--gpuperf-device=cpu was given"
        self._no_cpu_reason = ""
        self._has_failed = False  # the running test, as a subtest can without raising
        self._ending: Literal["complete", "cut short"] | None = None  # of the running test's body, if it held
        self._gpu: GpuDevice | None = None
        self._share = Share.of(config)
        self._started: Worker | None = None
        self._was_interrupted = False
        self._usage_error: str | None = None
        self._stderr: TextIO | None = None
        self._tuning: Tuning | None = None
        self.runs_elsewhere = False  # whether any worker is on another machine

    @cached_property
    def lookup(self) -> "Lookup":
        from pytest_gpuperf.baselines.lookup import Lookup
        from pytest_gpuperf.baselines.store import Snapshot, Store

        sent = self._share.baselines
        store = Snapshot(Path(sent[0]), sent[1]) if sent else Store(self.settings.baselines)
        return Lookup(store, self.collection.seen, self.collection.is_gone)

    @property
    def _distributes(self) -> bool:
        return self._config.pluginmanager.has_plugin("dsession")

    @property
    def _needs_gpu(self) -> str | None:
        """The option that does."""
        if self.settings.device == "gpu":
            return "--gpuperf-device=gpu"
        return "--gpuperf-tune" if self.settings.tune else None

    def pytest_sessionstart(self) -> None:
        """A GPU's worker takes a second to start, which can pass while the tests are collected."""
        with suppress(OSError):
            self._stderr = os.fdopen(os.dup(2), "w")  # as it is now, while pytest captures nothing
            self._config.add_cleanup(self._stderr.close)
        idle = self._distributes or self._config.getoption("collectonly") or self.settings.device == "cpu"
        if self.settings.gating and not idle:
            from pytest_gpuperf.devices import process

            with suppress(NoGpuError):
                self._started = process.start_worker()
                self._config.add_cleanup(self._stop_unused_worker)

    def _stop_unused_worker(self) -> None:
        if self._started:
            self._started.stop()
        self._started = None

    def _tell(self, line: str) -> None:
        print(f"\ngpuperf: {line}", file=self._stderr, flush=True)

    @pytest.hookimpl(tryfirst=True)
    def pytest_keyboard_interrupt(self, excinfo: pytest.ExceptionInfo[BaseException]) -> None:
        self._was_interrupted = True
        if self.settings.gating and not self._config.getoption("fulltrace", False):
            # pytest shows only the last frame, but would spend half a second on parsing the source of each.
            excinfo.traceback = excinfo.traceback.filter(excinfo)[-1:]

    def _open_device(self) -> "GpuDevice | None":
        from pytest_gpuperf.devices import gpu

        if self.settings.device == "cpu":
            if self.settings.tune:
                raise pytest.UsageError("--gpuperf-tune times builds, which --gpuperf-device=cpu cannot")
            return None
        if self._started and self._started.is_stale:
            self._stop_unused_worker()
        started, self._started = self._started, None
        try:
            device = gpu.open_gpu(self.settings, self._share.slot, started, self._tell)
        except NoGpuError as error:
            if self._needs_gpu:
                raise pytest.UsageError(f"{self._needs_gpu}, but no GPU can be used: {error}") from None
            self._no_gpu_reason = str(error)
            return None
        except InputError as error:
            raise pytest.UsageError(str(error)) from None
        self._config.add_cleanup(lambda: device.close(at_once=self._was_interrupted))
        return device

    def _open_cpu(self) -> "Cpu | None":
        from pytest_gpuperf.devices.cpu import device

        try:
            cpu = device.open_cpu(self.settings)
        except LiftError as error:
            self._no_cpu_reason = str(error)
            return None
        self._config.add_cleanup(cpu.close)
        return cpu

    def _without_gpu(self, first: "Device") -> str:
        if first.hardware.target.why_not_run:
            lines = [f"Code for {first.hardware.arch} was compiled, but nothing was run or timed."]
        elif first.checks_on:
            lines = [f"No GPU, so nothing was timed, and numerics were left to the CPU: {self._no_gpu_reason}"]
        else:
            lines = [f"No GPU, so numerics were not checked and nothing was timed: {self._no_gpu_reason}"]
            lines.append(f"The CPU could check them, but {self._no_cpu_reason}")
        if self.settings.sanitize:
            lines.append("compute-sanitizer did not run either.")
        return "\n".join(lines)

    @cached_property
    def gate(self) -> "Gate":
        from pytest_gpuperf.devices.choice import choose_devices
        from pytest_gpuperf.gate.run import Gate

        self._gpu = self._open_device()
        cpu = None if self._gpu else self._open_cpu()
        stored = self.lookup.hardware if self._gpu is None else {}
        try:
            return Gate(self.settings, self.lookup, choose_devices(self.settings, stored, self._gpu, cpu))
        except InputError as error:
            raise pytest.UsageError(f"--gpuperf-against: {error}") from None

    def fixture_for(self, request: pytest.FixtureRequest) -> "Gpuperf":
        from pytest_gpuperf.gate.pending import PendingWrites
        from pytest_gpuperf.plugin.call_log import CallLog
        from pytest_gpuperf.plugin.fixture import Gpuperf

        try:
            gate = None if self._usage_error else self.gate
        except pytest.UsageError as error:
            gate, self._usage_error = None, str(error)
        if gate is None:
            raise InputError(self._usage_error)
        settings, store = self.settings, self.lookup.store
        test = request.node.stash.get(TEST_ID, request.node.nodeid)
        no_gpu = None if self._gpu else self._without_gpu(gate.devices[0])
        pending = PendingWrites(test, store, settings.update)
        log = CallLog(test, pending, no_gpu, is_gating=settings.gating, exports=bool(settings.export))
        request.node.stash[_CALL_LOG] = log
        if settings.tune and self._gpu and not self._tuning:
            from pytest_gpuperf.plugin.tuning import Tuning

            progress = Progress(self._stderr, is_alone=not is_worker(self._config))
            self._tuning = Tuning(gate, self._gpu, store, progress, request.session.items)
        tests = max(1, self.collection.selected) * self._share.copies
        return Gpuperf(request, gate, log, tests, self._tuning)

    @pytest.hookimpl(tryfirst=True)
    def pytest_runtestloop(self) -> None:
        """A device or a baseline that was asked for and is not there ends the run before any test."""
        if self._config.getoption("collectonly") or is_worker(self._config) or self.runs_elsewhere:
            return
        if (self.collection.selected or self._distributes) and (self._needs_gpu or self.settings.against):
            self.gate  # noqa: B018 (making it is the check)
            if self._gpu and self._distributes:
                self._gpu.close()

    @pytest.hookimpl(wrapper=True)
    def pytest_runtest_setup(self, item: pytest.Item) -> Generator[None, None, None]:
        self._has_failed, self._ending = False, None
        try:
            return (yield)
        except GpuperfError as error:
            failure = self._plain_failure(item, error)
        raise failure

    @pytest.hookimpl(wrapper=True)
    def pytest_runtest_call(self, item: pytest.Item) -> Generator[None, None, None]:
        try:
            yield
        except pytest.skip.Exception:
            log = item.stash.get(_CALL_LOG, None)
            if log and log.skipped_for_output:
                self._ending = "cut short"
            raise
        except GpuperfError as error:
            failure = self._plain_failure(item, error)
        else:
            self._ending = "complete"
            log = item.stash.get(_CALL_LOG, None)
            if log and (reason := log.why_skipped()):
                raise pytest.skip.Exception(reason, _use_item_location=True)
            return
        raise failure

    @pytest.hookimpl(wrapper=True)
    def pytest_runtest_teardown(self, item: pytest.Item) -> Generator[None, None, None]:
        """Past its fixtures' teardown, the whole test has run. This also comes for one that was skipped."""
        yield
        try:
            return self._commit(item)
        except GpuperfError as error:
            failure = self._plain_failure(item, error)
        raise failure

    def _commit(self, item: pytest.Item) -> None:
        log = item.stash.get(_CALL_LOG, None)
        if log and self._ending and not self._has_failed:
            log.pending.note_passed(is_complete=self._ending == "complete")
        if log:
            log.pending.commit()
        # A search across a test's parameters finds their recipes only now.
        for pending in self._tuning.after(item) if self._tuning else ():
            pending.commit()

    def pytest_runtest_logreport(self, report: pytest.TestReport) -> None:
        self._has_failed |= report.failed

    def _plain_failure(self, item: pytest.Item, error: GpuperfError) -> BaseException:
        """A user's mistake shows its message, and no traceback of ours."""
        if isinstance(error, CompilerMissingError) and not self.settings.strict:
            return pytest.skip.Exception(str(error), _use_item_location=True)
        if log := item.stash.get(_CALL_LOG, None):
            log.add_invalid(str(error), self.gate.devices[0].hardware)
        return pytest.fail.Exception(str(error), pytrace=False)

    @pytest.hookimpl(wrapper=True)
    def pytest_runtest_makereport(
        self, item: pytest.Item, call: pytest.CallInfo[None]
    ) -> Generator[None, pytest.TestReport, pytest.TestReport]:
        report = yield
        if call.when == "teardown" and self._tuning:
            vars(report)["gpuperf_tuning"] = list(map(asdict, self._tuning.take_reports()))
        if call.when == "teardown" and self.settings.gating:
            vars(report)["gpuperf_files"] = [data.decode() for data in self.lookup.store.take_written()]
        if call.when == "teardown" and (log := item.stash.get(_CALL_LOG, None)):
            del item.stash[_CALL_LOG]
            # As plain data on the report, so that it also arrives from a pytest-xdist worker.
            vars(report)["gpuperf"] = {
                "calls": list(map(asdict, log.final_reports())),
                "no_gpu": log.no_gpu,
                "position": item.stash.get(POSITION, 0),
                "to_ship": log.to_ship,
            }
        return report
