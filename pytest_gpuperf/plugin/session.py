"""What the tests of one run share: the devices, the baselines and the gate."""

import os
from collections.abc import Sequence
from contextlib import suppress
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, TextIO

import pytest

from pytest_gpuperf.errors import BaselineError, InputError, LiftError, NoGpuError, UnusableGpuError
from pytest_gpuperf.plugin.base import BaseOption
from pytest_gpuperf.plugin.collection import Collection
from pytest_gpuperf.plugin.progress import Progress
from pytest_gpuperf.plugin.share import Share, is_worker
from pytest_gpuperf.settings import Settings

if TYPE_CHECKING:
    from pytest_gpuperf.baselines.lookup import Lookup
    from pytest_gpuperf.devices.cpu.device import Cpu
    from pytest_gpuperf.devices.cuda.listener import Listener
    from pytest_gpuperf.devices.process import Worker
    from pytest_gpuperf.devices.protocol import GpuDevice
    from pytest_gpuperf.gate.run import Gate
    from pytest_gpuperf.plugin.tuning import Tuning


class Session:
    def __init__(self, config: pytest.Config, settings: Settings, collection: Collection) -> None:
        self._config, self.settings, self.collection = config, settings, collection
        self._no_gpu_reason = "--gpuperf-device=cpu was given"
        self.missing_tool: str | None = None  # why the CPU cannot stand in for a GPU
        self._gpu: GpuDevice | None = None
        self._share = Share.of(config)
        self._started: Worker | None = None
        self._listener: Listener | None = None
        self._was_interrupted = False
        self.usage_error: str | None = None
        self._stderr: TextIO | None = None
        self.base = BaseOption(config, settings, collection)
        self.tuning: Tuning | None = None
        self.runs_elsewhere = False  # whether any worker is on another machine

    @cached_property
    def lookup(self) -> "Lookup":
        from pytest_gpuperf.baselines.snapshot import Snapshot
        from pytest_gpuperf.baselines.store import Store

        if sent := self._share.baselines:
            folder, project, files = sent
            store: Store = Snapshot(Path(folder), files, Path(project), self.settings.cache_dir)
        else:
            store = Store(self.settings.baselines, self.settings.root, self.settings.cache_dir)
        return self.collection.lookup_in(store)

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
        self.base.check()
        with suppress(OSError):
            self._stderr = os.fdopen(os.dup(2), "w")  # as it is now, while pytest captures nothing
            self._config.add_cleanup(self._stderr.close)
        idle = self._distributes or self._config.getoption("collectonly") or self.settings.device == "cpu"
        if self.settings.gating and not idle:
            from pytest_gpuperf.devices import process

            with suppress(NoGpuError):
                self._started = process.start_worker()
                self._config.add_cleanup(self._stop_unused_worker)
                if self.settings.capture or self.settings.capture_callables:
                    self._start_listening()

    def _start_listening(self) -> None:
        """Before the tests import anything, as a module is reported only when it loads."""
        with suppress(ImportError):  # the GPU will then not open, and that names the extra to install
            from pytest_gpuperf.devices.cuda.listener import Listener

            self._listener = Listener.start(gives_way=not self.settings.capture)

    @pytest.hookimpl(tryfirst=True)
    def pytest_runtest_setup(self) -> None:
        if self._listener:
            self._listener.watch_for_profiler()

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
            if self.settings.strict and isinstance(error, UnusableGpuError):
                raise pytest.UsageError(
                    f"--gpuperf-strict, but {error}\nTo run without the GPU, give --gpuperf-device=cpu."
                ) from None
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
            self.missing_tool = str(error)
            return None
        self._config.add_cleanup(cpu.close)
        return cpu

    @property
    def gpu(self) -> "GpuDevice | None":
        """Once there is a gate."""
        return self._gpu

    @property
    def no_gpu(self) -> str | None:
        """What to say of a run that has none."""
        first = self.gate.devices[0]
        if self._gpu:
            return None
        if first.hardware.target.why_not_run:
            lines = [f"Code for {first.hardware.arch} was compiled, but nothing was run or timed."]
        elif first.checks_on:
            lines = [f"No GPU, so nothing was timed, and numerics were left to the CPU: {self._no_gpu_reason}"]
        else:
            lines = [f"No GPU, so numerics were not checked and nothing was timed: {self._no_gpu_reason}"]
            lines.append(f"The CPU could check them, but {self.missing_tool}")
        if self.settings.capture:
            lines.append("--gpuperf-capture needs a GPU, so nothing was captured.")
        if self.settings.sanitize:
            lines.append("compute-sanitizer did not run either.")
        return "\n".join(lines)

    @cached_property
    def gate(self) -> "Gate":
        from pytest_gpuperf.devices.choice import choose_devices
        from pytest_gpuperf.gate.run import Gate

        self._gpu = self._open_device()
        cpu = None if self._gpu else self._open_cpu()
        stored = self.base.stored_hardware | self.lookup.hardware if self._gpu is None else {}
        devices = choose_devices(self.settings, stored, self._gpu, cpu)
        base = self.base.open([device.hardware for device in devices], self.lookup, self._make_way)
        try:
            return Gate(self.settings, self.lookup, devices, base)
        except (InputError, BaselineError) as error:
            raise pytest.UsageError(f"--gpuperf-against: {error}") from None

    def _make_way(self, line: str) -> None:
        """For the run that builds the base. A GPU in exclusive mode takes one process, and ours starts again."""
        self._tell(line)
        if self._gpu:
            self._gpu.close()

    def require_gate(self) -> "Gate":
        """For a test, which a usage error can only fail. No later test tries the device again."""
        if self.usage_error is None:
            try:
                return self.gate
            except pytest.UsageError as error:
                self.usage_error = str(error)
        raise InputError(self.usage_error)

    def start_tuning(self, items: Sequence[pytest.Item]) -> None:
        if self.settings.tune and self._gpu and not self.tuning:
            from pytest_gpuperf.plugin.tuning import Tuning

            progress = Progress(self._stderr, is_alone=not is_worker(self._config))
            self.tuning = Tuning(self.gate, self._gpu, self.lookup.store, progress, items)

    @property
    def tests_in_run(self) -> int:
        return max(1, self.collection.selected) * self._share.copies

    @pytest.hookimpl(tryfirst=True)
    def pytest_runtestloop(self) -> None:
        """A device or a baseline that was asked for and is not there ends the run before any test."""
        if self._config.getoption("collectonly") or self.runs_elsewhere:
            return
        if is_worker(self._config):
            if self.collection.selected and self.settings.base:  # building it must not count towards a test's timeout
                with suppress(InputError):
                    self.require_gate()
            return
        needs_check = self._needs_gpu or self.settings.against or (self.settings.base and not self._distributes)
        if (self.collection.selected or self._distributes) and needs_check:
            try:
                self.require_gate()
            except InputError as error:
                raise pytest.UsageError(str(error)) from None
            if self._gpu and self._distributes:
                self._gpu.close()
