"""A GPU, as the test process sees it: through a worker process that a fault or a stall can take down."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, contextmanager, suppress
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Any
from weakref import WeakValueDictionary

import numpy as np
from numpy.typing import NDArray

from pytest_gpuperf.devices import process
from pytest_gpuperf.devices.lock import CardLock
from pytest_gpuperf.devices.opening import why_not_open
from pytest_gpuperf.devices.poisoned_runs import Run, observe_runs
from pytest_gpuperf.devices.protocol import Bench, Conditions, GpuDevice, Sampling, Sanitized
from pytest_gpuperf.devices.sanitizer import sanitize
from pytest_gpuperf.devices.transfer import Transfer, Worker
from pytest_gpuperf.errors import DeviceFaultError, InputError
from pytest_gpuperf.model.array_types import Bytes
from pytest_gpuperf.model.buffers import Buffer
from pytest_gpuperf.model.hardware import Hardware
from pytest_gpuperf.model.observation import Observation
from pytest_gpuperf.model.poisons import Poison
from pytest_gpuperf.model.program import Program
from pytest_gpuperf.settings import Settings, default_cache_dir
from pytest_gpuperf.verdicts import Peaks

if TYPE_CHECKING:
    from pytest_gpuperf.capture.launches import LaunchCollector
    from pytest_gpuperf.capture.recording import Recording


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
            worker.ask("open", *self.opening)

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

        self._local = self._local or local_worker(self.uuid, self.opening[1])
        return self._local

    @contextmanager
    def bench(self, contents: Mapping[str, Bytes], timeout_s: float) -> Iterator[Bench]:
        with self.lock.held():
            try:
                yield _GpuBench(self, contents, timeout_s)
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


class _GpuBench:
    """Launches are checked in the worker, and come into this process only to race a callable."""

    def __init__(self, gpu: Gpu, contents: Mapping[str, Bytes], timeout_s: float) -> None:
        self._gpu, self._contents, self.timeout_s = gpu, dict(contents), timeout_s
        self._transfers: dict[bool, Transfer] = {}  # by whether it is to this process
        self._is_local = False  # where the last programs ran
        # By name and checksum. Bytes that the caller still holds are not fetched again.
        self._outputs: WeakValueDictionary[tuple[str, int], Bytes] = WeakValueDictionary()
        self._has_printed = False

    def _worker(self) -> Worker:
        return self._gpu.local() if self._is_local else self._gpu.worker()

    def _placed(self, programs: Sequence[Program]) -> Transfer:
        self._is_local = any(program.host_call for program in programs)
        worker, transfer = self._worker(), self._transfers.get(self._is_local)
        if transfer is None or transfer.worker is not worker:
            if self._is_local:
                worker.ask("clear")  # a test that stalled could not clear up after itself
            transfer = self._transfers[self._is_local] = Transfer(worker, self._contents)
        transfer.place(programs)
        return transfer

    def _make_room(self) -> None:
        self._gpu.worker().ask("clear")
        self._transfers.pop(False, None)
        self._is_local = False

    def _ask(self, request: str, *arguments: object) -> Any:
        worker = self._worker()
        reply = worker.ask(request, *arguments, timeout_s=self.timeout_s)
        printed = worker.printed()
        if not self._has_printed:
            self._has_printed = True
            print(printed, end="")  # pytest shows it as the test's own output
        return reply

    def observe(self, program: Program, most_bytes: float | None = None) -> Observation:
        transfer = self._placed([program])
        outputs = [buffer for buffer in program.buffers if buffer.is_output]

        def run_with(poison: Poison) -> Run:
            checksums, stray_writes, changed = self._ask("run_poisoned", transfer.to_send(program), poison)
            changed_inputs = {name: transfer.repair(name) for name in changed}
            written = {buffer.name: self._output(buffer, checksums[buffer.name], transfer) for buffer in outputs}
            return Run(written, stray_writes, changed_inputs)

        seen = observe_runs(run_with, most_bytes)
        if program.host_call:
            return self._with_habits(seen, program, transfer)
        return seen

    def _output(self, buffer: Buffer, checksum: int, transfer: Transfer) -> Bytes:
        """It is fetched only if its checksum is new."""
        data = self._outputs.get((buffer.name, checksum))
        if data is None:
            data = self._outputs[buffer.name, checksum] = transfer.download(buffer)
        return data

    def _with_habits(self, seen: Observation, program: Program, transfer: Transfer) -> Observation:
        """Finding them out takes more runs."""
        habits = self._ask("habits", program)
        for name in seen.changed_inputs:
            transfer.repair(name)
        return replace(seen, habits=habits)

    def record(self, program: Program) -> "Recording":
        self._placed([program])
        recording: Recording = self._ask("record", program)
        return recording

    def add(self, contents: Mapping[str, Bytes]) -> None:
        self._contents.update(contents)

    def returned(self, program: Program) -> list[tuple[tuple[int, ...], np.dtype[Any]]]:
        self._placed([program])
        return list(self._ask("returned", program))

    def sanitize(self, programs: Sequence[Program]) -> list[list[Sanitized]]:
        self._make_room()
        portable = [program for program in programs if program.is_replayable]
        results = iter(sanitize(portable, self._contents, self._gpu.opening, self.timeout_s))
        return [next(results) if program.is_replayable else [] for program in programs]

    def sample(self, programs: Sequence[Program], rounds: int, sampling: Sampling) -> NDArray[np.float64]:
        transfer = self._placed(programs)
        times_us: NDArray[np.float64] = self._ask("sample", list(map(transfer.to_send, programs)), rounds, sampling)
        return times_us

    def launch_times_us(self, program: Program, cache: str) -> list[float]:
        transfer = self._placed([program])
        return list(self._ask("launch_times_us", transfer.to_send(program), cache))

    def busy_us(self, program: Program, cache: str) -> float | None:
        self._placed([program])
        busy_us: float | None = self._ask("busy_us", program, cache)
        return busy_us

    def conditions(self) -> Conditions:
        conditions: Conditions = self._ask("conditions")
        return conditions

    def peaks(self) -> Peaks:
        if self._gpu.peaks is None:
            self._make_room()
            self._gpu.peaks = self._ask("peaks")
        return self._gpu.peaks

    def forget(self, programs: Sequence[Program]) -> None:
        transfer = self._transfers.get(self._is_local)
        if transfer and transfer.worker.is_alive:  # else they went down with it
            for program in programs:
                transfer.forget(program)
            with suppress(DeviceFaultError):
                self._ask("unload", [program.key for program in programs])

    def idle(self) -> AbstractContextManager[None]:
        return self._gpu.lock.released()
