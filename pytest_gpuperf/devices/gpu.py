"""A GPU, as the test process sees it: through a worker process that a fault or a stall can take down."""

from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import TYPE_CHECKING

from pytest_gpuperf.devices import process
from pytest_gpuperf.devices.gpu_bench import GpuBench
from pytest_gpuperf.devices.lock import CardLock
from pytest_gpuperf.devices.opening import why_not_open
from pytest_gpuperf.devices.protocol import Bench, GpuDevice
from pytest_gpuperf.devices.transfer import Worker
from pytest_gpuperf.errors import DeviceFaultError, InputError
from pytest_gpuperf.model.array_types import Bytes
from pytest_gpuperf.model.hardware import Hardware
from pytest_gpuperf.model.program import Program
from pytest_gpuperf.settings import Settings, default_cache_dir
from pytest_gpuperf.verdicts import Peaks

if TYPE_CHECKING:
    from pytest_gpuperf.capture.launches import LaunchCollector


def open_gpu(
    settings: Settings | None = None,
    slot: int = 0,
    started: process.Worker | None = None,
    tell: Callable[[str], object] = print,
) -> GpuDevice:
    """The visible GPUs are dealt out in turn to slots 0, 1, ... Raises NoGpuError with the reason.

    `tell` gets a line for the user if the wait for a turn is long.
    """
    worker = started or process.start_worker()
    try:
        return Gpu(worker, settings, slot, tell)
    except BaseException as error:
        worker.stop()
        raise why_not_open(str(error)) if isinstance(error, DeviceFaultError) else error from None


class Gpu:
    checks_on = "gpu"

    def __init__(
        self, worker: process.Worker, settings: Settings | None, slot: int, tell: Callable[[str], object]
    ) -> None:
        self._worker = worker
        self._local: Worker | None = None
        self.peaks: Peaks | None = None  # once they have been measured
        card = worker.ask("describe", slot)
        self.opening: tuple[int, Path] = card["index"], settings.cache_dir if settings else default_cache_dir()
        self.hardware = Hardware(card["model"], card["arch"], card["sm_count"])
        self.uuid: str = card["uuid"]
        self.memory_bytes: int = card["memory_bytes"]
        self.environment: dict[str, str] = card["environment"]
        self.lock = CardLock(self.uuid, settings.lock_dir if settings else None, tell)
        with self.lock.held():
            self._set_aside_bytes: int | None = worker.ask("open", *self.opening)

    def why_not_lifted(self, program: Program) -> str | None:
        return None

    def can_run(self, program: Program) -> bool:
        return True

    def worker(self) -> process.Worker:
        """Only while the lock is held."""
        if not self._worker.is_alive:
            self._worker = process.Worker()
            self._worker.ask("open", *self.opening)
        return self._worker

    def local(self) -> Worker:
        """For callables, in this process. Only while the lock is held."""
        from pytest_gpuperf.devices.cuda.local import local_worker  # other runs never start CUDA here

        self._local = self._local or local_worker(self.uuid, self.opening[1], self._set_aside_bytes)
        return self._local

    @contextmanager
    def bench(self, contents: Mapping[str, Bytes], timeout_s: float) -> Iterator[Bench]:
        with self.lock.held():
            try:
                yield GpuBench(self, contents, timeout_s)
            except KeyboardInterrupt:
                self._worker.stop()
                raise
            finally:
                for worker in (self._worker, self._local):
                    if worker and worker.is_alive:
                        with suppress(DeviceFaultError):
                            worker.ask("clear")

    @contextmanager
    def collecting(self, pattern: str) -> Iterator["LaunchCollector"]:
        from pytest_gpuperf.capture.launches import LaunchCollector
        from pytest_gpuperf.devices.cuda.listener import Listener
        from pytest_gpuperf.devices.cuda.process_memory import ProcessMemory, is_on_gpu

        listener, collector = Listener.get(), LaunchCollector(pattern, ProcessMemory, is_on_gpu)
        with self.lock.held(), listener.listening(collector.before, collector.after):  # the test would disturb others
            yield collector

    def close(self, *, at_once: bool = False) -> None:
        try:
            if self._worker.is_alive and not at_once:
                with suppress(InputError), self.lock.held():
                    self._worker.stop()
        finally:
            self._worker.stop()
